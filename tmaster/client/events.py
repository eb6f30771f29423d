"""Reading the master's event socket."""

import contextlib
import select
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from tmaster.errors import BadMessage
from tmaster.sansio.wire.events import FILLER_TAG, EventFrameReader, unpack_data

from .errors import Unreachable
from .settings import ClientSettings

_CHUNK = 256 * 1024
_CONNECT_SECONDS = 10


class Event(NamedTuple):
    tag: str
    data: dict[str, Any]


class EventStream:
    """It is subscribed once it is made. Iterating raises Unreachable when the master ends the connection."""

    def __init__(self, settings: ClientSettings, wanted: Callable[[str], bool]) -> None:
        self._socket = _connect(settings)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._reader = EventFrameReader()
        self._wanted = wanted
        self.drained = True  # The last read left nothing behind.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        while True:
            yield from self.read(None)

    def close(self) -> None:
        self._socket.close()

    def read(self, timeout: float | None) -> list[Event]:
        """The next events, or none if `timeout` seconds pass first."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            events = self._read_once(None if deadline is None else max(deadline - time.monotonic(), 0))
            if events or (deadline is not None and time.monotonic() >= deadline):
                return events

    def _read_once(self, timeout: float | None) -> list[Event]:
        self.drained = not self._poller.poll(None if timeout is None else timeout * 1000)
        if self.drained:
            return []
        try:
            chunk = self._socket.recv(_CHUNK)
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise Unreachable("the master closed the event socket: it stopped, or this reader fell too far behind")
        self.drained = not self._poller.poll(0)
        events = []
        for tag, packed in self._reader.feed_packed(chunk):
            if tag != FILLER_TAG and self._wanted(tag):
                with contextlib.suppress(BadMessage):  # Tools write to the bus too, and one bad event ends nothing.
                    events.append(Event(tag, unpack_data(packed)))
        return events


def _connect(settings: ClientSettings) -> socket.socket:
    address = settings.event_address
    family = (
        socket.AF_UNIX if not isinstance(address, tuple) else socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    )
    connection = socket.socket(family)
    try:
        connection.settimeout(_CONNECT_SECONDS)
        connection.connect(address if isinstance(address, tuple) else str(address))
    except OSError as error:
        connection.close()
        place = f"port {address[1]}" if isinstance(address, tuple) else address
        hint = "" if isinstance(error, PermissionError) else "; is the master running?"
        raise Unreachable(f"cannot open the event socket {place}: {error.strerror or error}{hint}") from None
    return connection
