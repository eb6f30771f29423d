"""What the other masters have done, passed on to this master's event bus, minion data and delivery."""

from collections.abc import Callable

from tmaster.fleet.delivery.held import HeldJobs
from tmaster.fleet.delivery.latecomers import Latecomers
from tmaster.fleet.delivery.probe import Prober
from tmaster.fleet.delivery.resend import Resender
from tmaster.fleet.events import BusEvent, EventBus, Origin, PackedEvent
from tmaster.fleet.minions.data import MinionData
from tmaster.fleet.minions.resources import Resources
from tmaster.runtime.tasks import Tasks
from tmaster.sansio.wire.maps import join_map, split_map
from tmaster.storage.jobs import ReturnWrite
from tmaster.storage.minions import Document
from tmaster.storage.postgres.feed import News
from tmaster.storage.postgres.held import held_in
from tmaster.storage.postgres.log import EVENT, Message
from tmaster.storage.postgres.minions import document_of
from tmaster.storage.postgres.records import RecordKind

from .link import ClusterLink
from .messages import Messages
from .shared_secrets import HANDED_OUT

# These concern one machine's sockets, figures or reactions, and the last carries a user key.
_LOCAL_TAGS = ("salt/event/", "salt/event_listen/", "salt/stats/", "salt/reactors/manage")
_PROBE_ANSWER = "probe-answer"


class EventRelay:
    """Puts every master's events on every master's bus. Only the one where an event began reacts to it.

    A return's event travels with the return, in one transaction. `stored` has the tags of those.
    """

    def __init__(
        self, events: EventBus, messages: Messages, stored: set[str], returned: Callable[[str, str], object]
    ) -> None:
        self._events = events
        self._messages = messages
        self._stored = stored
        self._returned = returned
        events.subscribe(self._pass_on)
        messages.handle(EVENT, lambda message: events.relay(_Relayed(message.name, message.body, Origin.CLUSTER)))
        messages.on_return(self._announce_return)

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


class MinionDataRelay:
    """The feed has put another master's grains, pillar and mine into the files. This has memory follow."""

    def __init__(self, link: ClusterLink, data: MinionData, resources: Resources) -> None:
        self._data = data
        self._resources = resources
        link.on_records(self._take)

    async def _take(self, news: News) -> None:
        if news.had_gap:
            self._data.stored_elsewhere(None)
        for record in news.records:
            if record.kind == RecordKind.MINION:
                document, minion = document_of(record.name)
                self._data.stored_elsewhere(minion)
                if document is Document.RESOURCES:
                    await self._resources.stored_elsewhere(minion, record.value)


class DeliveryRelay:
    """Shares what decides whether a job is still owed: held jobs, answers to probes, and who got which AES key."""

    def __init__(
        self,
        link: ClusterLink,
        messages: Messages,
        held: HeldJobs,
        prober: Prober,
        resender: Resender,
        latecomers: Latecomers,
        tasks: Tasks,
    ) -> None:
        self._held = held
        self._resender = resender
        self._tasks = tasks
        link.on_records(self._take)
        prober.on_answer(lambda minion: messages.say(Message(_PROBE_ANSWER, minion)))
        messages.handle(_PROBE_ANSWER, lambda message: resender.probe_answered(message.name))
        messages.handle(_PROBE_ANSWER, lambda message: latecomers.confirm(message.name))
        messages.handle(HANDED_OUT, lambda message: resender.handed_out(message.name, int(message.body)))

    def _take(self, news: News) -> None:
        if news.had_gap:
            self._resender.lose_track()
        for record in news.records:
            if record.kind == RecordKind.HELD:
                stored = self._held.stored_elsewhere(record.name, held_in(record), record.position)
                self._tasks.spawn("held-jobs", stored)
