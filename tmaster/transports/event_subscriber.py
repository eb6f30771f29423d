"""One listener on the event socket.

It writes to the socket itself: Twisted's transports copy their buffer for each listener and give no bound, whereas
here all listeners share each frame.
"""

import socket
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from twisted.internet.interfaces import IDelayedCall, IReadWriteDescriptor
from twisted.python.failure import Failure
from zope.interface import implementer

from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.events import FILLER_TAG, EventFraming, encode_frame, length_prefix

from .event_peers import Needs, has_unread

STALLED_SECONDS = 60
# A stock tool subscribes anew just before each runner that it calls. Whoever has listened for longer is somebody else.
CALLER_SECONDS = 30
_STALLED_SHARE = 16
# The master waits for a listener only while it reads this share of its greatest backlog in this time.
_STRIDE_SHARE, STRIDE_SECONDS = 32, 10
_PIECES_PER_SEND = 256
_FIRST_FILLER_DELAY, _LAST_FILLER_DELAY = 0.01, 0.5
_FILLER = encode_frame(FILLER_TAG, pack({"_stamp": "1970-01-01T00:00:00.000000"}))


@dataclass(frozen=True, slots=True)
class SecretFrame:
    """An event in two forms. See `events.Secret`."""

    asked: float
    public: bytes
    whole: bytes = field(repr=False)


@implementer(IReadWriteDescriptor)
class EventSubscriber:
    """`on_close` is told whether it was cut off for lagging."""

    def __init__(
        self,
        reactor: Any,
        connection: socket.socket,
        max_backlog: int,
        on_close: Callable[["EventSubscriber", bool], None],
    ) -> None:
        self._reactor = reactor
        self._connection = connection
        self._max_backlog = max_backlog
        self._on_close = on_close
        self._since: float = reactor.seconds()
        self._needs: Needs | None = None
        self._early: list[bytes | SecretFrame] = []  # Frames wait here until its needs are known.
        self._queue: deque[bytes | memoryview] = deque()
        self._blocked_since: float | None = None
        self._filler_timer: IDelayedCall | None = None
        self._wants_filler = False
        self._closed = False
        self._stride_began, self._stride_bytes = self._since, 0
        self.backlog = 0

    def is_catching_up(self) -> bool:
        """Whether it is far behind, and yet reads fast enough to be waited for."""
        return self.backlog > self._max_backlog // 2 and self._reactor.seconds() - self._stride_began < STRIDE_SECONDS

    def begin(self, needs: Needs) -> None:
        if self._closed:
            return
        self._needs = needs
        self._reactor.addReader(self)
        waiting, self._early, self.backlog = self._early, [], 0
        self.send(waiting, self._wants_filler)

    def send(self, frames: Sequence[bytes | SecretFrame], about_a_job: bool) -> None:
        pieces = [self._form_of(frame) if isinstance(frame, SecretFrame) else frame for frame in frames]
        if self._needs is None:
            self._early += frames
        else:
            if self._needs.framing is EventFraming.PREFIXED:
                pieces = [piece for frame in pieces for piece in (length_prefix(frame), frame)]
            self._queue += pieces
        if not self.backlog:
            self._begin_stride()
        self.backlog += sum(map(len, pieces))
        self._wants_filler |= about_a_job
        if self._needs and self._blocked_since is None:
            self.doWrite()
        if self._is_lagging():
            self.close(lagging=True)

    def close(self, lagging: bool = False) -> None:
        if self._closed:
            return
        self._closed = True
        if self._filler_timer:
            self._filler_timer.cancel()
        self._reactor.removeReader(self)
        self._reactor.removeWriter(self)
        self._connection.close()
        self._queue.clear()
        self._early.clear()
        self.backlog = 0
        self._on_close(self, lagging)

    def doWrite(self) -> None:
        try:
            while self._queue:
                self._discard(self._connection.sendmsg(islice(self._queue, _PIECES_PER_SEND), (), socket.MSG_NOSIGNAL))
        except BlockingIOError:
            self._blocked_since = self._reactor.seconds()
            self._reactor.addWriter(self)
            return
        except OSError:
            self.close()
            return
        if self._blocked_since is not None:
            self._blocked_since = None
            self._reactor.removeWriter(self)
        if self._wants_filler and self._needs and self._needs.filler and not self._filler_timer:
            self._filler_timer = self._reactor.callLater(_FIRST_FILLER_DELAY, self._fill, _FIRST_FILLER_DELAY)

    def doRead(self) -> None:
        """Listeners say nothing, so this is the end."""
        try:
            if self._connection.recv(65536):
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        self.close()

    def _form_of(self, frame: SecretFrame) -> bytes:
        may_be_caller = self._needs and self._needs.trusted and abs(frame.asked - self._since) <= CALLER_SECONDS
        return frame.whole if may_be_caller else frame.public

    def _begin_stride(self) -> None:
        self._stride_began, self._stride_bytes = self._reactor.seconds(), 0

    def _discard(self, sent: int) -> None:
        self.backlog -= sent
        self._stride_bytes += sent
        if self._stride_bytes >= self._max_backlog // _STRIDE_SHARE:
            self._begin_stride()
        while sent and sent >= len(self._queue[0]):
            sent -= len(self._queue.popleft())
        if sent:
            self._queue[0] = memoryview(self._queue[0])[sent:]

    def _is_lagging(self) -> bool:
        stalled = self._blocked_since is not None and self._reactor.seconds() - self._blocked_since > STALLED_SECONDS
        return self.backlog > (self._max_backlog // _STALLED_SHARE if stalled else self._max_backlog)

    def _fill(self, delay: float) -> None:
        """`salt` of 3007 looks into its own buffer only while the kernel has more for it. So we leave it more."""
        self._filler_timer = None
        if self._queue:
            return
        if has_unread(self._connection):
            delay = min(2 * delay, _LAST_FILLER_DELAY)
            self._filler_timer = self._reactor.callLater(delay, self._fill, delay)
        else:
            self._wants_filler = False
            self.send([_FILLER], about_a_job=False)

    def fileno(self) -> int:
        return self._connection.fileno()

    def connectionLost(self, reason: Failure) -> None:
        self.close()

    def logPrefix(self) -> str:
        return "event listener"
