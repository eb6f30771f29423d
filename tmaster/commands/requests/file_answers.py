"""What was last said about each file. Nine in ten requests of a highstate ask that again, for each minion."""

from itertools import takewhile
from typing import NamedTuple

from tmaster.content.fileserver.file import File, Grounds
from tmaster.runtime.cache import ENTRY_BYTES, Cache
from tmaster.sansio.wire.fields import Load

from .table import Packed

CACHE_BYTES = 16 * 2**20


class Remembered(NamedTuple):
    answer: Packed
    env: str
    grounds: list[Grounds]


class FileAnswers:
    """They are kept by the request as it came, so a repeat is not even parsed."""

    def __init__(self) -> None:
        self._known: Cache[tuple[str, str, str], Remembered] = Cache(CACHE_BYTES)

    def recall(self, load: Load) -> Remembered | None:
        path, env = load.get("path"), load.get("saltenv")
        if type(path) is not str or type(env) is not str or not (known := self._known.get((load["cmd"], path, env))):
            return None
        for hold in known.grounds:
            if not hold():
                return None
        return known

    def remember(
        self, load: Load, env: str, file: File | None, grounds: dict[str, Grounds | None], answer: Packed
    ) -> None:
        """`grounds` are those of every back end. The ones after the file's own were not asked."""
        asked = list(takewhile(lambda name: file is None or name != file.backend, grounds))
        needed = [grounds.get(name) for name in (*asked, *([file.backend] if file else ()))]
        path, named_env = load.get("path"), load.get("saltenv")
        if type(path) is str and type(named_env) is str and all(needed):
            weight = len(answer.content) + 2 * len(path) + len(named_env) + ENTRY_BYTES
            self._known.put((load["cmd"], path, named_env), Remembered(answer, env, list(filter(None, needed))), weight)
