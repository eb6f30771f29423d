"""`file_roots.*` and `pillar_roots.*`: the files of the state and pillar trees. Every function blocks."""

import codecs
import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tmaster.access.functions import BadArguments, Functions
from tmaster.commands.runners import arguments
from tmaster.config.schema import integer
from tmaster.errors import BadMessage, TmasterError
from tmaster.storage.files.disk import confine, expand_roots, make_folder, open_regular, read_regular, write_atomically

MAX_FILE_BYTES = 16 * 1024 * 1024
_SAMPLE_BYTES = 4096

Tree = dict[str, "Tree | str"]


class RootsWheel:
    """Nothing in the `private` folders is read or written, even if a root holds them."""

    def __init__(
        self, name: str, roots: Callable[[], Mapping[str, Sequence[str | Path]]], private: Collection[Path], mode: int
    ) -> None:
        self._name = name
        self._roots = roots
        self._private = private
        self._mode = mode

    def register(self, functions: Functions) -> None:
        for run in (self.find, self.list_env, self.list_roots, self.write):
            functions.add_wheel(f"{self._name}.{run.__name__}", run, blocking=True)
        functions.add_wheel(f"{self._name}.read", self.read, blocking=True, secret=self._name == "pillar_roots")

    def find(self, path: Any, saltenv: Any = "base") -> list[dict[str, str]]:
        return [{str(file): "txt" if _is_text(file) else "bin"} for file in self._files(path, saltenv)]

    def read(self, path: Any, saltenv: Any = "base") -> list[dict[str, str]]:
        files = filter(_is_text, self._files(path, saltenv))
        return [{str(file): read_regular(file, MAX_FILE_BYTES).decode(errors="replace")} for file in files]

    def list_env(self, saltenv: Any = "base") -> dict[str, Tree]:
        return {root: self._tree(root) for root in self._folders(saltenv)}

    def list_roots(self) -> dict[str, list[dict[str, Tree]]]:
        return {env: [self.list_env(env)] for env in self._roots()}

    def write(self, data: Any, path: Any, saltenv: Any = "base", index: Any = 0) -> str:
        roots, position = self._folders(saltenv), arguments.parsed("index", integer(), index)
        if position >= len(roots):
            raise TmasterError(f"the environment {saltenv!r:.200} has no root number {position} in {self._name}")
        content = data if isinstance(data, bytes) else arguments.text("data", data).encode()
        if len(content) > MAX_FILE_BYTES:
            raise BadArguments(f"Argument 'data': it may have at most {MAX_FILE_BYTES} bytes.")
        named = self._confine(roots[position], path)
        file = named.resolve()  # A link within the tree stays a link.
        if file.is_dir():
            raise TmasterError(f"{str(named)!r} is a folder")
        make_folder(file.parent, 0o755)
        mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else self._mode
        write_atomically(file, content, mode=mode, sync=True)
        return f"Wrote data to file {named}"

    def _folders(self, saltenv: Any) -> list[str]:
        return expand_roots(map(str, self._roots().get(arguments.text("saltenv", saltenv), ())))

    def _files(self, path: Any, saltenv: Any) -> list[Path]:
        return [file for root in self._folders(saltenv) if (file := self._confine(root, path)).is_file()]

    def _confine(self, root: str, path: Any) -> Path:
        file = confine(root, arguments.text("path", path))
        if self._is_private(file):
            raise BadMessage(f"the path {path!r:.200} is among the master's own files")
        return file

    def _is_private(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder.resolve()) for folder in self._private)

    def _tree(self, folder: str) -> Tree:
        """A link to a folder is shown empty, as in Salt."""
        if not os.path.isdir(folder) or self._is_private(Path(folder)):
            return {}
        with os.scandir(folder) as entries:
            return {
                entry.name: "f" if not entry.is_dir() else {} if entry.is_symlink() else self._tree(entry.path)
                for entry in sorted(entries, key=lambda entry: entry.name)
            }


def _is_text(file: Path) -> bool:
    with open(open_regular(file), "rb") as opened:
        sample = opened.read(_SAMPLE_BYTES)
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        return False
