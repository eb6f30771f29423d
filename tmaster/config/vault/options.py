"""The option `vault`, in the form that saltext.vault takes and in the flat one of Salt 3006."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..schema import (
    BadValue,
    Parser,
    anything,
    flag,
    integer,
    is_unset,
    list_of,
    map_of,
    maybe,
    number,
    one_of,
    option,
    text,
    within,
)

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(value: Any) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([smhd]?)", text(value))):
        raise BadValue("expected seconds, or a time such as 90s, 15m, 2h or 1d")
    return int(float(found[1]) * _UNITS[found[2]])


def _address(value: Any) -> str:
    if not re.match(r"https?://[^/\s]", text(value)):
        raise BadValue("expected an address such as https://vault.example.com:8200")
    return str(value)


def _verify(value: Any) -> bool | str | None:
    """A switch, a path, or the certificate itself."""
    try:
        return None if value is None else flag(value)
    except BadValue:
        return text(value)


def _increment(value: Any) -> int | bool | None:
    return value if value is None or value is False else seconds(value)


def _any_flag(value: Any) -> bool | None:
    return None if value is None else flag(value)


# Each setting that the master itself reads: its parser, its default, and where Salt 3006 had it. Any other is kept as
# it is, since minions are sent `cache` and `client` whole.
_SETTINGS: Mapping[str, tuple[Parser[Any], Any, str]] = {
    "server:url": (_address, None, "url"),
    "server:url_alts": (lambda value: list(list_of(text)(value)), [], ""),
    "server:namespace": (maybe(text), None, "namespace"),
    "server:verify": (_verify, None, "verify"),
    "auth:method": (text, "token", ""),
    "auth:approle_mount": (text, "approle", ""),
    "auth:approle_name": (text, "salt-master", ""),
    **dict.fromkeys(("auth:token", "auth:role_id", "auth:secret_id"), (anything, None, "")),
    "auth:token_lifecycle:minimum_ttl": (maybe(seconds), 10, ""),
    "auth:token_lifecycle:renew_increment": (_increment, None, ""),
    "cache:backend": (text, "session", "auth:token_backend"),
    "client:connect_timeout": (number(0.001), 9.2, ""),
    "client:read_timeout": (number(0.001), 30, ""),
    "client:max_retries": (integer(), 5, ""),
    "client:backoff_factor": (number(), 0.1, ""),
    "client:backoff_max": (number(), 10, ""),
    "client:backoff_jitter": (number(), 0.2, ""),
    "client:retry_post": (flag, False, ""),
    "client:retry_status": (lambda value: list(list_of(integer())(value)), [412, 500, 502, 503, 504], ""),
    "client:respect_retry_after": (flag, True, ""),
    "client:retry_after_max": (maybe(number()), 60, ""),
    "issue:type": (one_of("token", "approle"), "token", ""),
    "issue:wrap": (maybe(seconds), "30s", ""),
    "issue:allow_minion_override_params": (flag, False, "auth:allow_minion_override"),
    "issue:block_minion_requests": (flag, False, ""),
    "issue:token:role_name": (maybe(text), None, "role_name"),
    "issue:token:params:explicit_max_ttl": (maybe(seconds), None, "auth:ttl"),
    "issue:token:params:num_uses": (integer(), 1, "auth:uses"),
    "issue:approle:mount": (text, "salt-minions", ""),
    "issue:approle:params:bind_secret_id": (flag, True, ""),
    "issue:approle:params:secret_id_num_uses": (maybe(integer()), 1, ""),
    "issue:approle:params:secret_id_ttl": (maybe(seconds), 60, ""),
    "issue:approle:params:token_explicit_max_ttl": (maybe(seconds), 60, ""),
    "issue:approle:params:token_num_uses": (maybe(integer()), 10, ""),
    "metadata:entity:minion-id": (text, "{minion}", ""),
    "metadata:secret:saltstack-jid": (text, "{jid}", ""),
    "metadata:secret:saltstack-minion": (text, "{minion}", ""),
    "metadata:secret:saltstack-user": (text, "{user}", ""),
    "policies:assign": (list_of(text), ["saltstack/minions", "saltstack/{minion}"], ""),
    "policies:cache_time": (maybe(seconds), 60, "policies_cache_time"),
    "policies:refresh_pillar": (_any_flag, None, "policies_refresh_pillar"),
    "keys": (list_of(text), [], ""),
}
_ABSENT = object()


@dataclass(frozen=True)
class VaultSettings:
    """`settings["issue:token:role_name"]`, with the defaults filled in."""

    values: Mapping[str, Any] = field(repr=False)

    def __getitem__(self, name: str) -> Any:
        return _find(self.values, name)


def vault_settings(value: Any) -> VaultSettings | None:
    """None unless it names a server and a login: a custom module or an sdb profile may use the name otherwise."""
    if not isinstance(value, Mapping) or not isinstance(value.get("auth"), Mapping):
        return None
    if _find(value, "server:url") is _ABSENT and "url" not in value:
        return None
    given = dict(value)
    if isinstance(given.get("policies"), list | str):
        given["policies"] = {"assign": given["policies"]}
    values = dict(given)
    for name, (parse, default, old_name) in _SETTINGS.items():
        source = old_name if old_name and _find(given, old_name) is not _ABSENT else name
        found = _find(given, source)
        if found is _ABSENT or is_unset(parse, found):
            found = default
        values = _with(values, name.split(":"), within(parse, found, *source.split(":")), ())
    return VaultSettings(values)


def _find(values: Any, name: str) -> Any:
    for step in name.split(":"):
        values = values.get(step, _ABSENT) if isinstance(values, Mapping) else _ABSENT
    return values


def _with(values: Any, steps: list[str], value: Any, where: tuple[str, ...]) -> Any:
    if not steps:
        return value
    level = dict(within(map_of(anything), values, *where))
    return level | {steps[0]: _with(level.get(steps[0]), steps[1:], value, (*where, steps[0]))}


@dataclass(frozen=True)
class VaultConfig:
    """Vault"""

    vault: VaultSettings | None = option(
        None, vault_settings, "The settings of saltext.vault. See [Vault](vault.md).", live=True, secret=True
    )
