"""YAML for rendered templates, whose text differs from minion to minion in a few lines only.

A full parse costs about 10 µs a line, far more than the template does. Here each distinct line is read once and kept
(`yaml_lines`), and a document is put together from its lines by their indentation. That covers block maps and lists,
one-line scalars and flow collections, `|` blocks, and anchors on blocks. Anything else, and every mistake, goes to the
full parser, so the result is always that of `load_yaml`: a property test holds the two equal.

Text that comes a second time is kept whole, whichever way it was read.
"""

import hashlib
import marshal
from typing import Any

from tmaster.runtime.cache import SizedCache
from tmaster.sansio.salt_yaml import load_yaml

from .yaml_lines import BLANK, ITEM, MAX_DEPTH, MERGE, Line, LineKind, Unusual, read_line

DOCUMENT_CACHE_BYTES = 24 << 20
MAX_LINES_KEPT = 8192
MAX_KEPT_LINE_LENGTH = 512
MAX_TEXTS_NOTED = 4096
MAX_ALIASED_LINES = 10_000  # Past this, the full parser and its limit on aliases decide.
LARGE_TEXT = 16 << 10

_END: Line = (-1, None, LineKind.NESTED, None)
_SCALAR, _FLOW, _NESTED, _ALIAS, _ITEM = LineKind.SCALAR, LineKind.FLOW, LineKind.NESTED, LineKind.ALIAS, LineKind.ITEM


class YamlCache:
    def __init__(self) -> None:
        self._documents: SizedCache[str | bytes, bytes] = SizedCache(DOCUMENT_CACHE_BYTES)
        self._lines: dict[str, Line] = {}
        self._noted: set[int] = set()

    def load(self, text: str) -> Any:
        """The caller owns the result."""
        large = len(text) > LARGE_TEXT
        key = hashlib.sha256(text.encode(errors="surrogatepass")).digest() if large else text
        if kept := self._documents.get(key):
            return marshal.loads(kept)
        try:
            document = assemble(text, self._lines)
        except Unusual:
            document = load_yaml(text)
        if self._came_before(key):
            frozen = marshal.dumps(document)
            self._documents.put(key, frozen, len(key) + len(frozen))
        return document

    def _came_before(self, key: str | bytes) -> bool:
        if hash(key) in self._noted:
            return True
        if len(self._noted) >= MAX_TEXTS_NOTED:
            self._noted.clear()
        self._noted.add(hash(key))
        return False


def assemble(text: str, known: dict[str, Line]) -> Any:
    """Raises Unusual. `known` keeps the lines that were read."""
    return _Assembly(text.removeprefix("---\n").split("\n"), known).document()


class _Assembly:
    """`_line` is the next line that is not blank, and `_position` the index after it."""

    def __init__(self, texts: list[str], known: dict[str, Line]) -> None:
        self._texts = texts
        self._known = known
        self._remaining = enumerate(texts, 1)
        self._position = 0
        self._line = _END
        self._anchors: dict[str, tuple[Any, int] | None] = {}  # The node and its size in lines; None while open.
        self._aliased_lines = 0

    def document(self) -> Any:
        self._advance()
        root = None if self._line is _END else self._block(0)
        if self._line is not _END:
            raise Unusual
        return root

    def _advance(self) -> None:
        for self._position, text in self._remaining:  # noqa: B020 (it is the position that is meant to move)
            line = self._known.get(text) or self._learn(text)
            if line is not BLANK:
                self._line = line
                return
        self._line = _END

    def _learn(self, text: str) -> Line:
        line = read_line(text)
        if len(text) <= MAX_KEPT_LINE_LENGTH:
            if len(self._known) >= MAX_LINES_KEPT:
                self._known.clear()
            self._known[text] = line
        return line

    def _block(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Unusual
        return self._list(depth) if self._line[1] is ITEM else self._map(depth)

    def _list(self, depth: int) -> list[Any]:
        level = self._line[0]
        items = []
        while (line := self._line)[0] == level and line[1] is ITEM:
            if line[2] is _SCALAR:
                items.append(line[3])
                self._advance()
            else:
                items.append(self._value(line, depth))
        return items

    def _map(self, depth: int) -> dict[Any, Any]:
        level = self._line[0]
        entries: dict[Any, Any] = {}
        while (line := self._line)[0] == level:
            key = line[1]
            if key in entries or key is ITEM:
                raise Unusual
            if line[2] is _SCALAR:
                entries[key] = line[3]
                self._advance()
            else:
                entries[key] = self._value(line, depth)
        return _merged(entries) if MERGE in entries else entries

    def _value(self, line: Line, depth: int) -> Any:
        kind, value = line[2], line[3]
        if kind is _NESTED:
            return self._nested(line, depth) if value is None else self._anchored(line, depth)
        if kind is _ITEM:
            self._line = value
            return self._block(depth + 1)
        if kind is _FLOW:
            value = marshal.loads(value)
        else:
            value = self._alias(value) if kind is _ALIAS else self._literal(line[0], value)
        self._advance()
        return value

    def _nested(self, parent: Line, depth: int) -> Any:
        self._advance()
        line = self._line
        if line[0] > parent[0] or (line[0] == parent[0] and line[1] is ITEM and parent[1] is not ITEM):
            return self._block(depth + 1)
        return None

    def _anchored(self, line: Line, depth: int) -> Any:
        if line[3] in self._anchors:
            raise Unusual
        self._anchors[line[3]] = None
        start, aliased = self._position, self._aliased_lines
        node = self._nested(line, depth)
        if self._aliased_lines == aliased:  # An alias of an alias is how a document explodes.
            self._anchors[line[3]] = (
                node,
                sum(len(text) // 40 + 1 for text in self._texts[start : self._position]) + 1,
            )
        return node

    def _alias(self, name: str) -> Any:
        anchor = self._anchors.get(name)
        if anchor is None or self._aliased_lines + anchor[1] > MAX_ALIASED_LINES:
            raise Unusual
        self._aliased_lines += anchor[1]
        return anchor[0]

    def _literal(self, level: int, header: str) -> str:
        texts, start = self._texts, self._position
        first = texts[start] if start < len(texts) else ""
        margin = first[: len(first) - len(first.lstrip(" "))]
        if len(margin) <= level or margin == first:
            raise Unusual
        end = start
        while end < len(texts) and (texts[end].startswith(margin) or not texts[end].strip(" ")):
            end += 1
        lines = [text[len(margin) :] for text in texts[start:end]]
        if (end == len(texts) and texts[-1]) or not all(map(str.isprintable, lines)):
            raise Unusual
        for _ in lines:
            next(self._remaining)
        self._position = end
        return "\n".join(lines).rstrip("\n") + ("\n" if header == "|" else "")


def _merged(entries: dict[Any, Any]) -> dict[Any, Any]:
    """`<<: *defaults`. Salt tells keys apart by their spelling, so only keys that are text are safe to judge here."""
    inherited = entries.pop(MERGE)
    if not isinstance(inherited, dict) or any(type(key) is not str for key in (*inherited, *entries)):
        raise Unusual
    return {key: value for key, value in inherited.items() if key not in entries} | entries
