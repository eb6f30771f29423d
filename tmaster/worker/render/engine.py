"""What a worker keeps from one render to the next: the settings, and caches that are keyed by content."""

import fnmatch
import logging
import re
from typing import Any

from tmaster.runtime.cache import SizedCache
from tmaster.sansio.targeting import Target
from tmaster.worker.context import Context
from tmaster.worker.custom.modules import CustomModules

from .fast_yaml import YamlCache
from .gpg import Gpg
from .merge import Merger, clone
from .settings import RenderSettings
from .sources import SourceReader, Tree
from .templates import Options, Templates

TARGET_CACHE_BYTES = 8 << 20
GIT_TREES_KEPT = 64
WARNINGS_KEPT = 1000

_NO_FILTER = "tmaster has no such filter"

_log = logging.getLogger(__name__)


class RenderEngine:
    def __init__(self, context: Context) -> None:
        self.settings = settings = RenderSettings.from_wire(context.settings["render"])
        self.config = config = settings.pillar
        self.embedded_pillars: list[str] = context.settings.get("embedded_pillars", [])
        self.master_id: str = context.settings["opts"].get("id", "")
        self.ask = context.ask
        self.modules = context.kept(CustomModules)
        self.disk = SourceReader(config.pillar_bytes, self._is_ignored)
        self.yaml = YamlCache()
        self.templates = Templates(self.yaml, lambda name: self.modules.helper.proxy("filter", name, _NO_FILTER))
        self.gpg = Gpg(settings.gpg_keydir, context.ask)
        self.merger = Merger(config.pillar_source_merging_strategy, config.renderer, config.pillar_merge_lists)
        self.jinja_options = self._jinja_options(dict(config.jinja_env))
        self.jinja_sls_options = self._jinja_options(dict(config.jinja_sls_env))
        self.git_trees: SizedCache[tuple[str, ...], Tree] = SizedCache(GIT_TREES_KEPT << 20)
        self.vault_mounts: dict[str, bool] = {}
        self.master_opts: dict[str, Any] = context.settings["opts"]
        self._mutable_opts = {name: value for name, value in self.master_opts.items() if isinstance(value, dict | list)}
        self._targets: SizedCache[tuple[Any, ...], Target] = SizedCache(TARGET_CACHE_BYTES)
        self._warned: set[str] = set()

    def fresh_opts(self) -> dict[str, Any]:
        """A copy, since templates and custom modules may change theirs."""
        return self.master_opts | clone(self._mutable_opts)

    def target(self, expression: Any, kind: Any, delimiter: Any = ":") -> Target:
        """Raises BadTarget. A Target holds its own parse, which is why they are kept."""
        if not isinstance(expression, str) or not isinstance(kind, str):
            return Target(expression, kind, delimiter)
        target = self._targets.get((expression, kind, delimiter))
        if target is None:
            target = Target(expression, kind, delimiter)
            self._targets.put((expression, kind, delimiter), target, 1000 + 20 * len(expression))
        return target

    def warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < WARNINGS_KEPT:
            self._warned.add(message)
            _log.warning("%s", message)

    def _jinja_options(self, options: dict[str, Any]) -> Options:
        forced = {"trim_blocks": self.config.jinja_trim_blocks, "lstrip_blocks": self.config.jinja_lstrip_blocks}
        return tuple((options | {name: True for name, is_set in forced.items() if is_set}).items())

    def _is_ignored(self, folder: str) -> bool:
        by_glob = any(fnmatch.fnmatch(folder, glob) for glob in self.settings.ignored_globs)
        return by_glob or any(re.search(pattern, folder) for pattern in self.settings.ignored_patterns)
