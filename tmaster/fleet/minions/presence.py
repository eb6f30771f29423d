"""Who is connected, from the connections themselves."""

from collections.abc import Callable, Iterable, Sequence, Set

from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.peer import Outlet, Peer


class Presence:
    def __init__(self, outlets: Sequence[Outlet], metrics: Metrics) -> None:
        self._outlets = outlets
        self._peers: dict[str, list[Peer]] = {}  # Every open connection on which the id was proven.
        self._connected: dict[str, Peer] = {}
        self._listeners: list[Callable[[str, bool], object]] = []
        self.subscribed_apart = 0  # Connected minions whose subscriptions the publish ports count as anonymous.
        self._is_complete: Callable[[], bool] = lambda: False
        metrics.gauge("minions_connected", "Minions that are connected.", lambda: len(self._connected))

    def connected(self) -> Set[str]:
        """A live view."""
        return self._connected.keys()

    def anonymous_subscribers(self) -> int:
        return sum(outlet.anonymous_subscribers for outlet in self._outlets)

    def is_complete(self) -> bool:
        """Whether every subscriber is accounted for, so that whoever is not connected is away."""
        return self._is_complete()

    def count_as_complete_when(self, condition: Callable[[], bool]) -> None:
        self._is_complete = condition

    def address(self, minion: str) -> str | None:
        peer = self._connected.get(minion)
        return peer.address if peer else None

    def is_subscribed(self, minion: str) -> bool:
        """Whether its very subscription has proven its id. Only TCP can tell."""
        return minion in self._connected and not self._connected[minion].subscribes_apart

    def addresses(self) -> dict[str, str]:
        return {minion: peer.address for minion, peer in self._connected.items()}

    def away(self, minions: Iterable[str]) -> list[str]:
        """Those that are known not to be connected."""
        return [minion for minion in minions if minion not in self._connected] if self.is_complete() else []

    def subscribe(self, listener: Callable[[str, bool], object]) -> None:
        """The listener gets an id, and whether it is now connected."""
        self._listeners.append(listener)

    def attach(self, peer: Peer, minion: str) -> None:
        if peer.minion == minion or not peer.is_open:
            return
        self.detach(peer)
        peer.minion = minion
        self._peers.setdefault(minion, []).append(peer)
        if peer.shows_presence and minion not in self._connected:
            self._show(minion, peer)

    def detach(self, peer: Peer) -> None:
        minion, peer.minion = peer.minion, None
        if minion is None:
            return
        peers = self._peers[minion]
        peers.remove(peer)
        if not peers:
            del self._peers[minion]
        if self._connected.get(minion) is peer:
            self._show(minion, next((other for other in peers if other.shows_presence), None))

    def peers_of(self, minion: str) -> Sequence[Peer]:
        return self._peers.get(minion, ())

    def drop(self, minion: str) -> list[Peer]:
        """Forgets the minion's connections, and returns them."""
        peers = list(self._peers.get(minion, ()))
        for peer in reversed(peers):
            self.detach(peer)
        return peers

    def _show(self, minion: str, peer: Peer | None) -> None:
        before = self._connected.pop(minion, None)
        if peer is not None:
            self._connected[minion] = peer
        self.subscribed_apart += bool(peer and peer.subscribes_apart) - bool(before and before.subscribes_apart)
        if (before is None) != (peer is None):
            for listener in self._listeners:
                listener(minion, peer is not None)
