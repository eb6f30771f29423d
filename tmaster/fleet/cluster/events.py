"""Puts every master's events on every master's bus. Only the one where an event began reacts to it."""

from collections.abc import Callable

from tmaster.fleet.events import BusEvent, EventBus, Origin, PackedEvent
from tmaster.sansio.wire.maps import join_map, split_map
from tmaster.storage.jobs import ReturnWrite
from tmaster.storage.postgres.log import EVENT, Message

from .messages import Messages

# These concern one machine's sockets, figures or reactions, and the last carries a user key.
_LOCAL_TAGS = ("salt/event/", "salt/event_listen/", "salt/stats/", "salt/reactors/manage")


class EventRelay:
    """A return's event travels with the return, in one transaction. `stored` has the tags of those."""

    def __init__(
        self, events: EventBus, messages: Messages, stored: set[str], returned: Callable[[str, str], object]
    ) -> None:
        self._events = events
        self._messages = messages
        self._stored = stored
        self._returned = returned
        events.subscribe(self._pass_on)
        messages.handle(EVENT, lambda message: events.relay(_Relayed(message.name, message.body, Origin.CLUSTER)))
        messages.on_return = self._announce_return

    def _pass_on(self, event: BusEvent) -> None:
        if event.origin is Origin.MASTER and event.tag in self._stored:
            self._stored.discard(event.tag)
        elif not isinstance(event, _Relayed) and not event.tag.startswith(_LOCAL_TAGS):
            self._messages.say(Message(EVENT, event.tag, event.packed))

    def _announce_return(self, write: ReturnWrite, is_ours: bool) -> None:
        self._returned(write.minion, write.jid)
        packed = join_map(split_map(write.details) | split_map(write.result))
        tag = f"salt/job/{write.jid}/ret/{write.minion}"
        self._events.relay(_Relayed(tag, packed, Origin.MASTER if is_ours else Origin.CLUSTER))


class _Relayed(PackedEvent):
    """The other masters have it already."""

    __slots__ = ()
