"""A pillar that is fit for a terminal: what is known or likely to be secret is hidden."""

import re
from collections.abc import Collection
from typing import Any

from tmaster.sansio.secrecy import HIDDEN, is_secret_name, without_secrets

# Pillar is where secrets are kept, so more is suspect here than in a call's arguments.
_SUSPECT_KEY = re.compile(
    r"pass|pwd|token|private|auth(?!or)|licen[cs]e|webhook|key|"
    r"(?<![a-z])(?:pw|psk|pin|salt|seed|hash|dsn|pem)(?![a-z])",
    re.IGNORECASE,
)
# An armoured block, a login in a URL, a `password=` setting, or a crypt(3) hash.
_SECRET_TEXT = re.compile(r"-----BEGIN |://[^/@\s]+@|(?:pass\w{0,4}|secret|token) ?[=:]|^\$\w{1,8}\$", re.IGNORECASE)


def masked(value: Any, secrets: Collection[Any], hidden: bool = False) -> Any:
    """`hidden` says that a key above the value names a secret. Keys, booleans and nulls always show."""
    if isinstance(value, dict):
        return {key: masked(item, secrets, hidden or names_secret(key)) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [masked(item, secrets, hidden) for item in value]
    if value is None or isinstance(value, bool):
        return value
    text = str(value)
    is_secret = hidden or isinstance(value, bytes) or _SECRET_TEXT.search(text) or without_secrets(text) != text
    return HIDDEN if is_secret or any(str(secret) in text for secret in secrets if secret != "") else value


def names_secret(key: Any) -> bool:
    return is_secret_name(str(key)) or _SUSPECT_KEY.search(str(key)) is not None
