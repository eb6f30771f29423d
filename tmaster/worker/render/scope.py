"""One minion's render: its grains, its pillar so far, its roots and its `salt` functions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from tmaster.sansio.targeting import BadTarget, matches
from tmaster.storage.files.disk import expand_roots
from tmaster.worker.custom.modules import ModuleScope

from .engine import RenderEngine
from .settings import Subject
from .sources import Folder, Overlay, stays_inside

_NOWHERE = Overlay(())


class RenderScope:
    def __init__(
        self,
        engine: RenderEngine,
        subject: Subject,
        functions: Callable[["RenderScope"], Mapping[str, Callable[..., Any]]],
        *,
        roots: Mapping[str, Overlay] | None = None,
        opts: dict[str, Any] | None = None,
    ) -> None:
        self.engine = engine
        self.subject = subject
        self.grains = subject.grains
        self.pillar: dict[Any, Any] = {}
        self.secrets: set[Any] = set()  # What was decrypted or fetched from a secret store.
        self.salt = functions(self)
        self.folders: dict[str, Sequence[str]] = subject.with_moved(dict(_folders(engine.config.pillar_roots, subject)))
        self.roots = roots or {
            env: Overlay([Folder(engine.disk, folder) for folder in folders]) for env, folders in self.folders.items()
        }
        if opts is not None:
            self.opts = opts

    @cached_property
    def opts(self) -> dict[str, Any]:
        """What templates and functions see. Salt 3008 gives functions the master's id, which breaks `match.*`."""
        subject = self.subject
        roots = {env: list(folders) for env, folders in self.folders.items()}
        own = {"id": subject.id, "saltenv": subject.saltenv, "pillarenv": subject.pillarenv, "pillar_roots": roots}
        return self.engine.fresh_opts() | own | {"minion_id": subject.id, "grains": self.grains}

    @cached_property
    def external_opts(self) -> dict[str, Any]:
        """What external pillars see. In Salt these have the master's id, and the minion's as `minion_id`."""
        return self.opts | {"id": self.engine.master_id}

    def files(self, env: str) -> Overlay:
        return self.roots.get(env, _NOWHERE)

    def matches(
        self, expression: Any, kind: Any, delimiter: Any = ":", minion_id: str = "", by_pillar: bool = True
    ) -> bool:
        """A malformed target matches nothing, as on a minion."""
        try:
            target = self.engine.target(expression, kind, delimiter)
            nodegroups = self.engine.settings.nodegroups
            return matches(
                target, minion_id or self.subject.id, self.grains, self.pillar if by_pillar else {}, nodegroups
            )
        except BadTarget as error:
            self.engine.warn_once(f"the target {str(expression)[:200]!r} matches nothing: {error}")
            return False

    def decrypt(self, data: Any) -> Any:
        """A value that gpg cannot open fails its file from Salt 3007 on. A master is never older than its minions, so
        only a 3006 minion can come from a site that has been doing without.
        """
        must_succeed = self.engine.config.gpg_decrypt_must_succeed
        if must_succeed is None:
            must_succeed = not str(self.grains.get("saltversion")).startswith("3006")
        return self.engine.gpg.decrypt(data, self.secrets, must_succeed)

    def keep_secret(self, value: Any) -> Any:
        """Notes the value, so that `tmaster pillar show` masks it."""
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self.keep_secret(item)
        elif isinstance(value, str | bytes | int) and not isinstance(value, bool):
            self.secrets.add(value)
        return value

    @cached_property
    def _module_scope(self) -> ModuleScope:
        return self.engine.modules.scope(opts=self.opts, salt=self.salt, grains=self.grains, pillar=self.pillar)

    def dunders(self) -> AbstractContextManager[Any]:
        """A custom module that runs inside sees this minion."""
        return self.engine.modules.entered(self._module_scope)

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.dunders():
                return function(*args, **kwargs)

        return call


def _folders(patterns: Mapping[str, Sequence[str]], subject: Subject) -> Mapping[str, Sequence[str]]:
    """Globs are expanded first, so that the environment which a minion names is never taken for one."""
    configured = {env: expand_roots(roots) for env, roots in patterns.items()}
    if "__env__" not in configured:
        return configured
    folders = {env: roots for env, roots in configured.items() if env != "__env__"}
    asked = subject.pillarenv or subject.saltenv or "base"
    if asked not in folders and stays_inside(asked) and subject.may_read(asked):
        folders[asked] = [root.replace("__env__", asked) for root in configured["__env__"]]
    return folders
