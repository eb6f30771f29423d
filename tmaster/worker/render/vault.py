"""Vault in templates and as an external pillar. The master sends each request, with the minion's own rights."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tmaster.config.vault.errors import DENIED, NOT_FOUND, VaultRefusal
from tmaster.config.vault.kv import KeyValue, quoted
from tmaster.errors import TmasterError
from tmaster.sansio.placeholders import expand
from tmaster.worker.context import Abandoned

from .errors import LeftToSalt
from .merge import merge
from .scope import RenderScope

_log = logging.getLogger(__name__)

_NO_DEFAULT: Any = "__unset__"  # Salt's own marker, which sites pass on.


def ext_pillar(
    scope: RenderScope,
    pillar: Any,
    path: Any = None,
    nesting_key: Any = None,
    merge_strategy: Any = None,
    merge_lists: Any = None,
    conf: Any = None,
) -> dict[Any, Any]:
    """As in Salt, a secret that is absent or denied is left out: sites list more paths than each minion may read."""
    if scope.subject.without_vault:
        return {}
    words, config = str(conf or path or "").split(), scope.engine.config
    if len(words) != 1:
        words = [word for word in words if word.startswith("path=")]
    if not words:
        raise TmasterError("it needs a path")
    strategy = merge_strategy or config.pillar_source_merging_strategy
    merge_lists = config.pillar_merge_lists if merge_lists is None else merge_lists
    found: dict[Any, Any] = {}
    for place in expand(words[0].removeprefix("path="), {"minion": scope.subject.id, "pillar": pillar}):
        try:
            found = merge(found, scope.keep_secret(store(scope).read(place)), strategy, merge_lists=merge_lists)
        except VaultRefusal as refusal:
            if refusal.status not in (DENIED, NOT_FOUND):
                raise
            level = logging.WARNING if refusal.status == DENIED else logging.INFO
            _log.log(level, "the pillar of %r goes without %r: %s", scope.subject.id, place, refusal)
    return {nesting_key: found} if nesting_key else found


def store(scope: RenderScope) -> KeyValue:
    if not scope.engine.settings.has_vault:
        raise LeftToSalt("the option vault names no server and login")
    return KeyValue(partial(_request, scope), scope.engine.vault_mounts)


def _request(scope: RenderScope, method: str, path: str, payload: Mapping[str, Any] | None) -> dict[str, Any]:
    if scope.subject.without_vault:
        raise VaultRefusal(DENIED, "the minion's policies are made from this pillar, so it cannot read Vault yet")
    asked = {"minion": scope.subject.id, "method": method, "path": path, "payload": payload}
    outcome, *details = scope.engine.ask("vault", asked)
    if outcome == "refused":
        raise VaultRefusal(*details)
    if outcome == "failed":
        raise Abandoned(details[0])
    return dict(details[0])


def _read_secret(
    scope: RenderScope,
    path: Any,
    key: Any = None,
    metadata: bool = False,
    default: Any = _NO_DEFAULT,
    version: Any = None,
) -> Any:
    try:
        secret = store(scope).read(path, metadata=metadata and key is None, version=version)
        return scope.keep_secret(secret if key is None else secret[key])
    except (VaultRefusal, KeyError) as error:
        return _default(default, "read secret", f"KeyError: {error}" if isinstance(error, KeyError) else error)


def _list_secrets(scope: RenderScope, path: Any, default: Any = _NO_DEFAULT, keys_only: Any = None) -> Any:
    try:
        keys = store(scope).keys(path)
    except VaultRefusal as refusal:
        return _default(default, "list secrets", refusal)
    return keys if keys_only else {"keys": keys}


def _default(default: Any, action: str, cause: object) -> Any:
    if default == _NO_DEFAULT:
        raise TmasterError(f"Failed to {action}! {cause}")
    return default


def _or_false(scope: RenderScope, action: Callable[..., Any], path: Any, *data: Any) -> Any:
    try:
        return action(store(scope), path, *data)
    except VaultRefusal as refusal:
        _log.error("a template of %r could not %s %r in Vault: %s", scope.subject.id, action.__name__, path, refusal)
        return False


def _query(scope: RenderScope, method: Any, endpoint: Any, payload: Any = None) -> Any:
    store(scope)
    path, mark, query = str(endpoint).partition("?")
    return scope.keep_secret(_request(scope, str(method).upper(), quoted(path) + mark + query, payload)) or True


def _given(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if not name.startswith("__")}


SCOPED: Mapping[str, Callable[..., Any]] = {
    "vault.read_secret": _read_secret,
    "vault.read_secret_meta": lambda scope, path: _or_false(scope, KeyValue.metadata, path),
    "vault.list_secrets": _list_secrets,
    "vault.write_secret": lambda scope, /, path, **kwargs: _or_false(scope, KeyValue.write, path, _given(kwargs)),
    "vault.write_raw": lambda scope, path, raw: _or_false(scope, KeyValue.write, path, raw),
    "vault.patch_secret": lambda scope, /, path, **kwargs: _or_false(scope, KeyValue.patch, path, _given(kwargs)),
    "vault.patch_raw": lambda scope, path, raw: _or_false(scope, KeyValue.patch, path, raw),
    "vault.query": _query,
}
