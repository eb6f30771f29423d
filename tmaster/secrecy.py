"""What looks like a secret. The audit log, events, `config.get` and `pillar show` all mask at least this."""

import re

HIDDEN = "**********"

_SECRET_NAME = re.compile(
    r"pass(?:w|phrase|$|_)|pwd?$|secret|token(?!_expire)|credential|community|cookie|webhook_?url|"
    r"(?:^|[_.-]|api|access|private|auth|licen[cs]e)key$|(?:^|[_.-])(?:priv|psk|dsn|authorization)$",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")


def is_secret_name(name: object) -> bool:
    return isinstance(name, str) and _SECRET_NAME.search(name) is not None


def without_logins(text: str) -> str:
    """Both halves of an address's `user:password@` go, since a token may stand in either."""
    return _URL_LOGIN.sub(HIDDEN, text)
