"""The event bus inside the master. The event sockets, reactions and the web stream are its listeners."""

import datetime
import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.returns import Return
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.events import unpack_data

_EPOCH = datetime.datetime(1970, 1, 1)


def stamp_at(seconds: float) -> str:
    """An event's `_stamp`: UTC without a zone, as before 3008, since the older tools cannot parse one."""
    return (_EPOCH + datetime.timedelta(0, seconds)).isoformat("T", "microseconds")


class Origin(enum.Enum):
    MASTER = "master"
    MINION = "minion"  # Its tag and data are the minion's choice.
    TOOL = "tool"  # Written to the event socket.
    CLUSTER = "cluster"  # Fired on another master, which has already acted on it.


@dataclass(frozen=True, slots=True)
class Secret:
    """Fields that are kept out of an event's data, and so from reactions, returners, the web and other masters."""

    fields: dict[str, Any] = field(repr=False)
    asked: float | None = None  # When a stock tool asked for them. Without it, they do not leave the process.


class BusEvent:
    """Listeners share it, and must not change `data`."""

    __slots__ = ("_packed", "data", "origin", "secret", "tag")

    def __init__(self, tag: str, data: dict[str, Any], origin: Origin, packed: bytes | None = None) -> None:
        self.tag = tag
        self.data = data
        self.origin = origin
        self.secret: Secret | None = None
        self._packed = packed

    @property
    def packed(self) -> bytes:
        """`data` as msgpack, made once however many listeners want it."""
        if self._packed is None:
            self._packed = pack(self.data)
        return self._packed


class PackedEvent(BusEvent):
    """The event sockets want it packed, so `data` is unpacked only if some listener asks."""

    __slots__ = ()

    def __init__(self, tag: str, packed: bytes, origin: Origin) -> None:
        super().__init__(tag, {}, origin, packed)
        del self.data

    def __getattr__(self, name: str) -> dict[str, Any]:
        if name != "data":
            raise AttributeError(name)
        self.data = unpack_data(self.packed)
        return self.data


class ReturnEvent(PackedEvent):
    """It is not even packed unless some listener asks, since a huge one is only trimmed."""

    __slots__ = ("_returned", "outline")

    def __init__(self, returned: Return, stamp: str) -> None:
        super().__init__(f"salt/job/{returned.jid}/ret/{returned.minion}", b"", Origin.MASTER)
        self._returned = returned
        self.outline = returned.event(_stamp=stamp)  # The data without `return`.

    @property
    def packed(self) -> bytes:
        self._packed = self._packed or self._returned.packed_with(self.outline)
        return self._packed

    @property
    def least_size(self) -> int:
        return len(self._returned.packed_value)


Listener = Callable[[BusEvent], object]


class EventBus:
    def __init__(self, clock: IReactorTime, metrics: Metrics) -> None:
        self._clock = clock
        self._log = ThrottledLog(clock, Logger())
        self._listeners: tuple[tuple[str, Listener], ...] = ()
        self._fired = metrics.counter("events_total", "Events on the bus.")

    def subscribe(self, listener: Listener, prefix: str = "") -> Callable[[], None]:
        """Calls the listener for each event whose tag starts with `prefix`, until the returned function is called."""
        entry = (prefix, listener)
        self._listeners += (entry,)

        def unsubscribe() -> None:
            self._listeners = tuple(other for other in self._listeners if other is not entry)

        return unsubscribe

    def fire(
        self, tag: str, data: dict[str, Any], origin: Origin = Origin.MASTER, secret: Secret | None = None
    ) -> None:
        event = BusEvent(tag, {**data, "_stamp": stamp_at(wall_time(self._clock))}, origin)
        event.secret = secret
        self.relay(event)

    def relay(self, event: BusEvent) -> None:
        """Passes on an event that already has its stamp."""
        self._fired.inc()
        for prefix, listener in self._listeners:
            if event.tag.startswith(prefix):
                try:
                    listener(event)
                except Exception:  # noqa: BLE001 (one listener must not silence the rest)
                    self._log.failure("a listener failed on {tag!r}", tag=event.tag)
