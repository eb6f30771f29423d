"""The names in an environment."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain


@dataclass(frozen=True, eq=False)
class Listing:
    """Sorted, relative paths. Whoever makes one returns that same object until something changes."""

    files: tuple[str, ...] = ()
    dirs: tuple[str, ...] = ()
    empty_dirs: tuple[str, ...] = ()
    links: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.files) + len(self.dirs)

    def under(self, prefix: str) -> "Listing":
        """As in Salt, the prefix is plain text: `web` covers `web/init.sls` and `webmail.sls`."""
        if not prefix:
            return self
        links = {name: target for name, target in self.links.items() if name.startswith(prefix)}
        files, dirs, empty_dirs = (_starting(names, prefix) for names in (self.files, self.dirs, self.empty_dirs))
        return Listing(files, dirs, empty_dirs, links)


EMPTY = Listing()


def overlay(listings: Sequence[Listing]) -> Listing:
    """The first listing that has a name says whether it is a link."""
    links: dict[str, str] = {}
    seen: set[str] = set()
    for listing in listings:
        links.update((name, target) for name, target in listing.links.items() if name not in seen)
        seen.update(listing.files, listing.dirs)
    return Listing(
        _union(listing.files for listing in listings),
        _union(listing.dirs for listing in listings),
        _union(listing.empty_dirs for listing in listings),
        links,
    )


def _union(groups: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted(dict.fromkeys(chain.from_iterable(groups))))  # Sorted runs merge in linear time.


def _starting(names: tuple[str, ...], prefix: str) -> tuple[str, ...]:
    first = bisect_left(names, prefix)
    return names[first : bisect_left(names, True, first, key=lambda name: not name.startswith(prefix))]
