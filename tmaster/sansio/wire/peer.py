"""What transports and the rest of the master know of each other."""

from collections.abc import Callable, Collection
from typing import Protocol

Reply = Callable[[bytes | None], None]  # Called once. None leaves the request unanswered.


class Peer:
    """One connection to either port."""

    __slots__ = ("address", "is_open", "minion", "publish_port", "refusals")

    shows_presence = False  # While it is open, the minion that proved its id on it is connected.
    subscribes_apart = False  # That minion also has a subscription, which the publish port counts as anonymous.

    def __init__(self, address: str, publish_port: int) -> None:
        self.address = address
        self.publish_port = publish_port  # Of the same transport.
        self.is_open = True
        self.minion: str | None = None  # The id last proven on it.
        self.refusals = (0, 0)  # A second, and how often it was past the strangers' rate in that.

    def close(self) -> None:
        raise NotImplementedError

    def witness(self, minion: str) -> "Peer":
        """The connection to tie to a minion that has just proven its id on this one."""
        return self

    def may_be(self, minion: str) -> bool:
        """False if the connection's certificate rules that id out."""
        return True


class Receiver(Protocol):
    """Takes what arrives. Bodies are packed envelopes, and a reply is a packed value."""

    def request(self, peer: Peer, body: bytes, reply: Reply, step_aside: Callable[[], object]) -> None:
        """It calls `step_aside` if the answer may take long, so that the requests behind this one need not wait."""

    def hello(self, peer: Peer, body: bytes) -> str | None:
        """The id that a subscriber has proven."""

    def closed(self, peer: Peer) -> None: ...


class Outlet(Protocol):
    """A publish port."""

    @property
    def anonymous_subscribers(self) -> int:
        """Those that get every publish, since the transport cannot tell who they are."""

    def publish(self, envelope: bytes, minions: Collection[str] | None) -> None:
        """None is for every subscriber. The transport may send to more than `minions`, never to fewer."""

    def exclude(self, minion: str) -> None:
        """Sends nothing more to the connections that have proven this id."""


def plain_address(address: str) -> str:
    """An IPv4 peer of an IPv6 socket, as IPv4."""
    return address[7:] if address.startswith("::ffff:") and "." in address else address
