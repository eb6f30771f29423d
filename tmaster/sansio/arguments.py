"""A function's arguments in Salt's three forms, and the ways between them.

words        ["nginx", "test=True"]                           typed on a command line; each is read as YAML
args, kwargs ["nginx"], {"test": True}                        as a function gets them
a job's arg  ["nginx", {"test": True, "__kwarg__": True}]     on the wire and in the job cache
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tmaster.errors import BadMessage
from tmaster.sansio.salt_yaml import YamlError, load_yaml

_KEYWORD = re.compile(r"(?!\d)(\w[\w.-]*)=(?!=)(.*)\n?")
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*")')
_OPENERS = {dict: "{", list: "["}
_JID_DIGITS = 20


def parse_arguments(words: Iterable[Any], verbatim: Collection[str] = ()) -> tuple[list[Any], dict[str, Any]]:
    """What is not text is a value already, or a map of keywords. `verbatim` names the keywords that stay text."""
    args = []
    for word in words:
        if not isinstance(word, str):
            args.append(word)
        elif keyword := _KEYWORD.fullmatch(word):
            name, text = keyword.groups()
            args.append({name: text if name in verbatim else parse_value(text), "__kwarg__": True})
        else:
            args.append(_jid_as_text(parse_value(word)))
    return split_keywords(args)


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
    """A job's `arg`."""
    return [*map(_jid_as_text, args), *([{**kwargs, "__kwarg__": True}] if kwargs else [])]


def split_keywords(arg: Iterable[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The reverse of `with_keywords`."""
    args, kwargs = [], {}
    for value in arg:
        if isinstance(value, dict) and value.get("__kwarg__") is True:
            kwargs.update(value)
        else:
            args.append(value)
    kwargs.pop("__kwarg__", None)
    return args, kwargs


def split_arguments(
    functions: int, words: Sequence[str], separator: str = ",", verbatim: Collection[str] = ()
) -> list[list[Any]]:
    """One list of arguments for each function. Lone separators divide them, or failing that those inside words."""
    stand_alone = words.count(separator) == functions - 1
    groups: list[list[str]] = [[]]
    for word in words:
        if separator not in word or (stand_alone and word != separator):
            groups[-1].append(word)
            continue
        first, *others = ([part] if part else [] for part in word.split(separator))
        groups[-1] += first
        groups += others
    if not words:
        groups *= functions
    if len(groups) != functions:
        raise BadMessage(f"{functions} functions need {functions} lists of arguments with {separator!r} between them")
    return [with_keywords(*parse_arguments(group, verbatim)) for group in groups]


def listed_ids(text: str) -> list[str]:
    """A list target, as `salt -L` reads it."""
    return list(dict.fromkeys(re.findall(r"[^,\s]+", text)))


def to_words(arg: Iterable[Any]) -> list[str]:
    """Words that `parse_arguments` reads as that `arg`. Bytes and dates have none, and come back as text."""
    args, kwargs = split_keywords(arg)
    return [*(_word("", value) for value in args), *(_word(f"{name}=", value) for name, value in kwargs.items())]


def listed(value: Any) -> list[Any]:
    """Where Salt wants a list of arguments, people also give a single one."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _word(prefix: str, value: Any) -> str:
    is_plain = isinstance(value, str) and value.isprintable() and parse_value(value) == value
    if is_plain and (prefix or not _KEYWORD.fullmatch(value)):
        return f"{prefix}{value}"
    # JSON is YAML, but for these: a `#` or what cannot be printed needs an escape, and an exponent needs a point.
    parts = _JSON_STRING.split(json.dumps(value, ensure_ascii=False, skipkeys=True, default=str))
    parts[::2] = [re.sub(r"(?<![.\d])(\d+)e", r"\1.0e", part) for part in parts[::2]]
    return prefix + "".join(char if char.isprintable() and char != "#" else _escape(char) for char in "".join(parts))


def _escape(char: str) -> str:
    return f"\\x{ord(char):02x}" if ord(char) < 256 else f"\\U{ord(char):08x}"


def _jid_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) and 10 ** (_JID_DIGITS - 1) <= value < 10**_JID_DIGITS else value
