"""The configuration's files: the main one and its includes, merged as Salt merges them."""

import glob
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tmaster.errors import Problem
from tmaster.sansio.salt_yaml import Spelling, Where, YamlError, load_yaml
from tmaster.sansio.secrecy import without_secrets

MAX_FILE_BYTES = 16 << 20
MAX_FILES = 10_000
MAX_INCLUDE_DEPTH = 32
DEFAULT_INCLUDE = "master.d/*.conf"
ABSENT = object()


class _Document(NamedTuple):
    file: str
    values: dict[Any, Any]
    lines: dict[Where, int]
    spelling: Spelling


def main_file(path: str | os.PathLike[str] | None) -> Path:
    """The file that `-c` stands for: itself, or `master` in that folder. Without `-c`, where Salt would look."""
    chosen = path or os.environ.get("SALT_MASTER_CONFIG") or os.environ.get("SALT_CONFIG_DIR") or "/etc/salt/master"
    absolute = Path(os.path.abspath(os.path.expanduser(chosen)))
    return absolute / "master" if os.path.isdir(absolute) else absolute


def read_yaml_file(
    file: str, lines: dict[Where, int] | None = None, spelling: Spelling | None = None
) -> dict[Any, Any]:
    """Raises OSError or YamlError."""
    if not stat.S_ISREG(os.stat(file).st_mode):
        raise YamlError("not a regular file")
    with open(file, "rb") as opened:
        content = opened.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise YamlError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    values = load_yaml(content, lines, spelling)
    if values is not None and not isinstance(values, dict):
        raise YamlError("expected lines of the form `option: value` (with a space after the colon)", 1)
    return values or {}


class Sources:
    """The options as they were written, where each was written, and what is wrong with them so far."""

    def __init__(self, values: Mapping[Any, Any] | None = None, groups: Collection[Where] = ()) -> None:
        """`groups` are the maps that only hold options. An include replaces the options in one, not the map."""
        self._groups = groups
        self.values = dict(values or {})
        self.main: Path | None = None
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.notes: list[Problem] = []
        self._documents: list[_Document] = []  # A later one overrides an earlier one.

    def read(self, main: Path) -> None:
        self.main = main
        # Like Salt, do without a main file, but only where includes show that the path is not a slip.
        only_includes = main.name == "master" and not os.path.lexists(main) and _matches(DEFAULT_INCLUDE, str(main))
        own = _Document(str(main), {}, {}, Spelling()) if only_includes else self._read_file(str(main))
        self.values = own.values
        for option in ("default_include", "include"):
            self.values = self._overlaid(self.values, self._included(own, option, ()))
        self._warn_of_erasures()

    def respelt(self) -> Iterator[tuple[Mapping[Any, Any], Where, str | None]]:
        """Each number in force that prints otherwise than written: its file's values, its place, and its text."""
        for document in self._documents:
            for where, written in document.spelling.numbers.items():
                if _survives(document.values, self.values, where):
                    yield document.values, where, written

    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(Path(document.file) for document in self._documents))

    def error(self, message: str, where: Where) -> None:
        self.errors.append(self.problem(message, where))

    def warn(self, message: str, where: Where) -> None:
        self.warnings.append(self.problem(message, where))

    def note(self, message: str, where: Where) -> None:
        self.notes.append(self.problem(message, where))

    def problem(self, message: str, where: Where) -> Problem:
        """Names the option, with the file and line of the deepest part of `where` that is written down."""
        name = "".join(f"[{step}]" if isinstance(step, int) else f".{_printable(step)}" for step in where)[1:]
        file, line, deepest = str(self.main) if self.main else None, None, 1
        for document in self._documents:
            found = self._follow(document, where)
            if len(found) >= deepest:
                file, line, deepest = document.file, document.lines[found], len(found)
        return Problem(f"{name}: {message}" if name else message, file, line)

    def _follow(self, document: _Document, where: Where) -> Where:
        """As much of `where` as this file holds. Merging moves list items, so those are found by value."""
        found: Where = ()
        merged: Any = self.values
        own: Any = document.values
        for step in where:
            if isinstance(merged, dict) and isinstance(own, dict) and step in merged and step in own:
                own_step = step
            elif isinstance(merged, list) and isinstance(own, list) and step in range(len(merged)):
                if merged[step] not in own:
                    break
                own_step = own.index(merged[step])
            else:
                break
            if (*found, own_step) not in document.lines:  # It came through an alias.
                break
            found, merged, own = (*found, own_step), merged[step], own[own_step]
        return found

    def _overlaid(self, own: dict[Any, Any], included: dict[Any, Any], where: Where = ()) -> dict[Any, Any]:
        values = own | included
        for key in own.keys() & included.keys():
            if (*where, key) in self._groups and isinstance(own[key], dict) and isinstance(included[key], dict):
                values[key] = self._overlaid(own[key], included[key], (*where, key))
        return values

    def _without_blanks(self, values: dict[Any, Any], blank: Collection[Where], where: Where = ()) -> dict[Any, Any]:
        """A group, or an option in one, with nothing after its colon is as if it were not there."""
        kept = {}
        for key, value in values.items():
            below = (*where, key)
            if below in self._groups and isinstance(value, dict):
                kept[key] = self._without_blanks(value, blank, below)
            elif below not in blank or not (where or below in self._groups):
                kept[key] = value
        return kept

    def _warn_of_erasures(self) -> None:
        """Salt does the same, and it happens by accident: every line under a key is commented out."""
        blank = (where for document in self._documents for where in document.spelling.blank)
        for where in sorted((where for where in blank if find(self.values, where) is None), key=str):
            for document in self._documents:
                if find(document.values, where) not in (ABSENT, None, {}, []) and where in document.lines:
                    self.warn(f"is empty, which erases the value at {document.file}:{document.lines[where]}", where)

    def _read_file(self, file: str) -> _Document:
        lines: dict[Where, int] = {}
        spelling = Spelling()
        try:
            values = self._without_blanks(read_yaml_file(file, lines, spelling), spelling.blank)
            self._documents.append(_Document(file, values, lines, spelling))
            return self._documents[-1]
        except YamlError as error:
            self.errors.append(Problem(error.message, file, error.line))
        except OSError as error:
            self.errors.append(Problem(f"cannot read the configuration: {error.strerror}", file))
        self._documents.append(_Document(file, {}, {}, Spelling()))
        return self._documents[-1]

    def _included(self, parent: _Document, option: str, chain: tuple[str, ...]) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        chain = (*chain, os.path.realpath(parent.file))
        for file in self._files(parent, option):
            if os.path.realpath(file) in chain:
                fault = f"{file} is included in a circle"
            elif len(chain) > MAX_INCLUDE_DEPTH or len(self._documents) >= MAX_FILES:
                fault = f"includes go more than {MAX_INCLUDE_DEPTH} deep, or to more than {MAX_FILES} files"
            else:
                child = self._read_file(file)
                values = self._overlaid(child.values, self._included(child, "include", chain))
                if isinstance(merged.get("schedule"), dict) and isinstance(values.get("schedule"), dict):
                    merged["schedule"] = merged["schedule"] | values.pop("schedule")  # Salt replaces a job whole.
                merged = merge(merged, values)
                continue
            self.errors.append(Problem(f"{option}: {fault}", parent.file, parent.lines.get((option,))))
            break
        return merged

    def _files(self, parent: _Document, option: str) -> Iterator[str]:
        patterns = parent.values.get(option, DEFAULT_INCLUDE if option == "default_include" else None) or []
        place = parent.file, parent.lines.get((option,))
        for pattern in patterns if isinstance(patterns, list) else [patterns]:
            if not isinstance(pattern, str) or "\0" in pattern:
                self.errors.append(Problem(f"{option}: expected a path or a list of paths", *place))
            elif matches := _matches(pattern, parent.file):
                yield from matches
            elif option == "include":
                self.warnings.append(Problem(f"include: {pattern!r} matches no file", *place))


def find(values: Any, path: Where) -> Any:
    """The value below those keys, or ABSENT."""
    for step in path:
        if not isinstance(values, dict) or step not in values:
            return ABSENT
        values = values[step]
    return values


def merge(earlier: Any, later: Any) -> Any:
    """Maps merge deeply, lists gain the new items, and otherwise the later value wins."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: merge(earlier.get(key), value) for key, value in later.items()}
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + [item for item in later if item not in earlier]
    return later


def _survives(own: Any, merged: Any, where: Where) -> bool:
    """Whether the merged values still hold what one file has there."""
    for step in where:
        if isinstance(own, list) and isinstance(merged, list):
            return own[step] in merged
        if not (isinstance(own, dict) and isinstance(merged, dict) and step in own and step in merged):
            return False
        own, merged = own[step], merged[step]
    return bool(own == merged)


def _matches(pattern: str, beside: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(os.path.dirname(beside)), os.path.expanduser(pattern))))


def _printable(step: object) -> str:
    text = without_secrets(str(step))[:80]
    return text if text.isprintable() else repr(text)
