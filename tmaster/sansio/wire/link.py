"""What a minion needs of a transport."""

from collections.abc import Awaitable
from typing import Protocol


class Subscriber(Protocol):
    id: str

    def subscribed(self) -> Awaitable[bytes]:
        """The publish connection is up, for the first time or again. The result is the hello."""

    def published(self, envelope: bytes) -> None: ...


class MasterLink(Protocol):
    """One minion's connections to one master."""

    def request(self, envelope: bytes, timeout: float) -> Awaitable[bytes]:
        """Raises TimeoutError or ConnectionError."""

    def subscribe(self, port: int, subscriber: Subscriber) -> None:
        """Stays subscribed until `close`, reconnecting with back-off."""

    def close(self) -> Awaitable[object]: ...


class Transport(Protocol):
    def link(self, host: str, port: int) -> MasterLink: ...
