"""Values written as `sdb://PROFILE/KEY`.

The drivers `env`, `yaml` and `vault` are looked up here. Any other is asked of the installed Salt, in one run of the
helper's script for the whole configuration. A reference that cannot be looked up is reported and never taken
for the password that it stands for.
"""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.salt_yaml import Where, YamlError

from .installed_salt import ask_once
from .schema import BadValue, list_of, text
from .sources import read_yaml_file
from .vault.errors import VaultOutage
from .vault.options import vault_settings

_SCHEME = "sdb://"


def resolve(
    values: dict[str, Any], find_salt: Callable[[], tuple[str, str]], failed: Callable[[str, Where], None]
) -> dict[str, Any]:
    """A copy of the options with each reference replaced. One that cannot be is reported, and stays as it is."""
    later: dict[Where, str] = {}

    def look_up(reference: str, where: Where) -> Any:
        try:
            profile, key = _parse(reference, values)
            if profile["driver"] == "env":
                return os.environ.get(key)
            if profile["driver"] == "yaml" and not profile.get("gpg") and not profile.get("merge"):
                return _from_files(list_of(text)(profile.get("files")), key)
            later[where] = reference
        except BadValue as error:
            failed(error.message, where)
        return reference

    def answered(reference: str, where: Where) -> Any:
        if where in later and "error" in answers[reference]:
            failed(answers[reference]["error"], where)
        return answers[reference].get("value", reference) if where in later else reference

    resolved: dict[str, Any] = _replaced(values, look_up)
    if later:  # These get what is resolved so far, since their login may come from the environment.
        answers = _ask_vault(resolved, set(later.values()))
        if for_salt := sorted(set(later.values()).difference(answers)):
            answers |= _ask_salt(*find_salt(), resolved, for_salt)
        resolved = _replaced(resolved, answered)
    return resolved


def _replaced(value: Any, look_up: Callable[[str, Where], Any], where: Where = ()) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, look_up, (*where, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, look_up, (*where, index)) for index, item in enumerate(value)]
    return look_up(value, where) if isinstance(value, str) and value.startswith(_SCHEME) else value


def _parse(reference: str, profiles: Mapping[Any, Any]) -> tuple[dict[str, Any], str]:
    name, _, key = reference.removeprefix(_SCHEME).partition("/")
    profile = profiles.get(name)
    if not key or not isinstance(profile, dict) or "driver" not in profile:
        raise BadValue(f"expected sdb://PROFILE/KEY, and a profile {name!r} with a driver in this configuration")
    return profile, key


def _ask_vault(opts: Mapping[str, Any], references: set[str]) -> dict[str, Any]:
    """For each reference to Vault, a map with `value` or `error`. They are read with the master's own login."""
    keys = {one: key for one in references for profile, key in [_parse(one, opts)] if profile["driver"] == "vault"}
    try:
        settings = vault_settings(opts.get("vault")) if keys else None
    except BadValue:
        return {reference: {"error": "the option vault has a mistake"} for reference in keys}
    if settings is None:
        return {}
    from .vault.client import MasterLogin, VaultServer
    from .vault.kv import KeyValue

    server, answers = VaultServer(settings), {}
    store = KeyValue(MasterLogin(settings, server, time.monotonic).request, {})
    for reference, key in sorted(keys.items()):
        try:
            answers[reference] = {"value": store.sdb(key)}
        except VaultOutage as error:  # Each of the others would wait as long.
            return {reference: {"error": str(error)} for reference in keys} | answers
        except TmasterError as error:
            answers[reference] = {"error": str(error)}
    server.close()
    return answers


def _ask_salt(python: str, why_not: str, opts: Mapping[str, Any], references: list[str]) -> dict[str, Any]:
    """For each reference, a map with `value` or `error`."""
    try:
        answers = ask_once(python, why_not, "sdb", {"opts": opts, "references": references})
    except TmasterError as error:
        answers = {reference: {"error": str(error)} for reference in references}
    return {
        reference: {"error": f"only Salt can look this up, and {answer['error']}"} if "error" in answer else answer
        for reference, answer in answers.items()
    }


def _from_files(files: tuple[str, ...], key: str) -> Any:
    found: Any = {}
    for file in files:
        try:
            found = _overlay(found, read_yaml_file(file))
        except (OSError, ValueError, YamlError) as error:
            raise BadValue(f"cannot read the sdb file {file!r}: {getattr(error, 'strerror', error)}") from None
    for step in key.split(":"):
        steps = found.items() if isinstance(found, dict) else enumerate(found) if isinstance(found, list) else ()
        found = next((item for name, item in steps if str(name) == step), None)
    return found


def _overlay(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _overlay(earlier.get(key), value) for key, value in later.items()}
    return later
