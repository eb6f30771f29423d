"""JSON and YAML. Unsafe characters become escapes, which parse back to the same text."""

import math
from typing import Any

from tmaster.cli.terminal import UNSAFE

_DEEPEST = 100


def as_json(value: Any, *, one_line: bool = False) -> str:
    import json

    return _escape(json.dumps(_plain(value, for_json=True), indent=None if one_line else 4, ensure_ascii=False))


def as_yaml(value: Any) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    def represent_text(dumper: Dumper, text: str) -> yaml.Node:
        style = '"' if UNSAFE.search(text) else "|" if "\n" in text else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent_text)
    text = yaml.dump(_plain(value, for_json=False), Dumper=Dumper, allow_unicode=True, sort_keys=False)
    # Without the end marker, so that what is printed for several minions reads as one map.
    return _escape(text.replace("\n...\n", "\n").removesuffix("\n"))


def canonical(value: Any) -> str:
    """The same text for equal values, whatever the order of their keys."""

    def spell(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(sorted(f"{key!r}:{spell(item)}" for key, item in value.items())) + "}"
        return "[" + ",".join(map(spell, value)) + "]" if isinstance(value, list) else repr(value)

    return spell(_plain(value, for_json=False))


def _escape(text: str) -> str:
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _plain(value: Any, *, for_json: bool, depth: int = 0) -> Any:
    """Only the types that the format has."""
    if depth > _DEEPEST:
        return f"(nested more than {_DEEPEST} deep)"
    if isinstance(value, dict):
        return {
            _plain(key, for_json=for_json): _plain(item, for_json=for_json, depth=depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(item, for_json=for_json, depth=depth + 1) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace") if for_json else value
    if isinstance(value, float):
        return str(value) if for_json and not math.isfinite(value) else value
    return value if value is None or isinstance(value, str | int) else str(value)
