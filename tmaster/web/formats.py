"""Bodies, in and out: JSON, YAML and forms."""

import contextlib
import datetime
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

import yaml

from tmaster.errors import BadMessage
from tmaster.sansio.arguments import parse_value
from tmaster.sansio.salt_yaml import YamlError, decode_text, load_yaml
from tmaster.sansio.wire.codec import PackedValue, unpack

from .exchange import HttpError

JSON = "application/json"
YAML = "application/x-yaml"
FORM = "application/x-www-form-urlencoded"

MAX_DEPTH = 64
MAX_FORM_FIELDS = 1000
_ALIAS_GROWTH = 16  # How many times its own size a body may come to, once its YAML aliases are written out.
_PIECEWISE_DEPTH = 4

_ACCEPTED = {
    **dict.fromkeys((JSON, "application/*", "*/*"), JSON),
    **dict.fromkeys((YAML, "application/yaml", "text/yaml"), YAML),
}


def preferences(accept: str) -> list[str]:
    """The media types of an Accept header, best first."""
    weighted = []
    for entry in accept.lower().split(","):
        media, *parameters = (part.strip() for part in entry.split(";"))
        weight = 1.0
        with contextlib.suppress(ValueError):
            weight = float(next((each[2:] for each in parameters if each.startswith("q=")), 1))
        if media and weight > 0:
            weighted.append((-weight, "*" in media, media))
    return [media for *_, media in sorted(weighted, key=lambda entry: entry[:2])]


def negotiate(accept: str) -> str:
    for media in preferences(accept.strip() or JSON):
        if media in _ACCEPTED:
            return _ACCEPTED[media]
    raise HttpError(406, f"replies are {JSON} or {YAML}")


def parse_body(body: bytes, content_type: str) -> Any:
    """None for an empty one. Plain text that is not JSON stays text, which only a hook has a use for."""
    if not body.strip():
        return None
    parse = _PARSERS.get(content_type.partition(";")[0].strip().lower())
    if parse is None:
        raise HttpError(415, f"a body is {JSON}, {YAML} or {FORM}")
    try:
        data = parse(body)
    except YamlError as error:
        raise BadMessage(f"the body cannot be read: {error}") from None
    except RecursionError:
        raise BadMessage(f"the body is nested deeper than {MAX_DEPTH} levels") from None
    _check(data, _ALIAS_GROWTH * (len(body) + 1024))
    return data


def _parse_json(body: bytes) -> Any:
    try:
        return json.loads(decode_text(body))
    except ValueError as error:
        raise BadMessage(f"the body is not JSON: {str(error)[:200]}") from None


def _parse_text(body: bytes) -> Any:
    try:
        return _parse_json(body)
    except BadMessage:
        return decode_text(body)


def _parse_form(body: bytes) -> dict[str, Any]:
    """As in salt-api, a blank field counts as absent, and only `arg` and `kwarg` are read as YAML."""
    fields: dict[str, list[Any]] = {}
    try:
        pairs = parse_qsl(decode_text(body), errors="strict", max_num_fields=MAX_FORM_FIELDS)
    except ValueError:
        raise BadMessage(f"a form is UTF-8, with at most {MAX_FORM_FIELDS} fields") from None
    for name, text in pairs:
        fields.setdefault(name, []).append(parse_value(text) if name in ("arg", "kwarg") else text)
    return {name: values if name == "arg" or len(values) > 1 else values[0] for name, values in fields.items()}


_PARSERS: Mapping[str, Callable[[bytes], Any]] = {
    JSON: _parse_json,
    FORM: _parse_form,
    **dict.fromkeys(("text/plain", ""), _parse_text),  # SaltGUI sends its JSON as text.
    **{media: load_yaml for media, form in _ACCEPTED.items() if form == YAML},
}


def _check(data: Any, allowance: int) -> None:
    """Whatever passes can be packed, stored and sent on."""
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, str | bytes | dict | list | tuple | set):
                allowance -= len(value)
            if allowance < 0:
                raise BadMessage(f"the body's aliases make it more than {_ALIAS_GROWTH} times as large")
            if isinstance(value, dict):
                below += (*value, *value.values())
            elif isinstance(value, list | tuple | set):
                below += value
            elif isinstance(value, str) and not _is_unicode(value):
                raise BadMessage("the body has half of a surrogate pair")
        if not (level := below):
            return
    raise BadMessage(f"the body is nested deeper than {MAX_DEPTH} levels")


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeError:
        return False
    return True


def encode(value: Any, media: str) -> bytes:
    """For a thread. The encoder keeps the interpreter to itself, so it gets a large value a piece at a time."""
    if media == YAML:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        return yaml.dump(plain(value), Dumper=dumper, allow_unicode=True, sort_keys=False).encode()
    return b"".join([piece.encode() for piece in _pieces(value, 0)])


def _pieces(value: Any, depth: int) -> Iterator[str]:
    if depth >= _PIECEWISE_DEPTH or not isinstance(value, dict | list) or not value:
        yield to_json(value)
    elif isinstance(value, dict):
        for place, (key, item) in enumerate(value.items()):
            yield f"{', ' if place else '{'}{to_json(_key(key))}: "
            yield from _pieces(item, depth + 1)
        yield "}"
    else:
        for place, item in enumerate(value):
            yield ", " if place else "["
            yield from _pieces(item, depth + 1)
        yield "]"


def _unpacked(value: object) -> Any:
    if not isinstance(value, PackedValue):
        raise TypeError(type(value).__name__)
    return unpack(value.packed)


_strict_json = json.JSONEncoder(allow_nan=False, check_circular=False, default=_unpacked).encode


def to_json(value: Any) -> str:
    """One line of ASCII."""
    try:
        return _strict_json(value)
    except (TypeError, ValueError):
        return _strict_json(plain(value))


def plain(value: Any) -> Any:
    """Minions return what JSON has no word for: bytes, dates, NaN, and keys of any type. Those become text."""
    if isinstance(value, PackedValue):
        value = _unpacked(value)
    if isinstance(value, Mapping):
        return {_key(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if isinstance(value, str):
        value = value.encode(errors="backslashreplace")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.date):
        return value.isoformat()
    is_plain = value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)


def _key(key: object) -> str:
    shown = plain(key)
    return shown if isinstance(shown, str) else json.dumps(shown)
