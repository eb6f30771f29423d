"""The store of runs: for each jid, a log that only grows."""

from typing import NamedTuple, Protocol

PAGE_BYTES = 4 * 2**20


class Page(NamedTuple):
    records: list[tuple[int, bytes]]  # Each with its position.
    end: int  # Where the next one stands.


class RunStore(Protocol):
    """The methods block, and raise StorageError or OSError. A log begins at the position 0."""

    def append(self, jid: str, position: int, record: bytes, *, is_open: bool) -> int:
        """Returns the new end once the record would outlast a power cut. Raises Conflict if the position is taken."""

    def read(self, jid: str, position: int) -> Page:
        """Some of the records from there on, and none only at the end."""

    def jids(self, *, is_open: bool) -> list[str]: ...

    def expire(self, before: float) -> None:
        """Removes the runs that ended before then."""


def copy_runs(source: RunStore, destination: RunStore) -> int:
    """Gives their number. A log that the destination has in part is continued."""
    count = 0
    for is_open in (True, False):
        for jid in source.jids(is_open=is_open):
            known, end = _length(destination, jid)
            page, count = source.read(jid, 0), count + 1
            while page.records:
                for _, record in page.records:
                    if (known := known - 1) < 0:
                        end = destination.append(jid, end, record, is_open=is_open)
                page = source.read(jid, page.end)
    return count


def _length(store: RunStore, jid: str) -> tuple[int, int]:
    count, page = 0, store.read(jid, 0)
    while page.records:
        count, page = count + len(page.records), store.read(jid, page.end)
    return count, page.end
