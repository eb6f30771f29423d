"""One line of the commonest YAML, read without its neighbours. See `fast_yaml`."""

import enum
import marshal
import re
from typing import Any

from tmaster.sansio.salt_yaml import YamlError, load_yaml


class Unusual(Exception):
    """The text needs the full parser, which alone decides whether it is wrong."""


class LineKind(enum.Enum):
    SCALAR = enum.auto()
    FLOW = enum.auto()  # A list or map on one line. The value is marshalled, so that each use gets its own.
    NESTED = enum.auto()  # Nothing on this line. The value is the name of an anchor, or None.
    ALIAS = enum.auto()
    LITERAL = enum.auto()  # The value is `|` or `|-`.
    ITEM = enum.auto()  # A list item that opens a map or a list. The value is the rest of the line, as a Line.
    BLANK = enum.auto()


ITEM: Any = object()  # In place of a key, for `- `.
MERGE: Any = object()  # The key `<<`.

# Indentation, key, kind of value, value.
Line = tuple[int, Any, LineKind, Any]

BLANK: Line = (-1, None, LineKind.BLANK, None)
MAX_LINE = 1000  # YAML limits the length of a key, which the full parser checks.
MAX_DEPTH = 20

_QUOTED = r"""'(?:[^']|'')*+'|"[^"\\]*+\""""
_FIRST = r"""(?:[^\s\-?:,\[\]{}#&*!|>'"%@`]|-(?=[\w.-]))"""
_PLAIN = rf"{_FIRST}(?:[^ :]|:(?=[^ ])| ++(?=[^#:]))*+"
_COMMENT = r"(?: ++(?:#.*)?)?"

_ENTRY = re.compile(rf"({_PLAIN}|{_QUOTED}):(?: ++(.*))?")
_SCALAR = re.compile(rf"({_PLAIN}|{_QUOTED}){_COMMENT}")
_MARK = re.compile(rf"([&*][A-Za-z0-9_-]+|\|-?){_COMMENT}")
_FLOW_TOKEN = re.compile(
    rf" *+([\[\]{{}},]|:(?= )|{_QUOTED}|{_FIRST}(?:[^ :,?\[\]{{}}]|:(?=[\w/])| ++(?=[^#:,?\[\]{{}}]))*+|(?<= )#.*|:.|.)"
)
_STARTS_SCALAR = re.compile(rf"{_FIRST}|{_QUOTED}")

_DECIMAL = re.compile(r"0|[1-9][0-9]{0,17}")
_MAYBE_TYPED = re.compile(r"[-+.0-9][-+.:_0-9a-fA-FxXbinINtTZ ]*|[~=]|<<")
_DOTTED = re.compile(r"[0-9]+\.[0-9]+\.[0-9.]*")
_WORDS = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}


def read_line(line: str) -> Line:
    body = line.lstrip(" ")
    if not line.isprintable():  # Tabs, and the characters that YAML refuses or takes for the end of a line.
        raise Unusual
    if not body or body[0] == "#":
        return BLANK
    return _read_body(len(line) - len(body), body, 0)


def _read_body(indent: int, body: str, depth: int) -> Line:
    if depth > MAX_DEPTH or body.startswith(("---", "...")):
        raise Unusual
    if body == "-" or body.startswith("- "):
        rest = body[1:].lstrip(" ")
        if rest == "-" or rest.startswith("- ") or _ENTRY.fullmatch(rest):
            return (indent, ITEM, LineKind.ITEM, _read_body(indent + len(body) - len(rest), rest, depth + 1))
        return (indent, ITEM, *_read_value(rest))
    entry = _ENTRY.fullmatch(body)
    if not entry or len(entry[1]) > MAX_LINE:
        raise Unusual
    return (indent, MERGE if entry[1] == "<<" else _scalar(entry[1]), *_read_value(entry[2] or ""))


def _read_value(text: str) -> tuple[LineKind, Any]:
    if not text or text[0] == "#":
        return LineKind.NESTED, None
    if scalar := _SCALAR.fullmatch(text):
        return LineKind.SCALAR, _scalar(scalar[1])
    if text[0] in "[{":
        return LineKind.FLOW, marshal.dumps(_read_flow(text))
    if mark := _MARK.fullmatch(text):
        if text[0] == "|":
            return LineKind.LITERAL, mark[1]
        return LineKind.NESTED if text[0] == "&" else LineKind.ALIAS, mark[1][1:]
    raise Unusual


def _scalar(text: str) -> Any:
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    if text[0] == '"':
        return text[1:-1]
    if not _MAYBE_TYPED.fullmatch(text):
        return _WORDS.get(text, text)
    if _DECIMAL.fullmatch(text):
        return int(text)
    if _DOTTED.fullmatch(text):
        return text
    if text.endswith(":"):  # Only a key can, and alone it would read as a map.
        raise Unusual
    try:
        return load_yaml(f"- {text}")[0]
    except YamlError:
        raise Unusual from None


def _read_flow(text: str) -> Any:
    tokens = _FLOW_TOKEN.findall(text.rstrip(" "))[::-1]
    try:
        value = _flow_node(tokens, 0)
    except IndexError:  # It goes on in the next line.
        raise Unusual from None
    if tokens and not (len(tokens) == 1 and tokens[0][0] == "#" and text.rstrip(" ").endswith(" " + tokens[0])):
        raise Unusual
    return value


def _flow_node(tokens: list[str], depth: int) -> Any:
    if tokens[-1] not in ("[", "{"):
        return _flow_scalar(tokens.pop())
    if depth > MAX_DEPTH:
        raise Unusual
    closer = "]" if tokens.pop() == "[" else "}"
    node: Any = [] if closer == "]" else {}
    while tokens[-1] != closer:
        if node and tokens.pop() != ",":
            raise Unusual
        if closer == "]":
            node.append(_flow_node(tokens, depth + 1))
            continue
        written = tokens.pop()
        key = _flow_scalar(written)
        if key in node or len(written) > MAX_LINE or tokens.pop() != ":":
            raise Unusual
        node[key] = _flow_node(tokens, depth + 1)
    tokens.pop()
    return node


def _flow_scalar(token: str) -> Any:
    if not _STARTS_SCALAR.match(token):
        raise Unusual
    return _scalar(token)
