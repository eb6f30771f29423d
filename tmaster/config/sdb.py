"""Values written as `sdb://PROFILE/KEY`, looked up with the two drivers that Salt itself ships."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from tmaster.sansio.salt_yaml import Where, YamlError

from .schema import BadValue, list_of, text
from .sources import read_yaml_file

_SCHEME = "sdb://"


def resolve(value: Any, profiles: Mapping[Any, Any], failed: Callable[[str, Where], None], where: Where = ()) -> Any:
    """A copy of `value` with each reference replaced. One that cannot be is reported, and stays as it is."""
    if isinstance(value, dict):
        return {key: resolve(item, profiles, failed, (*where, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, profiles, failed, (*where, index)) for index, item in enumerate(value)]
    if isinstance(value, str) and value.startswith(_SCHEME):
        try:
            return _look_up(value, profiles)
        except BadValue as error:
            failed(error.message, where)
    return value


def _look_up(reference: str, profiles: Mapping[Any, Any]) -> Any:
    name, _, key = reference.removeprefix(_SCHEME).partition("/")
    profile = profiles.get(name)
    if not key or not isinstance(profile, dict) or "driver" not in profile:
        raise BadValue(f"expected sdb://PROFILE/KEY, and a profile {name!r} with a driver in this configuration")
    if profile["driver"] == "env":
        return os.environ.get(key)
    if profile["driver"] == "yaml" and not profile.get("gpg") and not profile.get("merge"):
        return _from_files(list_of(text)(profile.get("files")), key)
    raise BadValue(f"the sdb profile {name!r} is not supported: use the driver env, or yaml without gpg and merge")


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
