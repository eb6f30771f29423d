"""Sends a job again to the minions that missed it because the AES key was rotated.

A minion that cannot open a publish authenticates, and drops the job if the key that it then gets is a later one. The
rules for making that good:

1. No minion runs a job twice. Where that cannot be ensured, the job is not sent again.
2. A job is sent again only to a minion that has just answered a probe, and so holds the current key.

Each job is remembered for REMEMBER_SECONDS, with its key's epoch and the minions that have not returned it. So is
the last epoch that each minion was handed. A job that went out near a rotation is then, for one minion:

    lost      The minion was handed a later key, and never the job's. It cannot have read the job, so sending it
              again is always safe. This is kept over an orderly restart of the master.
    in doubt  The id authenticated after the job went out, or still lacks the job's key. That may have been the
              daemon or a `salt-call`, so the job may be lost or only slow.

Sending a job that is in doubt relies on the minion's daemon, which skips a jid that is among its last hundred. So it
is given up once MAX_JOBS_SINCE jobs have followed, and at the minion's start event, which a new daemon sends before it
reads any job. A closed connection is no such sign, since a minion replaces its socket after any timeout. Minions
repeat their start events when the master restarts, so `LastCall` settles all doubts before an orderly stop.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from tmaster.fleet.events import BusEvent, EventBus
from tmaster.fleet.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.runtime.clock import wall_offset
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import Threads
from tmaster.runtime.timer import Debouncer
from tmaster.storage.held import UnreadJob, UnreadStore

from .probe import JID_SUFFIX, Prober
from .proxies import Proxies
from .publisher import Delivery, Publisher

REMEMBER_SECONDS = 120.0
MAX_REMEMBERED = 2000
# On ZeroMQ each probe and each resend reaches every minion, and these are sent when minions are struggling.
NUDGE_SECONDS = 3.0
DOUBT_SECONDS = 6.0
REPEAT_SECONDS = 8.0
GATHER_SECONDS = 0.5
LAST_CALL_SECONDS = 3  # For which a stop waits on probes.
MAX_JOBS_SINCE = 80  # Short of a hundred: a minion may also have matched jobs that we did not expect it to.


@dataclass(slots=True, eq=False)
class _Sent:
    delivery: Delivery
    epoch: int
    at: float
    waiting: dict[str, int]  # For each minion, how many jobs it had been sent by then.
    lost: set[str] = field(default_factory=set)
    away: set[str] = field(default_factory=set)  # They seemed so when it went out, but may only have been slow.


class Resender(Service):
    name = "resender"

    def __init__(
        self,
        clock: IReactorTime,
        keys: KeyDirectory,
        fleet: FleetKeys,
        proxies: Proxies,
        publisher: Publisher,
        prober: Prober,
        store: UnreadStore,
        disk: Threads,
        events: EventBus,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._keys = keys
        self._fleet = fleet
        self._proxies = proxies
        self._publisher = publisher
        self._prober = prober
        self._store = store
        self._disk = disk
        self._sent: dict[str, list[_Sent]] = {}  # By jid, oldest first. A batch uses one jid many times.
        self._jobs_sent: dict[str, int] = {}
        self._handed: dict[str, tuple[int, float]] = {}  # The last epoch that each id was handed, and when.
        self._first_epoch = 0  # Any minion may have had it from before the start.
        self._rotated_at = -math.inf
        self._again: dict[_Sent, Delivery] = {}
        self._soon = Debouncer(clock, GATHER_SECONDS, self._send_again)
        self._resent = metrics.counter("resends_total", "Jobs sent again to a minion after a rotation.", "case")
        publisher.on_sent(self._on_sent)
        prober.on_answer(self.probe_answered)
        fleet.on_hand_out(self.handed_out)
        fleet.on_rotation(self._on_rotation)
        keys.subscribe(self._on_key_change)
        events.subscribe(self._on_minion_event, "salt/minion/")

    def startService(self) -> None:
        super().startService()
        self._first_epoch = self._fleet.first_epoch
        offset = wall_offset(self._clock)
        self._rotated_at = self._fleet.rotated_at - offset
        for unread in self._store.take():
            if self._keys.fingerprint(unread.minion) == unread.fingerprint:
                self._restore(replace(unread, sent_at=unread.sent_at - offset, expires=unread.expires - offset))

    async def settle_doubts(self) -> None:
        for _ in range(LAST_CALL_SECONDS * 10):
            if not (doubtful := self._in_doubt()):
                break
            self._prober.ask(doubtful)
            await deferLater(self._clock, 0.1)
        self._soon.flush()

    async def stopService(self) -> None:
        """It stops when nothing more is published, and no minion can authenticate."""
        super().stopService()
        self._soon.cancel()
        for sent, again in self._again.items():
            sent.waiting.update(dict.fromkeys(again.minions - again.first_sent.keys(), 0))
        offset = wall_offset(self._clock)
        unread = [
            self._as_unread(sent, minion, offset)
            for sent in {*self._again, *(sent for sendings in self._sent.values() for sent in sendings)}
            for minion in sent.waiting
            if minion not in sent.away and self._cannot_have_read(sent, minion)
        ]
        if unread:
            await self._disk.run(self._store.save, unread)

    def intercept(self, minion: str, jid: str) -> bool:
        """Sees every return. True for the answer to a probe, which goes no further."""
        self.returned(minion, jid)
        return self._prober.intercept(minion, jid)

    def returned(self, minion: str, jid: str) -> None:
        if (sendings := self._sent.get(jid)) is None:
            return
        for sent in sendings:
            sent.waiting.pop(minion, None)
        if not any(sent.waiting for sent in sendings):
            del self._sent[jid]

    def forget(self, jid: str) -> None:
        self._sent.pop(jid, None)
        self._again = {sent: again for sent, again in self._again.items() if again.job.jid != jid}

    def check(self, now: float) -> None:
        """Call it about once a second."""
        for jid, sendings in list(self._sent.items()):
            sendings[:] = [sent for sent in sendings if sent.waiting and now - sent.at < REMEMBER_SECONDS]
            if not sendings:
                del self._sent[jid]
        doubtful = {
            minion
            for sent in self._near_a_rotation()
            for minion in sent.waiting
            if self._needs_probe(sent, minion, now)
        }
        self._prober.ask(doubtful, unless_within=REPEAT_SECONDS)

    def _on_sent(self, delivery: Delivery, epoch: int) -> None:
        accepted = self._keys.accepted()
        counts = self._jobs_sent
        waiting = {minion: counts.get(minion, 0) + 1 for minion in delivery.minions if minion in accepted}
        counts.update(waiting)
        # A job for a resource is never skipped by its jid, and a probe is repeated by whoever wants it.
        if len(waiting) < len(delivery.minions) or delivery.job.jid.endswith(JID_SUFFIX):
            return
        if waiting:
            away = set(self._proxies.away(waiting))
            sent = _Sent(delivery, epoch, self._clock.seconds(), waiting, away=away)
            self._sent.setdefault(delivery.job.jid, []).append(sent)
            if len(self._sent) > MAX_REMEMBERED:
                del self._sent[next(iter(self._sent))]

    def _on_rotation(self) -> None:
        self._rotated_at = self._clock.seconds()

    def lose_track(self) -> None:
        """Another master may have handed out any key so far without saying so. What was lost is now only in doubt."""
        self._first_epoch = epoch = self._fleet.epoch
        now = self._clock.seconds()
        unsure = {minion for sent in self._near_a_rotation() for minion in sent.waiting}
        self._handed = dict.fromkeys(unsure, (epoch, now))
        for sent in self._near_a_rotation():
            sent.lost.clear()

    def handed_out(self, minion: str, epoch: int) -> None:
        before, _ = self._last_handed(minion)
        self._handed[minion] = (max(before, epoch), self._clock.seconds())
        if epoch < before:  # Late news from another master.
            for sent in self._unreturned_by(minion):
                if sent.epoch == epoch:
                    sent.lost.discard(minion)
        elif before < epoch - 1:
            for sent in self._unreturned_by(minion):
                if before < sent.epoch < epoch:
                    sent.lost.add(minion)
                    self._prober.forget(minion)  # It could not read the earlier probes either.

    def probe_answered(self, minion: str) -> None:
        for sent in self._near_a_rotation():
            if minion not in sent.waiting:
                continue
            if minion in sent.lost:
                self._schedule(sent, minion, sent.delivery.first_sent.get(minion), "lost")
            elif sent.delivery.repeatable and self._last_handed(minion)[1] >= sent.at:
                self._schedule(sent, minion, sent.delivery.first_sent.get(minion, sent.waiting[minion]), "in doubt")

    def _in_doubt(self) -> set[str]:
        return {
            minion
            for sent in self._near_a_rotation()
            for minion in sent.waiting
            if not self._cannot_have_read(sent, minion) and self._needs_probe(sent, minion, math.inf)
        }

    def _needs_probe(self, sent: _Sent, minion: str, now: float) -> bool:
        epoch, at = self._last_handed(minion)
        if minion in sent.lost:
            return True
        if epoch < sent.epoch:  # The probe makes it authenticate.
            is_there = minion not in sent.away or self._proxies.may_hear(minion)
            return is_there and now - sent.at >= NUDGE_SECONDS
        return sent.delivery.repeatable and at >= sent.at and now - at >= DOUBT_SECONDS

    def _schedule(self, sent: _Sent, minion: str, first_sent: int | None, case: str) -> None:
        """`first_sent` is the minion's count of jobs at the first copy that it may have read, if there is one."""
        del sent.waiting[minion]
        if first_sent is not None and self._jobs_sent.get(minion, 0) - first_sent >= MAX_JOBS_SINCE:
            self._resent.inc("given up")
            return
        if (again := self._again.get(sent)) is None:
            again = self._again[sent] = replace(sent.delivery, minions=set(), exclusive=True, first_sent={})
        again.minions.add(minion)
        if first_sent is not None:
            again.first_sent[minion] = first_sent
        self._resent.inc(case)
        self._soon.start()

    def _send_again(self) -> None:
        again, self._again = self._again, {}
        for sent in sorted(again, key=lambda sent: sent.at):
            self._publisher.send(again[sent])

    def _on_key_change(self, key: KeyChange) -> None:
        if key.change is Change.REVOKED:
            self._give_up_on(key.minion)
            self._jobs_sent.pop(key.minion, None)
            self._handed.pop(key.minion, None)

    def _on_minion_event(self, event: BusEvent) -> None:
        if event.tag.endswith("/start"):
            self._may_have_restarted(event.tag.removeprefix("salt/minion/").removesuffix("/start"))

    def _may_have_restarted(self, minion: str) -> None:
        """A new daemon remembers no jid, so only what it cannot have read may still be sent again."""
        for sent in self._unreturned_by(minion):
            if minion in sent.away or not self._cannot_have_read(sent, minion):
                del sent.waiting[minion]
        for again in self._again.values():
            if minion in again.first_sent:
                again.minions.discard(minion)

    def _give_up_on(self, minion: str) -> None:
        for sent in self._unreturned_by(minion):
            del sent.waiting[minion]
        for again in self._again.values():
            again.minions.discard(minion)

    def _cannot_have_read(self, sent: _Sent, minion: str) -> bool:
        never_had_the_key = minion in sent.lost or self._last_handed(minion)[0] < sent.epoch
        return never_had_the_key and minion not in sent.delivery.first_sent

    def _as_unread(self, sent: _Sent, minion: str, offset: float) -> UnreadJob:
        delivery, fingerprint = sent.delivery, self._keys.fingerprint(minion) or ""
        facts = (sent.epoch, sent.at + offset, delivery.expires + offset, delivery.repeatable)
        return UnreadJob(delivery.job, *facts, minion, fingerprint, self._last_handed(minion)[0])

    def _restore(self, unread: UnreadJob) -> None:
        sendings = self._sent.setdefault(unread.job.jid, [])
        if not sendings or sendings[-1].at != unread.sent_at:
            delivery = Delivery(unread.job, set(), expires=unread.expires, repeatable=unread.repeatable)
            sendings.append(_Sent(delivery, unread.epoch, unread.sent_at, {}))
        sendings[-1].waiting[unread.minion] = 0
        if unread.handed_epoch > unread.epoch:
            sendings[-1].lost.add(unread.minion)
        self._handed[unread.minion] = (unread.handed_epoch, -math.inf)

    def _last_handed(self, minion: str) -> tuple[int, float]:
        return self._handed.get(minion, (self._first_epoch, -math.inf))

    def _unreturned_by(self, minion: str) -> list[_Sent]:
        return [sent for sendings in self._sent.values() for sent in sendings if minion in sent.waiting]

    def _near_a_rotation(self) -> list[_Sent]:
        latest = self._rotated_at + REMEMBER_SECONDS
        return [sent for sendings in self._sent.values() for sent in sendings if sent.at < latest]


class LastCall(Service):
    """Settles the doubts as the master begins to stop, while the ports are open and minions can still answer."""

    name = "last-call"

    def __init__(self, resender: Resender, note_attendance: Callable[[], Awaitable[object]]) -> None:
        self._resender = resender
        self._note_attendance = note_attendance

    async def stopService(self) -> None:
        super().stopService()
        await self._resender.settle_doubts()
        await self._note_attendance()
