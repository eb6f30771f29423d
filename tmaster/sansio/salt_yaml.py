"""YAML as Salt reads it: version 1.1, safe, with no octal numbers, no dates and no key twice in a map.

Values are built straight from the parser's events. That is quicker than PyYAML's node tree, and it lets depth and
alias expansion be refused as they happen: libyaml's own composer recurses until the process dies.
"""

import base64
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import yaml
from yaml.constructor import SafeConstructor
from yaml.events import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, StreamEndEvent
from yaml.resolver import Resolver

from tmaster.errors import TmasterError

MAX_DEPTH = 100
MAX_ALIAS_BYTES = 64 << 20  # What aliases may add to a document once it is written out.
_NODE_BYTES = 32  # What a value counts for, besides its text.
_MAX_NUMBER_LENGTH = 1000  # Converting digits takes quadratic time.

Where = tuple[Any, ...]  # Keys and list indexes, from the top of a document down.

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_IMPLICIT_TAGS = Resolver.yaml_implicit_resolvers  # By first character.
_MERGE = object()


class YamlError(TmasterError):
    """The message may name a key, but never quotes a value: it may be a secret."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message if line is None else f"line {line}: {message}")
        self.message = message
        self.line = line


class Spelling:
    """What a document's values do not tell of how they were written."""

    def __init__(self) -> None:
        self.blank: set[Where] = set()  # Nothing was written, as opposed to `null`.
        self.numbers: dict[Where, str | None] = {}  # Those that print otherwise than written. None marks a key.

    def note(self, where: Where, value: Any, written: str, is_key: bool) -> None:
        if value is None and not written:
            self.blank.add(where)
        elif type(value) in (int, float) and str(value) != written:
            self.numbers.setdefault((*where[:-1], value) if is_key else where, None if is_key else written)


def decode_text(content: bytes) -> str:
    """UTF-8 text without its byte order mark, and with plain newlines."""
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise YamlError("the file is not UTF-8 text", error.object.count(b"\n", 0, error.start) + 1) from None


def load_yaml(text: str | bytes, lines: dict[Where, int] | None = None, spelling: Spelling | None = None) -> Any:
    """The one document in `text`, or None. If `lines` is given, it receives the line of each key and list item."""
    text = decode_text(text) if isinstance(text, bytes) else text
    try:
        return _Builder(_Parser(text).get_event, lines, spelling).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        before = text[: error.position].encode() if _Parser is yaml.BaseLoader else text.encode()[: error.position]
        raise YamlError("a control character is not allowed here", before.count(b"\n") + 1) from None
    except UnicodeError:
        raise YamlError("the text is not valid Unicode") from None


class _Builder:
    def __init__(
        self, next_event: Callable[[], Any], lines: dict[Where, int] | None, spelling: Spelling | None
    ) -> None:
        self._next = next_event
        self._spelling = spelling
        self._lines = lines
        self._anchors: dict[str, tuple[Any, int, int] | None] = {}  # Value, size and height; None while it is open.
        self._size = 0
        self._aliased = 0
        self._deepest = 0

    def document(self) -> Any:
        self._next()
        if type(self._next()) is StreamEndEvent:
            return None
        value = self._value(self._next(), ())
        self._next()
        if type(event := self._next()) is not StreamEndEvent:
            raise _error("a second document begins here, but only one is read", event)
        return value

    def _value(self, event: Any, where: Where, is_key: bool = False) -> Any:
        if event.anchor is None:
            return self._build(event, where, is_key)
        if type(event) is AliasEvent:
            return self._alias(event, len(where))
        if event.anchor in self._anchors:
            raise _error(f"the anchor &{event.anchor[:80]} is defined twice", event)
        self._anchors[event.anchor] = None
        size, deepest, self._deepest = self._size, self._deepest, len(where)
        value = self._build(event, where, False)
        self._anchors[event.anchor] = (value, self._size - size, self._deepest - len(where))
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if (anchored := self._anchors.get(event.anchor)) is None:
            fault = "is inside its own anchor" if event.anchor in self._anchors else "has no anchor above it"
            raise _error(f"the alias *{event.anchor[:80]} {fault}", event)
        value, size, height = anchored
        self._size += size
        self._aliased += size
        if self._aliased > MAX_ALIAS_BYTES:
            raise _error(f"aliases expand to more than {MAX_ALIAS_BYTES >> 20} MiB", event)
        self._reach(depth + height, event)
        return value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                raise _error(f"values are nested more than {MAX_DEPTH} deep", event)

    def _build(self, event: Any, where: Where, is_key: bool) -> Any:
        kind = type(event)
        if kind is ScalarEvent:
            self._size += _NODE_BYTES + len(event.value)
            scalar = _scalar(event, is_key)
            if self._spelling is not None:
                self._spelling.note(where, scalar, event.value, is_key)
            return scalar
        self._size += _NODE_BYTES
        self._reach(len(where) + 1, event)
        value = self._map(where) if kind is MappingStartEvent else self._list(where)
        return value if event.tag is None else _tagged_collection(value, event)

    def _list(self, where: Where) -> list[Any]:
        items: list[Any] = []
        while type(event := self._next()) is not SequenceEndEvent:
            below = (*where, len(items))
            if self._lines is not None:
                self._lines[below] = event.start_mark.line + 1
            items.append(self._value(event, below))
        return items

    def _map(self, where: Where) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merges: list[tuple[Any, Any]] = []
        while type(event := self._next()) is not MappingEndEvent:
            key = self._value(event, (*where, None), True)
            if isinstance(key, dict | list | set):
                raise _error("a map or a list cannot be a key (an unquoted `{{ ... }}` reads as one)", event)
            if key in own:
                raise _error(f"the key {str(key)[:80]!r} appears twice in one map", event)
            below = (*where, key)
            if self._lines is not None:
                self._lines[below] = event.start_mark.line + 1
            value = self._value(self._next(), below)
            if key is _MERGE:
                merges.append((value, event))
            else:
                own[key] = value
        return _merged(merges, own) if merges else own


def _merged(merges: list[tuple[Any, Any]], own: dict[Any, Any]) -> dict[Any, Any]:
    inherited: dict[Any, Any] = {}
    for value, event in merges:
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise _error("`<<` takes a map or a list of maps", event)
            for key, item in source.items():
                # Plain YAML lets the first map win. Every Salt release refuses instead.
                if key in inherited:
                    raise _error(f"the key {str(key)[:80]!r} comes from two merged maps", event)
                if key not in own:
                    inherited[key] = item
    return inherited | own


def _scalar(event: Any, is_key: bool) -> Any:
    text: str = event.value
    if event.tag is not None and event.tag != "!":
        kind = event.tag.removeprefix(_STANDARD_TAG)
    elif event.implicit[0] and text[:1] in _IMPLICIT_TAGS:
        kind = _short_kind(text) if len(text) < 40 else _implicit_kind(text)
    else:
        return text
    if kind in ("str", "timestamp", "python/unicode") or (kind == "value" and is_key):
        return text
    if kind == "merge" and is_key:
        return _MERGE
    if kind not in _SCALARS:
        raise _error(f"the tag {kind[:80]!r} is not supported" if event.tag else "this sign needs quotes", event)
    try:
        return _SCALARS[kind](text)
    except (ValueError, LookupError, OverflowError):
        raise _error(f"not a valid {kind}", event) from None


def _implicit_kind(text: str) -> str:
    for tag, pattern in _IMPLICIT_TAGS[text[:1]]:
        if pattern.match(text):
            return str(tag).removeprefix(_STANDARD_TAG)
    return "str"


_short_kind = lru_cache(maxsize=4096)(_implicit_kind)


def _number_node(text: str) -> yaml.ScalarNode:
    if len(text) > _MAX_NUMBER_LENGTH:
        raise ValueError
    return yaml.ScalarNode("", text)


def _integer(text: str) -> int:
    # File modes are why Salt reads 0644 as 644. It leaves a signed -010 octal.
    if text[0] == "0" and text[1:2] not in ("b", "x"):
        text = text.lstrip("0") or "0"
    if text.isdecimal() and len(text) < 20:
        return int(text)
    return int(SafeConstructor().construct_yaml_int(_number_node(text)))


_SCALARS: dict[str, Callable[[str], Any]] = {
    "null": lambda text: None,
    "bool": lambda text: SafeConstructor.bool_values[text.lower()],
    "int": _integer,
    "float": lambda text: SafeConstructor().construct_yaml_float(_number_node(text)),
    "binary": lambda text: base64.decodebytes(text.encode("ascii") + b"=" * (-len(text) % 4)),
}


def _tagged_collection(value: Any, event: Any) -> Any:
    kind = event.tag.removeprefix(_STANDARD_TAG)
    if kind in (("!", "map", "omap") if isinstance(value, dict) else ("!", "seq")):
        return value
    if kind == "set" and isinstance(value, dict):
        return set(value)
    if kind in ("omap", "pairs") and all(isinstance(item, dict) and len(item) == 1 for item in value):
        return [pair for item in value for pair in item.items()]
    raise _error(f"the tag {kind[:80]!r} is not supported here", event)


def _error(message: str, event: Any) -> YamlError:
    return YamlError(message, event.start_mark.line + 1)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> YamlError:
    mark = error.problem_mark or error.context_mark
    if mark is None:
        return YamlError(str(error.problem))
    source = "".join(text.split("\n", mark.line + 1)[mark.line : mark.line + 1])
    if "\t" in source[: len(source) - len(source.lstrip())] or source[mark.column : mark.column + 1] == "\t":
        return YamlError("a tab is used where YAML needs spaces", mark.line + 1)
    if "cannot start any token" in str(error.problem):
        return YamlError(
            f"a value that begins with {source[mark.column : mark.column + 1]!r} needs quotes", mark.line + 1
        )
    for number, line in list(enumerate(text.split("\n", mark.line + 1), 1))[max(mark.line - 1, 0) : mark.line + 1]:
        if "\xa0" in line:
            return YamlError("a no-break space is used where YAML needs a plain one", number)
    began = error.context_mark
    context = f" {error.context} from line {began.line + 1}" if began and began.line != mark.line else ""
    return YamlError(f"not valid YAML: {error.problem}{context}", mark.line + 1)
