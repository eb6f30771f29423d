"""`_minion_event`: events that minions and syndics send to the master's bus."""

from dataclasses import dataclass
from functools import partial

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.fleet.events import EventBus, Origin
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.jobs.senders import HOW_TO_ADD, Senders
from tmaster.fleet.jobs.tags import MAX_TAG_LENGTH, may_fire
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.events import FILLER_TAG
from tmaster.sansio.wire.fields import Load, optional, required, unambiguous
from tmaster.sansio.wire.names import is_jid, is_minion_id

from .table import Minion, MinionCommand, MinionCommands

MAX_EVENTS_PER_REQUEST = 100_000
_EVENTS_PER_TURN = 250


@dataclass(frozen=True, slots=True)
class SentEvents:
    events: list[tuple[str, Load]]
    pretag: str = ""

    @property
    def first_tag(self) -> str:
        return self.events[0][0] if self.events else ""

    @classmethod
    def parse(cls, load: Load) -> "SentEvents":
        if "events" not in load:
            # Salt fires the whole request, and reactions rely on its `id` and `data`.
            return cls([(required(load, "tag", str), unambiguous(load))] if "data" in load else [])
        events = required(load, "events", list)
        if len(events) > MAX_EVENTS_PER_REQUEST:
            raise LimitExceeded(f"a request may hold {MAX_EVENTS_PER_REQUEST} events")
        if not all(isinstance(event, dict) for event in events):
            raise BadMessage("each event must be a map")
        parsed = [(required(event, "tag", str), unambiguous(optional(event, "data", dict, event))) for event in events]
        # It is joined to every tag. Cut to this length, it still makes each of them too long.
        return cls(parsed, optional(load, "pretag", str, "")[:MAX_TAG_LENGTH])


class EventCommands:
    def __init__(
        self, events: EventBus, cache: JobCache, senders: Senders, clock: IReactorTime, metrics: Metrics
    ) -> None:
        self._events = events
        self._cache = cache
        self._senders = senders
        self._clock = clock
        self._log = ThrottledLog(clock, Logger())
        self._refused = metrics.counter("minion_events_refused_total", "Events whose tag a minion may not use.")

    def commands(self) -> MinionCommands:
        return [MinionCommand("_minion_event", SentEvents.parse, self._minion_event)]

    async def _minion_event(self, caller: Minion, sent: SentEvents) -> None:
        is_syndic = self._senders.is_syndic(caller.id)
        forwarded = is_syndic and sent.pretag == f"syndic/{caller.id}"
        if not is_syndic and (sent.pretag.startswith("syndic/") or sent.first_tag == f"salt/syndic/{caller.id}/start"):
            self._log.warn("{minion!r} behaves as a syndic: {advice}", minion=caller.id, advice=HOW_TO_ADD)
        for count, (tag, data) in enumerate(sent.events, 1):
            if tag == FILLER_TAG:
                continue
            if sent.pretag:
                self._fire(caller.id, is_syndic, f"{sent.pretag}/{tag}", data)
            # A syndic forwards its master's own events too. They are meant to stop at the prefixed copy.
            self._fire(caller.id, is_syndic, tag, data, quietly=forwarded)
            if count % _EVENTS_PER_TURN == 0:
                await deferLater(self._clock, 0)
        if forwarded:
            await self._save_expected_minions(caller.id, sent)

    def _fire(self, sender: str, is_syndic: bool, tag: str, data: Load, quietly: bool = False) -> None:
        speaks_for = partial(self._senders.may_speak_for, sender)
        if may_fire(tag, data, sender, is_syndic, speaks_for) and not self._passes_for_another(sender, tag, data):
            self._events.fire(tag, data, Origin.MINION)
            if tag == "_salt_error" and isinstance(details := data.get("data"), dict):
                message = str(details.get("message"))[:500]
                self._log.error("minion {minion!r} reports: {text!r}", minion=sender, text=message)
        elif not quietly:
            self._refused.inc()
            self._log.warn("minion {minion!r} may not fire the event {tag!r}", minion=sender, tag=tag[:200])

    def _passes_for_another(self, sender: str, tag: str, data: Load) -> bool:
        """Reactions take `id` for the sender, and in a list of events it is the sender's own choice."""
        about = data.get("id", sender)
        if about == sender or (self._senders.is_syndic(sender) and tag.startswith(f"syndic/{sender}/")):
            return False
        is_named = data.get("cmd") == "_minion_event" or self._senders.has_key(about)
        return is_named and not self._senders.may_speak_for(sender, about)

    async def _save_expected_minions(self, syndic: str, sent: SentEvents) -> None:
        expected: dict[str, set[str]] = {}
        for _, data in sent.events:
            if is_jid(jid := data.get("jid")) and isinstance(minions := data.get("minions"), list):
                expected.setdefault(jid, set()).update(filter(is_minion_id, minions))
        for jid, ids in expected.items():
            await self._cache.save_syndic_minions(jid, syndic, sorted(ids))
