"""Functions that read grains, pillar and options, merge data, and make digests."""

import base64
import copy
import fnmatch
import hmac
import json
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from tmaster.config import sdb
from tmaster.errors import TmasterError

from .. import vault
from ..filters import text
from ..lookup import MISSING, filter_by, traverse
from ..merge import clone, merge, update
from ..scope import RenderScope


def _grains_get(scope: RenderScope, key: Any, default: Any = "", delimiter: str = ":", ordered: bool = True) -> Any:
    return traverse(scope.grains if ordered else json.loads(json.dumps(scope.grains)), key, default, delimiter)


def _grains_item(scope: RenderScope, *keys: Any, default: Any = "", delimiter: str = ":") -> dict[Any, Any]:
    return {key: traverse(scope.grains, key, default, delimiter) for key in keys}


def _grains_filter_by(
    scope: RenderScope,
    lookup_dict: Any,
    grain: str = "os_family",
    merge: Any = None,
    default: Any = "default",
    base: Any = None,
) -> Any:
    return filter_by(lookup_dict, traverse(scope.grains, grain, []), merge, default, base)


def _pillar_filter_by(
    scope: RenderScope, lookup_dict: Any, pillar: str, merge: Any = None, default: Any = "default", base: Any = None
) -> Any:
    return filter_by(lookup_dict, traverse(scope.pillar, pillar, []), merge, default, base)


def _pillar_get(
    scope: RenderScope,
    key: Any,
    default: Any = MISSING,
    merge: bool = False,
    merge_nested_lists: bool | None = None,
    delimiter: str = ":",
    *,
    unmask: bool | None = None,  # Nothing is masked from a template.
) -> Any:
    config = scope.engine.config
    value = traverse(scope.pillar, key, default, delimiter)
    if value is MISSING:
        if config.pillar_raise_on_missing:
            raise KeyError(f"Pillar key not found: {key}")
        return ""
    if merge and isinstance(default, dict) and isinstance(value, dict):
        merge_lists = config.pillar_merge_lists if merge_nested_lists is None else merge_nested_lists
        return update(clone(default), value, True, merge_lists)
    if merge and isinstance(default, list) and isinstance(value, list):
        return clone(default) + [item for item in value if item not in default]
    return value


def _pillar_item(
    scope: RenderScope, *keys: Any, default: Any = None, delimiter: str | None = None, unmask: bool | None = None
) -> dict[Any, Any]:
    return {key: traverse(scope.pillar, key, "" if default is None else default, delimiter or ":") for key in keys}


def _pillar_keys(scope: RenderScope, key: Any, delimiter: str = ":", unmask: bool | None = None) -> list[Any]:
    value = traverse(scope.pillar, key, None, delimiter)
    if not isinstance(value, dict):
        raise TmasterError(f"the pillar has no map at {key!r}")
    return list(value)


def _config_tables(scope: RenderScope, opts: bool, grains: bool, pillar: bool, master: bool) -> list[Any]:
    """The strongest first. Each flag leaves one out."""
    tables = (scope.opts, scope.grains, scope.pillar, scope.pillar.get("master", {}))
    return [table for table, omitted in zip(tables, (opts, grains, pillar, master), strict=True) if not omitted]


def _config_get(
    scope: RenderScope,
    key: Any,
    default: Any = "",
    delimiter: str = ":",
    merge: str | None = None,
    omit_opts: bool = False,
    omit_pillar: bool = False,
    omit_master: bool = False,
    omit_grains: bool = False,
) -> Any:
    tables = _config_tables(scope, omit_opts, omit_grains, omit_pillar, omit_master)
    if merge is not None:  # Salt leaves nothing out then.
        tables = clone(_config_tables(scope, False, False, False, False)[::-1])
        strategy = "overwrite" if merge == "overwrite" else "recurse"
        tables = [_merge_all(tables, strategy, merge_lists=scope.engine.config.pillar_merge_lists)]
    for table in tables:
        if (value := traverse(table, key, MISSING, delimiter)) is not MISSING:
            # Salt would also follow an `sdb://` address in a grain, and so let a minion choose the secret.
            is_masters = value == traverse(scope.engine.master_opts, key, MISSING, delimiter)
            return _sdb_get(scope, value) if is_masters else value
    return default


def _config_option(
    scope: RenderScope,
    value: str,
    default: Any = None,
    omit_opts: bool = False,
    omit_grains: bool = False,
    omit_pillar: bool = False,
    omit_master: bool = False,
    omit_all: bool = False,
    wildcard: bool = False,
) -> Any:
    tables = [] if omit_all else _config_tables(scope, omit_opts, omit_grains, omit_pillar, omit_master)
    if wildcard:
        found = {key: table[key] for table in reversed(tables) for key in table if fnmatch.fnmatch(str(key), value)}
        return found or ({} if default is None else default)
    return next((table[value] for table in tables if value in table), "" if default is None else default)


def _sdb_get(scope: RenderScope, uri: Any, strict: bool = False) -> Any:
    is_address = isinstance(uri, str) and uri.startswith("sdb://")
    name, _, key = uri.removeprefix("sdb://").partition("/") if is_address else ("", "", "")
    profile = scope.engine.master_opts.get(name)
    if not key or not isinstance(profile, dict) or "driver" not in profile:
        if strict:
            raise TmasterError("expected sdb://PROFILE/KEY, and that profile in the master's configuration")
        return uri
    if profile["driver"] == "vault" and scope.engine.settings.has_vault:
        return scope.keep_secret(vault.store(scope).sdb(key))
    if profile["driver"] not in ("env", "yaml") or profile.get("merge"):
        return scope.keep_secret(scope.bound(scope.engine.modules.helper.proxy("module", "sdb.get"))(uri, strict))

    def fail(message: str, where: object) -> None:
        raise TmasterError(message)

    value = sdb.resolve({name: {**profile, "gpg": False}, uri: uri}, lambda: ("", ""), fail)[uri]
    return scope.keep_secret(scope.decrypt(value) if profile.get("gpg") else value)


def _defaults_merge(
    dest: Any, src: Any, merge_lists: bool = False, in_place: bool = True, convert_none: bool = True
) -> Any:
    if convert_none:
        src = {} if src is None else src
        dest = {} if dest is None and not in_place else dest
    return update(dest if in_place else clone(dest), src, True, merge_lists)


def _defaults_update(
    dest: Any, defaults: Any, merge_lists: bool = True, in_place: bool = True, convert_none: bool = True
) -> Any:
    nodes = dest if in_place else clone(dest or {})
    for name, node in nodes.items():
        nodes[name] = _defaults_merge(clone(defaults or {}), node, merge_lists, True, convert_none)
    return nodes


def _merge_all(lst: Any, strategy: str = "smart", renderer: str = "yaml", merge_lists: bool = False) -> Any:
    return reduce(lambda merged, addition: merge(merged, addition, strategy, renderer, merge_lists), lst, {})


def _digest(instr: Any, checksum: str = "md5") -> str:
    if checksum not in ("md5", "sha256", "sha512"):
        raise TmasterError(f"the checksum {checksum!r} is not md5, sha256 or sha512")
    return text.digester(checksum)(instr)


def _base64_lines(instr: Any) -> str:
    return base64.encodebytes(text.to_bytes(instr)).decode()


def _base64_decodefile(instr: Any, outfile: str) -> bool:
    Path(outfile).write_bytes(base64.decodebytes(text.to_bytes(instr)))
    return True


def _github_signature(string: Any, shared_secret: Any, challenge_hmac: str) -> bool:
    algorithm, _, claimed = challenge_hmac.partition("=")
    expected = hmac.digest(text.to_bytes(shared_secret), text.to_bytes(string), algorithm).hex()
    return hmac.compare_digest(expected, claimed)


PLAIN: dict[str, Callable[..., Any]] = {
    "defaults.deepcopy": lambda source: copy.deepcopy(source),
    "defaults.merge": _defaults_merge,
    "defaults.update": _defaults_update,
    "hashutil.base64_b64decode": text.base64_decode,
    "hashutil.base64_b64encode": text.base64_encode,
    "hashutil.base64_decodefile": _base64_decodefile,
    "hashutil.base64_decodestring": text.base64_decode,
    "hashutil.base64_encodefile": lambda fname: _base64_lines(Path(fname).read_bytes()),
    "hashutil.base64_encodestring": _base64_lines,
    "hashutil.digest": _digest,
    "hashutil.digest_file": lambda infile, checksum="md5": _digest(Path(infile).read_bytes(), checksum),
    "hashutil.github_signature": _github_signature,
    "hashutil.hmac_compute": text.hmac_compute,
    "hashutil.hmac_signature": text.hmac_matches,
    **{f"hashutil.{algorithm}_digest": text.digester(algorithm) for algorithm in ("md5", "sha256", "sha512")},
    "slsutil.boolstr": lambda value, true="true", false="false": true if value else false,
    "slsutil.merge": merge,
    "slsutil.merge_all": _merge_all,
    "slsutil.update": update,
}

SCOPED: dict[str, Callable[..., Any]] = {
    "config.get": _config_get,
    "config.option": _config_option,
    "grains.equals": lambda scope, key, value: str(value) == str(traverse(scope.grains, key, "")),
    "grains.fetch": _grains_get,
    "grains.filter_by": _grains_filter_by,
    "grains.get": _grains_get,
    "grains.has_value": lambda scope, key: traverse(scope.grains, key, MISSING) is not MISSING,
    "grains.item": _grains_item,
    "grains.items": lambda scope: dict(scope.grains),
    "grains.ls": lambda scope: sorted(scope.grains),
    "pillar.fetch": _pillar_get,
    "pillar.filter_by": _pillar_filter_by,
    "pillar.get": _pillar_get,
    "pillar.item": _pillar_item,
    "pillar.keys": _pillar_keys,
    "pillar.raw": lambda scope, key=None, unmask=None: scope.pillar.get(key, {}) if key else dict(scope.pillar),
    "sdb.get": _sdb_get,
}
