"""Fixed points in a repository, as plain values."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tmaster.errors import TmasterError
from tmaster.storage.files.disk import read_regular, write_atomically

_REFS_FILE = "tmaster-refs.json"
_REFS_FORMAT = 1
_MAX_REFS_BYTES = 256 * 1024 * 1024


class GitError(TmasterError):
    """A repository could not be fetched or read."""


class PillarTree(NamedTuple):
    """What one git pillar remote contributes. The last three fields make a TreeReader."""

    env: str
    repository: str
    tree: str
    mountpoint: str


class Blob(NamedTuple):
    id: str
    mode: int


def tree_name(tree_id: str, root: str) -> str:
    """Names a folder of a commit for good. The whole tree is part of it, since a link may lead out of the folder."""
    return f"{tree_id}:{root}"


@dataclass(frozen=True)
class Refs:
    """The tree of each branch and tag after the last fetch that finished. A half-done one never shows here."""

    branches: Mapping[str, str]
    tags: Mapping[str, str]

    @classmethod
    def load(cls, repository: str) -> "Refs | None":
        try:
            stored = json.loads(read_regular(os.path.join(repository, _REFS_FILE), _MAX_REFS_BYTES))
            return cls(dict(stored["branches"]), dict(stored["tags"])) if stored["format"] == _REFS_FORMAT else None
        except (OSError, ValueError, KeyError, TypeError):
            return None  # The next fetch writes it again.

    def save(self, repository: str) -> None:
        stored = {"format": _REFS_FORMAT, "branches": self.branches, "tags": self.tags}
        write_atomically(os.path.join(repository, _REFS_FILE), json.dumps(stored).encode(), sync=True)
