"""Which minion published which job, so that only it may read the returns. The methods block."""

from typing import Protocol


class PeerStore(Protocol):
    def put(self, jid: str, minion: str) -> None: ...

    def get(self, jid: str) -> str | None: ...

    def expire(self, before: float) -> None:
        """Deletes the records made before that time."""
