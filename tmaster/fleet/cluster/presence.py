"""Who is connected to any master. Each tells the others of its own connections."""

from collections.abc import Callable, Sequence

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime

from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.timer import Debouncer
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.peer import Outlet, Peer
from tmaster.storage.postgres.feed import News
from tmaster.storage.postgres.log import Message

from .link import ClusterLink
from .messages import Messages

_PRESENCE, _ROLL_CALL, _LEAVING = "presence", "roll-call", "leaving"
_GATHER_SECONDS = 0.05


class _Elsewhere(Peer):
    shows_presence = True

    def __init__(self, address: str, subscribes_apart: bool) -> None:
        super().__init__(address, 0)
        self.subscribes_apart = subscribes_apart

    def close(self) -> None:
        """Its own master does that."""


class SharedPresence(Presence, Service):
    """It counts the other masters' subscribers too, since a balancer may send a subscription to any."""

    name = "cluster-presence"

    def __init__(
        self,
        clock: IReactorTime,
        link: ClusterLink,
        messages: Messages,
        outlets: Sequence[Outlet],
        addresses: KnownAddresses,
        metrics: Metrics,
    ) -> None:
        super().__init__(outlets, metrics)
        self._addresses = addresses
        self._link = link
        self._messages = messages
        self._others: dict[int, dict[str, Peer]] = {}  # By run.
        self._anonymous: dict[int, int] = {}
        self._own: dict[str, tuple[str, bool]] = {}  # As the others were told.
        self._own_anonymous = 0
        self._touched: set[str] = set()
        self._soon = Debouncer(clock, _GATHER_SECONDS, self._report)
        self._must_report_all = True
        self._loss_listeners: list[Callable[[], object]] = []
        self._orphan_listeners: list[Callable[[list[str]], object]] = []
        messages.handle(_LEAVING, lambda message: self._orphan(message.run))
        messages.handle(_PRESENCE, self._hear)
        messages.handle(_ROLL_CALL, lambda message: self._report_all_soon())
        link.on_members(self._check_members)
        link.on_current(self._check)

    def stopService(self) -> None:
        super().stopService()
        self._soon.cancel()

    def on_master_lost(self, listener: Callable[[], object]) -> None:
        """It may have gone with something unsaid."""
        self._loss_listeners.append(listener)

    def on_orphaned(self, listener: Callable[[list[str]], object]) -> None:
        """It gets the minions of a master that stops or is lost."""
        self._orphan_listeners.append(listener)

    async def take_leave(self) -> None:
        """While the ports are still open, so that the others keep each job that might come too late for them."""
        if self._link.is_current():
            self._messages.say(Message(_LEAVING, ""))
            await self._messages.flush()

    def is_complete(self) -> bool:
        all_have_reported = self._link.members.alive.keys() - {self._link.run} <= self._others.keys()
        return all_have_reported and super().is_complete()

    def anonymous_subscribers(self) -> int:
        return super().anonymous_subscribers() + sum(self._anonymous.values())

    def attach(self, peer: Peer, minion: str) -> None:
        super().attach(peer, minion)
        self._touch(peer, minion)

    def detach(self, peer: Peer) -> None:
        if peer.minion is not None:
            self._touch(peer, peer.minion)
        super().detach(peer)

    def _touch(self, peer: Peer, minion: str) -> None:
        if peer.shows_presence and not isinstance(peer, _Elsewhere):
            self._touched.add(minion)
            if not self._link.is_closing:
                self._soon.start()

    def _report_all_soon(self) -> None:
        self._must_report_all = True

    def _check(self, news: News) -> None:
        if news.had_gap:
            self._must_report_all = True
            self._messages.say(Message(_ROLL_CALL, ""))
        if self._must_report_all or self._own_anonymous != super().anonymous_subscribers():
            self._report()

    def _report(self) -> None:
        if self._link.is_closing:
            return
        changes = {minion: self._own_connection(minion) for minion in self._touched}
        self._touched = set()
        for minion, connection in changes.items():
            self._own.pop(minion, None)
            if connection:
                self._own[minion] = connection
        is_whole, self._own_anonymous = self._must_report_all, super().anonymous_subscribers()
        body = pack([is_whole, self._own_anonymous, self._own if is_whole else changes])
        self._must_report_all = not self._messages.say(Message(_PRESENCE, "", body))

    def _own_connection(self, minion: str) -> tuple[str, bool] | None:
        own = (peer for peer in self.peers_of(minion) if peer.shows_presence and not isinstance(peer, _Elsewhere))
        return next(((peer.address, peer.subscribes_apart) for peer in own), None)

    def _hear(self, message: Message) -> None:
        is_whole, anonymous, connections = unpack(message.body)
        if not is_whole and message.run not in self._others:
            return
        self._anonymous[message.run] = anonymous
        peers = self._others.setdefault(message.run, {})
        for minion, connection in (dict.fromkeys(peers) | connections if is_whole else connections).items():
            before = peers.pop(minion, None)
            if connection:  # First, so that a minion which stays is not reported lost.
                peers[minion] = _Elsewhere(*connection)
                self.attach(peers[minion], minion)
                self._addresses.add(peers[minion].address)
            if before:
                self.detach(before)

    def _orphan(self, run: int) -> None:
        if peers := self._others.get(run):
            self._others[run], self._anonymous[run] = {}, 0
            for peer in peers.values():
                self.detach(peer)
            for listener in self._orphan_listeners:
                listener(list(peers))

    def _check_members(self) -> None:
        alive = self._link.members.alive.keys() - {self._link.run}
        for run in self._others.keys() - alive:
            self._orphan(run)
            del self._anonymous[run], self._others[run]
            for listener in self._loss_listeners:
                listener()
        if alive - self._others.keys():
            self._messages.say(Message(_ROLL_CALL, ""))
