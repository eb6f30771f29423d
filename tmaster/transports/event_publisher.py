"""The socket on which tools read events."""

import dataclasses
import socket
from collections.abc import Callable
from typing import Any

from twisted.internet.interfaces import IDelayedCall, IReadDescriptor
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from tmaster.config.bus import BusConfig
from tmaster.fleet.events import BusEvent, EventBus, ReturnEvent
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import Threads
from tmaster.sansio.wire.events import TRIM_SEARCH_FACTOR, EventFraming, encode_frame, trim

from .event_peers import Needs, needs_of, needs_of_release
from .event_subscriber import EventSubscriber, SecretFrame

MAX_LISTENERS = 2000
_ACCEPT_PAUSE_SECONDS = 1
_PACE_CHECK_SECONDS = 0.05
_JOB_TAGS = ("salt/job/", "syndic/")


@implementer(IReadDescriptor)
class _Door:
    """A listening socket whose whole queue can be let in on demand, which Twisted's ports do not offer."""

    def __init__(
        self,
        reactor: Any,
        listening: socket.socket,
        admit: Callable[[socket.socket], None],
        report: Callable[[OSError], None],
    ) -> None:
        self._reactor = reactor
        self._socket = listening
        self._admit = admit
        self._report = report
        self._pause: IDelayedCall | None = None

    def open(self) -> None:
        self._pause = None
        self._socket.setblocking(False)
        self._reactor.addReader(self)

    def close(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._reactor.removeReader(self)
        self._socket.close()

    def doRead(self) -> None:
        while not self._pause:
            try:
                connection, _ = self._socket.accept()
            except BlockingIOError:
                return
            except OSError as error:  # Out of descriptors, most likely. The reactor would call us without end.
                self._report(error)
                self._reactor.removeReader(self)
                self._pause = self._reactor.callLater(_ACCEPT_PAUSE_SECONDS, self.open)
            else:
                self._admit(connection)

    def fileno(self) -> int:
        return self._socket.fileno()

    def connectionLost(self, reason: Failure) -> None:
        """The reactor is shutting down; `close` follows."""

    def logPrefix(self) -> str:
        return "event socket"


class EventPublisher:
    """The events of one turn of the reactor go out together."""

    def __init__(
        self,
        config: BusConfig,
        reactor: Any,
        events: EventBus,
        threads: Threads,
        hold_back: Callable[[bool], None],
        metrics: Metrics,
    ) -> None:
        """`hold_back` is told whether large requests should wait for a listener."""
        self._hold_back = hold_back
        self._pace_timer: IDelayedCall | None = None
        self._config = config
        self._reactor = reactor
        self._events = events
        self._threads = threads
        self._log = ThrottledLog(reactor, Logger())
        self._subscribers: set[EventSubscriber] = set()
        self._fresh: list[BusEvent] = []
        self._flush_timer: IDelayedCall | None = None
        self._doors: list[_Door] = []
        self._dropped = metrics.counter("event_listeners_dropped_total", "Listeners that were cut off.", "reason")
        self._trimmed = metrics.counter("events_trimmed_total", "Events that were larger than max_event_size.")
        metrics.gauge("event_listeners", "Tools that read the event socket.", lambda: len(self._subscribers))
        metrics.gauge("event_backlog_bytes", "What the slowest listener has yet to read.", self._largest_backlog)

    def start(self, listening: list[socket.socket]) -> None:
        self._doors = [_Door(self._reactor, each, self._admit, self._cannot_accept) for each in listening]
        for door in self._doors:
            door.open()
        self._unsubscribe = self._events.subscribe(self._take)

    def stop(self) -> None:
        self._unsubscribe()
        if self._flush_timer:
            self._flush_timer.cancel()
            self._flush_timer = None
        self._send_fresh()
        for door in self._doors:
            door.close()
        for subscriber in list(self._subscribers):
            subscriber.close()
        if self._pace_timer:
            self._pace_timer.cancel()
            self._keep_pace()

    def _take(self, event: BusEvent) -> None:
        self._fresh.append(event)
        if not self._flush_timer:
            self._flush_timer = self._reactor.callLater(0, self._flush)

    def _flush(self) -> None:
        self._flush_timer = None
        for door in self._doors:
            door.doRead()  # A tool counts as connected while it is still in the listen queue.
        self._send_fresh()

    def _send_fresh(self) -> None:
        events, self._fresh = self._fresh, []
        if self._subscribers and events:
            frames = [frame for event in events if (frame := self._frame(event))]
            about_a_job = any(event.tag.startswith(_JOB_TAGS) for event in events)
            for subscriber in list(self._subscribers):
                subscriber.send(frames, about_a_job)
            if not self._pace_timer:
                self._keep_pace()

    def _keep_pace(self) -> None:
        is_ahead = any(subscriber.is_catching_up() for subscriber in self._subscribers)
        self._pace_timer = self._reactor.callLater(_PACE_CHECK_SECONDS, self._keep_pace) if is_ahead else None
        self._hold_back(is_ahead)

    def _frame(self, event: BusEvent) -> bytes | SecretFrame | None:
        public, secret = self._encode(event), event.secret
        if not public or secret is None or secret.asked is None:
            return public
        whole = self._encode(BusEvent(event.tag, event.data | secret.fields, event.origin))
        return SecretFrame(secret.asked, public, whole or public)

    def _encode(self, event: BusEvent) -> bytes | None:
        try:
            limit = self._config.max_event_size
            if isinstance(event, ReturnEvent) and event.least_size > TRIM_SEARCH_FACTOR * limit:
                self._trimmed.inc()
                packed = trim(event.outline | {"return": None}, event.least_size, limit)
            elif len(packed := event.packed) > limit:
                self._trimmed.inc()
                packed = trim(event.data, len(packed), limit)
        except (TypeError, ValueError) as error:
            self._log.error("cannot pack the event {tag!r}: {reason}", tag=event.tag, reason=str(error))
            return None
        return encode_frame(event.tag, packed)

    def _cannot_accept(self, error: OSError) -> None:
        self._dropped.inc("cannot_accept")
        self._log.error("cannot accept an event listener: {reason}", reason=str(error))

    def _admit(self, connection: socket.socket) -> None:
        if len(self._subscribers) >= MAX_LISTENERS:
            self._dropped.inc("too_many")
            self._log.warn("refused an event listener: there are already {limit}", limit=MAX_LISTENERS)
            connection.close()
            return
        connection.setblocking(False)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        subscriber = EventSubscriber(self._reactor, connection, self._config.backlog_bytes, self._forget)
        self._subscribers.add(subscriber)
        self._threads.run(needs_of, connection).addErrback(self._guess).addCallback(self._begin, subscriber)

    def _guess(self, failure: Failure) -> Needs:
        self._log.failure("cannot tell an event listener's release", failure)
        return needs_of_release(None)

    def _begin(self, needs: Needs, subscriber: EventSubscriber) -> None:
        if self._config.framing != "auto":
            needs = dataclasses.replace(needs, framing=EventFraming(self._config.framing))
        subscriber.begin(needs)

    def _forget(self, subscriber: EventSubscriber, lagging: bool) -> None:
        self._subscribers.discard(subscriber)
        if lagging:
            self._dropped.inc("lagging")
            self._log.warn("cut off an event listener that does not keep up (tmaster.limits.listener_backlog_bytes)")

    def _largest_backlog(self) -> int:
        return max((subscriber.backlog for subscriber in self._subscribers), default=0)
