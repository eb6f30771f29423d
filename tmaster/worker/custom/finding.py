"""The files of a site's own modules: which there are, what they are called, and whether they need Salt."""

import importlib
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import CodeType

from tmaster.worker.context import Context

# File times are coarse. A file that changed this recently may change again without showing it.
SETTLING_NANOSECONDS = 50_000_000
MODULE_PREFIX = "_site_"

_VIRTUAL_NAME = re.compile(rb"""(?:__virtualname__\s*=|return)\s*\(?["'](\w+)["']""")
_IMPORTS_SALT = re.compile(rb"^[ \t]*(?:import|from)[ \t]+salt(?:ext)?\b", re.MULTILINE)
_USES_UTILS = re.compile(rb"""__utils__\[\s*["'](\w+)\.""")

_Stamp = tuple[str, int, int, int]


class ModuleSource:
    """One module: a file, or the `__init__.py` of a package."""

    def __init__(self, stem: str, path: str) -> None:
        self.stem = stem
        self.path = path
        self._text = b""
        self.fault: OSError | None = None  # It is for whoever uses this module to hear, and no other.
        try:
            with open(path, "rb") as file:
                self._text = file.read()
        except OSError as error:
            self.fault = error
        self.names = {stem}  # Those that it may go by. Only running `__virtual__` settles it.
        self.has_virtual = b"__virtual" in self._text
        self.found_by_salt: set[str] = set()  # Its functions that the helper has been seen to have.
        if self.has_virtual:
            self.names.update(name.decode() for name in _VIRTUAL_NAME.findall(self._text))
        self.imports_salt = _IMPORTS_SALT.search(self._text) is not None
        self.utils = {name.decode() for name in _USES_UTILS.findall(self._text)}

    @cached_property
    def code(self) -> CodeType:
        if self.fault:
            raise self.fault
        return compile(self._text, self.path, "exec", dont_inherit=True)


class ModuleFinder:
    """Looks at the folders of a kind once in each call, so an edit counts from the next call on."""

    def __init__(self, context: Context, folders: Mapping[str, Sequence[str]]) -> None:
        self.folders = folders
        self.edition = 0  # Rises with each change.
        self._context = context
        self._checked: dict[str, int] = {}
        self._stamps: dict[str, list[_Stamp] | None] = {}
        self._sources: dict[str, dict[str, list[ModuleSource]]] = {}
        if any(os.path.isdir(folder) for group in folders.values() for folder in group):
            self._forget_imports()

    def candidates(self, kind: str, name: str) -> Sequence[ModuleSource]:
        """The modules that may go by this name, the likeliest first."""
        self.refresh(kind)
        return self._sources[kind].get(name, ())

    def names(self, kind: str) -> list[str]:
        self.refresh(kind)
        return list(self._sources[kind])

    def refresh(self, kind: str) -> None:
        if self._checked.get(kind) == self._context.serial:
            return
        stamps = [stamp for folder in self.folders.get(kind, ()) for stamp in _stamps(folder)]
        if stamps != self._stamps.get(kind):
            if kind in self._stamps:
                self.edition += 1
                self._forget_imports()
            settled = all(time.time_ns() - changed > SETTLING_NANOSECONDS for _, changed, _, _ in stamps)
            sources = self._sources[kind] = self._read(kind)
            readable = not any(source.fault for group in sources.values() for source in group)
            self._stamps[kind] = stamps if settled and readable else None
        self._checked[kind] = self._context.serial

    def _read(self, kind: str) -> dict[str, list[ModuleSource]]:
        by_stem: dict[str, ModuleSource] = {}
        for folder in self.folders.get(kind, ()):
            for source in _sources(folder):
                by_stem.setdefault(source.stem, source)
        by_name = {stem: [source] for stem, source in by_stem.items()}
        for source in by_stem.values():
            for name in source.names - {source.stem}:
                by_name.setdefault(name, []).append(source)
        return by_name

    def _forget_imports(self) -> None:
        """Custom modules import their neighbours and their utils in the ordinary way."""
        folders = tuple(os.path.join(folder, "") for group in self.folders.values() for folder in group)
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if name.startswith(MODULE_PREFIX) or (isinstance(file, str) and file.startswith(folders)):
                del sys.modules[name]
        importlib.invalidate_caches()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((entry for entry in entries if entry.name.isprintable()), key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _stamps(folder: str, depth: int = 4) -> Iterator[_Stamp]:
    for entry in _entries(folder):
        if entry.name.endswith(".py") and entry.is_file():
            status = entry.stat()
            yield entry.path, status.st_ctime_ns, status.st_size, status.st_ino
        elif depth and entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            yield from _stamps(entry.path, depth - 1)


def _sources(folder: str) -> Iterator[ModuleSource]:
    for entry in _entries(folder):
        if entry.name.startswith(("_", ".")):
            continue
        if entry.name.endswith(".py") and entry.is_file():
            yield ModuleSource(entry.name.removesuffix(".py"), entry.path)
        elif os.path.isfile(package := os.path.join(entry.path, "__init__.py")):
            yield ModuleSource(entry.name, package)
