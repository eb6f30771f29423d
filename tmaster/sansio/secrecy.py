"""What looks like a secret. The audit log, events, `config.get` and `pillar show` all mask at least this."""

import re

HIDDEN = "**********"

_SECRET_NAME = re.compile(
    r"pass(?:w|phrase|$|_)|pwd?$|secret|token(?!_expire)|credential|community|cookie|webhook_?url|"
    r"(?:^|[_.-]|api|access|private|auth|licen[cs]e)key$|(?:^|[_.-])(?:priv|psk|dsn|authorization)$",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(
    r"""(?:passw(?:or)?d|passphrase|secret|token|api[_-]?key)[\w-]{0,32} {0,8}[=:] {0,8}("[^"]*"?|'[^']*'?|\S+)""",
    re.IGNORECASE,
)
# Both halves of `user:password@`, since a token may stand in either.
_URL_LOGIN = re.compile(r"(?<!\bsalt)://([^/\s]+)@")


def is_secret_name(name: object) -> bool:
    return isinstance(name, str) and _SECRET_NAME.search(name) is not None


def without_secrets(text: str) -> str:
    """Hides what is assigned to a secret's name, and logins in URLs. One may overlap the other."""
    spans = sorted(found.span(1) for pattern in (_ASSIGNMENT, _URL_LOGIN) for found in pattern.finditer(text))
    parts, shown_from = [], 0
    for start, end in spans:
        if start > shown_from:
            parts += [text[shown_from:start], HIDDEN]
        shown_from = max(shown_from, end)
    return "".join(parts) + text[shown_from:]
