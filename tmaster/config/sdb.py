"""Values written as `sdb://PROFILE/KEY`.

The drivers `env` and `yaml` are looked up here. Any other, such as `vault`, is asked of the installed Salt, in one run
of the helper's script for the whole configuration. A reference that cannot be looked up is reported and never taken
for the password that it stands for.
"""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from tmaster.sansio.salt_yaml import Where, YamlError

from .installed_salt import HELPER_SCRIPT
from .schema import BadValue, list_of, text
from .sources import read_yaml_file

SALT_SECONDS = 60
_SCHEME = "sdb://"


def resolve(
    values: dict[str, Any], find_salt: Callable[[], tuple[str, str]], failed: Callable[[str, Where], None]
) -> dict[str, Any]:
    """A copy of the options with each reference replaced. One that cannot be is reported, and stays as it is."""
    for_salt: dict[Where, str] = {}

    def look_up(reference: str, where: Where) -> Any:
        try:
            profile, key = _parse(reference, values)
            if profile["driver"] == "env":
                return os.environ.get(key)
            if profile["driver"] == "yaml" and not profile.get("gpg") and not profile.get("merge"):
                return _from_files(list_of(text)(profile.get("files")), key)
            for_salt[where] = reference
        except BadValue as error:
            failed(error.message, where)
        return reference

    def from_salt(reference: str, where: Where) -> Any:
        if where in for_salt and "error" in answers[reference]:
            failed(f"only Salt can look this up, and {answers[reference]['error']}", where)
        return answers[reference].get("value", reference) if where in for_salt else reference

    resolved: dict[str, Any] = _replaced(values, look_up)
    if for_salt:  # It gets what is resolved so far, since its profile may take a token from the environment.
        answers = _ask_salt(*find_salt(), resolved, sorted(set(for_salt.values())))
        resolved = _replaced(resolved, from_salt)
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


def _ask_salt(python: str, why_not: str, opts: Mapping[str, Any], references: list[str]) -> Mapping[str, Any]:
    """For each reference, a map with `value` or `error`."""
    import subprocess

    if python:
        question = json.dumps({"opts": opts, "references": references}, default=str, skipkeys=True).encode()
        try:
            argv = [python, str(HELPER_SCRIPT), "sdb"]
            done = subprocess.run(argv, input=question, capture_output=True, timeout=SALT_SECONDS, check=True)
            return dict(json.loads(done.stdout))
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            why_not = f"it failed: {error}"
    return {reference: {"error": why_not} for reference in references}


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
