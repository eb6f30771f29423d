"""Words, as typed on a command line, as a function's arguments, by the rules of `salt`."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tmaster.sansio.salt_yaml import YamlError, load_yaml

_KEYWORD = re.compile(r"(?!\d)(\w[\w.-]*)=(?!=)(.*)\n?")
_OPENERS = {dict: "{", list: "["}
_JID_DIGITS = 20


def parse_arguments(words: Sequence[str], verbatim: Collection[str] = ()) -> tuple[list[Any], dict[str, Any]]:
    """`verbatim` names the keywords whose value stays text."""
    args, kwargs = [], {}
    for word in words:
        if keyword := _KEYWORD.fullmatch(word):
            name, text = keyword.groups()
            kwargs[name] = text if name in verbatim else parse_value(text)
        else:
            value = parse_value(word)
            args.append(str(value) if isinstance(value, int) and len(str(value)) == _JID_DIGITS else value)
    return args, kwargs


def parse_value(word: str) -> Any:
    """As YAML, except where that would lose what a person plainly meant as text."""
    bare = word.strip()
    if bare in ("", "---", "...") or word in ("|", "!") or re.search(r"[\t\r\n]", word):
        return word
    if "_" in bare and not bare.strip("0123456789_"):
        return word
    if word == "None":
        return None
    try:
        value = load_yaml(word)
    except (YamlError, UnicodeError):
        return word
    if "#" in word and (value is None or isinstance(value, str)):
        return word
    # Unlike Salt, also with a `#`: it would turn `echo a: b # c` into a map.
    if opener := next((opener for kind, opener in _OPENERS.items() if isinstance(value, kind)), None):
        return value if word.startswith(opener) else word
    return value if value is None or isinstance(value, str | int | float) else word


def with_keywords(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """As a job carries them."""
    return [*args, {**kwargs, "__kwarg__": True}] if kwargs else list(args)
