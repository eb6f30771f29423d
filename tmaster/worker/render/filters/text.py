"""Filters on text: patterns, digests, numbers and paths."""

import base64
import fnmatch
import hashlib
import hmac
import posixpath
import re
import shlex
import uuid
from collections.abc import Callable, Hashable
from typing import Any

_UUID_NAMESPACE = uuid.UUID("91633EBF-1C86-5E33-935A-28061F4B480E")  # Salt's, so that the same ids come out.
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(b|[kmgtpezy](?:i?b)?)?", re.IGNORECASE)


def to_bytes(value: Any, encoding: str | None = None, errors: str = "strict") -> bytes:
    if isinstance(value, str):
        return value.encode(encoding or "utf-8", errors)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    raise TypeError(f"expected text or bytes, not {type(value).__name__}")


def text_if_possible(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def digester(algorithm: str) -> Callable[[Any], str]:
    return lambda instr: hashlib.new(algorithm, to_bytes(instr)).hexdigest()


def base64_encode(instr: Any) -> str:
    return base64.b64encode(to_bytes(instr)).decode()


def base64_decode(instr: Any) -> str | bytes:
    return text_if_possible(base64.b64decode(to_bytes(instr)))


def hmac_compute(string: Any, shared_secret: Any) -> str:
    return hmac.digest(to_bytes(shared_secret), to_bytes(string), "sha256").hex()


def hmac_matches(string: Any, shared_secret: Any, challenge_hmac: Any) -> bool:
    expected = base64.b64encode(bytes.fromhex(hmac_compute(string, shared_secret)))
    return hmac.compare_digest(expected, to_bytes(challenge_hmac))


def _compiled(pattern: str, ignorecase: bool, multiline: bool) -> re.Pattern[str]:
    return re.compile(pattern, (re.IGNORECASE if ignorecase else 0) | (re.MULTILINE if multiline else 0))


def _groups(found: re.Match[str] | None) -> tuple[Any, ...] | None:
    return (found.groups() or (found[0],)) if found else None


def regex_match(txt: str, rgx: str, ignorecase: bool = False, multiline: bool = False) -> tuple[Any, ...] | None:
    return _groups(_compiled(rgx, ignorecase, multiline).match(txt))


def _regex_search(txt: str, rgx: str, ignorecase: bool = False, multiline: bool = False) -> tuple[Any, ...] | None:
    return _groups(_compiled(rgx, ignorecase, multiline).search(txt))


def _regex_replace(txt: str, rgx: str, val: str, ignorecase: bool = False, multiline: bool = False) -> str:
    return _compiled(rgx, ignorecase, multiline).sub(val, txt)


def _to_bool(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() in ("true", "yes", "1")
    if isinstance(value, int):
        return value > 0
    return not isinstance(value, Hashable) and len(value) > 0


def _to_num(text: Any) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _is_hex(value: Any) -> bool:
    return (
        isinstance(value, str)
        and re.fullmatch(r"\s*[-+]?(0x_?)?[0-9a-f]+(_[0-9a-f]+)*\s*", value, re.IGNORECASE) is not None
    )


def _human_to_bytes(size: Any, default_unit: str = "B", handle_metric: bool = False) -> int:
    parts = _SIZE.fullmatch(str(size).strip())
    unit = ((parts and parts[2]) or default_unit).lower()
    if not parts or not _SIZE.fullmatch(f"1{unit}"):
        return 0
    step = 1000 if handle_metric and len(unit) == 2 else 1024
    return int(_to_num(parts[1]) * step ** "bkmgtpezy".index(unit[0]))


def _to_snake_case(camel_input: str) -> str:
    around = zip(f" {camel_input}", camel_input, f"{camel_input[1:]} ", strict=False)
    return "".join(
        "_" * (index > 0 and letter.isupper() and (before.islower() or after.islower())) + letter.lower()
        for index, (before, letter, after) in enumerate(around)
    )


def _to_camelcase(snake_input: str, uppercamel: bool = False) -> str:
    words = snake_input.split("_")
    return "".join(word.capitalize() if index or uppercamel else word for index, word in enumerate(words))


def _path_join(*parts: str, use_posixpath: bool = True) -> str:
    """Unlike Python's, a later absolute part does not start again."""
    first, *rest = map(posixpath.normpath, parts)
    return posixpath.normpath(posixpath.join(first, *(part.lstrip("/") for part in rest)))


def _is_listed(value: str, patterns: Any) -> bool:
    def fits(pattern: str) -> bool:
        try:
            return fnmatch.fnmatch(value, pattern) or re.match(rf"{pattern}\Z", value) is not None
        except re.error:  # A glob need not be a valid expression.
            return False

    return any(map(fits, [patterns] if isinstance(patterns, str) else patterns or ()))


def _is_admitted(value: str, whitelist: Any = None, blacklist: Any = None) -> bool:
    return not _is_listed(value, blacklist) and (not whitelist or _is_listed(value, whitelist))


FILTERS: dict[str, Callable[..., Any]] = {
    **{algorithm: digester(algorithm) for algorithm in ("md5", "sha1", "sha256", "sha512")},
    "base64_decode": base64_decode,
    "base64_encode": base64_encode,
    "check_whitelist_blacklist": _is_admitted,
    "contains_whitespace": lambda text: any(map(str.isspace, text)),
    "hmac": hmac_matches,
    "hmac_compute": hmac_compute,
    "human_to_bytes": _human_to_bytes,
    "is_hex": _is_hex,
    "path_join": _path_join,
    "quote": shlex.quote,
    "regex_escape": re.escape,
    "regex_match": regex_match,
    "regex_replace": _regex_replace,
    "regex_search": _regex_search,
    "skip": lambda data: "",
    "str_to_num": _to_num,
    "to_bool": _to_bool,
    "to_bytes": to_bytes,
    "to_camelcase": _to_camelcase,
    "to_num": _to_num,
    "to_snake_case": _to_snake_case,
    "uuid": lambda value: str(uuid.uuid5(_UUID_NAMESPACE, value)),
}
