"""The ids of the connected minions, one on each line."""

from collections.abc import Iterable
from pathlib import Path

from .disk import write_atomically


class AttendanceFile:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "connected"

    def load(self) -> set[str]:
        """It matters for a minute, which is no reason not to start."""
        try:
            return set(self._path.read_text("utf-8", "replace").split("\n")) - {""}
        except OSError:
            return set()

    def save(self, minions: Iterable[str]) -> None:
        write_atomically(self._path, "\n".join(minions).encode())
