"""`pillar.diff`: what another folder or git branch would do to each minion's pillar."""

import os
from collections.abc import Callable
from typing import Any

from tmaster.access.functions import BadArguments, Functions
from tmaster.config.model import Config
from tmaster.content.git.pillar import GitPillar
from tmaster.content.pillar.service import PillarService
from tmaster.content.pillar.survey import PillarChanges, survey
from tmaster.fleet.minions.resolver import TargetResolver
from tmaster.runtime.threads import Threads
from tmaster.sansio.targeting import Target
from tmaster.storage.files.disk import expand_roots

from . import arguments


class PillarDiffRunner:
    def __init__(
        self,
        config: Callable[[], Config],
        service: PillarService,
        git: GitPillar,
        resolver: TargetResolver,
        threads: Threads,
    ) -> None:
        self._config = config
        self._service = service
        self._git = git
        self._resolver = resolver
        self._threads = threads

    def register(self, functions: Functions) -> None:
        functions.add_runner("pillar.diff", self.diff, secret=True)

    async def diff(
        self,
        tgt: Any = "*",
        tgt_type: Any = "glob",
        delimiter: Any = ":",
        root: Any = None,
        instead_of: Any = None,
        ref: Any = None,
        saltenv: Any = None,
        pillarenv: Any = None,
    ) -> dict[str, Any]:
        saltenv, pillarenv = arguments.maybe_text("saltenv", saltenv), arguments.maybe_text("pillarenv", pillarenv)
        root, instead_of = arguments.maybe_text("root", root), arguments.maybe_text("instead_of", instead_of)
        ref, config = arguments.maybe_text("ref", ref), self._config().pillar
        if not (root or ref) or (instead_of and not root):
            raise BadArguments("Give a folder as root, or a branch of git pillar as ref.")
        env = pillarenv or config.pillarenv or saltenv or "base"
        proposal: dict[str, Any] = {}
        if root:
            proposal["moved"] = await self._threads.run(self._moved, root, instead_of, env)
        if ref:
            await self._git.fetch_proposed(env, ref)
            proposal["git_refs"] = {env: ref}
        minions = (await self._resolver.resolve(Target(tgt, tgt_type, delimiter))).minions
        changes, environments = PillarChanges(), {"saltenv": saltenv, "pillarenv": pillarenv}
        await survey(self._service, "pillar.diff", sorted(minions), environments, changes.add, proposal=proposal)
        return changes.report()

    def _moved(self, root: str, instead_of: str | None, env: str) -> list[str]:
        """The folder that `root` stands in for, and `root`."""
        if not os.path.isabs(root) or not os.access(os.path.join(root, "."), os.R_OK | os.X_OK):
            raise BadArguments(f"{root} is not a folder that the master can read.")
        configured = self._config().pillar.pillar_roots
        patterns = configured.get(env) or [one.replace("__env__", env) for one in configured.get("__env__", ())]
        own = [os.path.abspath(one) for one in expand_roots(patterns)]
        if instead_of is None and len(own) != 1:
            found = f"has the roots {', '.join(own)}" if own else "has no pillar_roots"
            raise BadArguments(f"The environment {env!r} {found}. Say with instead_of which folder {root} replaces.")
        old = os.path.abspath(instead_of or own[0])
        every = [*own, *(os.path.abspath(one) for group in configured.values() for one in expand_roots(group))]
        if not any(os.path.commonpath([old, one]) == old for one in every):
            raise BadArguments(f"{old} is none of pillar_roots, and holds none of them.")
        return [old, os.path.abspath(root)]
