"""External pillars. An embedder's come first, then the site's own, the native ones, and an installed Salt's."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tmaster.errors import TmasterError
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.worker.context import NeedsSalt, NoSuchFunction
from tmaster.worker.custom.helper import RaisedInSalt, is_salts, repeat_changes

from .. import vault
from ..scope import RenderScope
from . import commands, file_tree, git, stack

# Salt or a common extension has these. Skipped for want of Salt, the pillar would lack data and look whole.
_ONLY_IN_SALT = frozenset(
    [
        "azureblob",
        "cmd_yamlex",
        "cobbler",
        "confidant",
        "consul",
        "csv",
        "django_orm",
        "ec2_pillar",
        "etcd",
        "extra_minion_data_in_pillar",
        "foreman",
        "hg",
        "hiera",
        "http_json",
        "http_yaml",
        "libvirt",
        "makostack",
        "mongo",
        "mysql",
        "nacl",
        "netbox",
        "neutron",
        "pepa",
        "pillar_ldap",
        "postgres",
        "puppet",
        "reclass",
        "redis",
        "rethinkdb",
        "s3",
        "saltclass",
        "sqlcipher",
        "sqlite3",
        "svn",
        "tower",
        "varstack",
        "vault",
        "venafi",
        "virtkey",
        "vmware",
    ]
)


class NotRun(TmasterError):
    """A custom external pillar could not be run. It may be there to remove secrets, so the pillar is not served."""


class ExtPillarCall(NamedTuple):
    scope: RenderScope
    position: int  # In the `ext_pillar` list.
    name: str
    arguments: Any
    pillar: dict[Any, Any]  # So far.
    compile_within: git.CompileWithin


def _nodegroups(scope: RenderScope, pillar: Any, pillar_name: str | None = None) -> dict[str, list[str]]:
    groups = scope.engine.settings.nodegroups
    return {pillar_name or "nodegroups": [name for name in groups if scope.matches(name, "nodegroup")]}


def _gpg(scope: RenderScope, pillar: Any, *args: Any, **kwargs: Any) -> Any:
    return scope.decrypt(pillar)


_NATIVE: Mapping[str, Callable[..., Any]] = {
    "cmd_json": commands.cmd_json,
    "cmd_yaml": commands.cmd_yaml,
    "file_tree": file_tree.file_tree,
    "gpg": _gpg,
    "nodegroups": _nodegroups,
    "stack": stack.stack,
}
EXTERNAL_PILLARS = ("git", "vault", *_NATIVE)


def entries(scope: RenderScope) -> list[Mapping[str, Any]]:
    """An embedder's pillars that the configuration does not place come after the configured ones."""
    configured = scope.engine.config.ext_pillar
    unplaced: list[Mapping[str, Any]] = [
        {name: []} for name in scope.engine.embedded_pillars if not any(name in entry for entry in configured)
    ]
    return [*configured, *unplaced, *filter(None, [scope.subject.on_demand])]


def run(call: ExtPillarCall) -> Any:
    scope, name, arguments = call.scope, call.name, call.arguments
    engine, subject = scope.engine, scope.subject
    kwargs = arguments if isinstance(arguments, dict) else {}
    args = arguments if isinstance(arguments, list) else [] if arguments is kwargs else [arguments]
    if name in engine.embedded_pillars:
        args = [] if arguments is None else args
        question = {"name": name, "id": subject.id, "pillar": call.pillar, "args": args, "kwargs": kwargs}
        data, left = engine.ask("ext_pillar", {**question, "grains": scope.grains})
        repeat_changes(call.pillar, unpack(pack(call.pillar)), left)
        return data
    with engine.modules.bind(opts=scope.external_opts, salt=scope.salt, grains=scope.grains, pillar=scope.pillar):
        custom = engine.modules.ext_pillar(name)
        if custom is None and name == "git":
            return git.git_pillar(scope, call.position, call.compile_within)
        if custom is None and name == "vault" and engine.settings.has_vault:
            return vault.ext_pillar(scope, call.pillar, *args, **kwargs)
        if custom is None and name in _NATIVE:
            return _NATIVE[name](scope, call.pillar, *args, **kwargs)
        function = custom or engine.modules.helper.proxy("pillar", f"{name}.ext_pillar")
        in_salt = is_salts(function)
        # The helper drops it again for a function that does not take it.
        if subject.extra_minion_data and (in_salt or "extra_minion_data" in inspect.signature(function).parameters):
            kwargs["extra_minion_data"] = subject.extra_minion_data
        try:
            data = function(subject.id, call.pillar, *args, **kwargs)
        except TmasterError as error:
            lacks_salt = isinstance(error, NeedsSalt)
            if (in_salt and isinstance(error, NoSuchFunction)) or (
                lacks_salt and not custom and name not in _ONLY_IN_SALT
            ):
                engine.warn_once(f"there is no external pillar {name!r}; it is skipped, as Salt does")
                return None
            if custom and (lacks_salt or (in_salt and not isinstance(error, RaisedInSalt))):
                raise NotRun(f"the external pillar {name!r} could not be run: {error}") from None
            raise
    return scope.keep_secret(data) if "vault" in name else data
