"""Salt's loaders, new for each call and yet cheap.

A loader holds one minion's grains and pillar, and its modules hold whatever they like. So each call gets new ones, in
which the modules that it uses run anew: nothing passes from one minion to the next. What is kept is the work that is
the same for all: the scan of the installed extensions, the listing of each folder, and compiled code.

That takes some of Salt's private parts, and without it a call costs over five times as much. The interop group
`switching` checks the isolation.
"""

import copy
import functools
import importlib
import importlib.machinery
import os
import pickle
import sys
import time
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from .installed import salt

LONG_LIVED = ("returner", "auth")  # These keep connections, so they stay until a module is edited.
SETTLING_NANOSECONDS = 50_000_000  # File times are coarse: what changed this recently may change again unseen.
MAX_KEPT = 2000


class Loaders:
    def __init__(self, opts: dict[str, Any], folders: tuple[str, ...]) -> None:
        self._opts = opts
        self._folders = folders
        self._minion_opts = self._own_grains = b""  # Pickled, which gives each call a copy quickly.
        self._kept: dict[str, Any] = {}
        self._stamps: list[Any] = []

    def get(self, order: Mapping[str, Any], context: dict[str, Any]) -> Any:
        self._notice_edits()
        kind = order["kind"]
        functions = self._kept[kind] if kind in self._kept else self.make(order, context)
        if kind in LONG_LIVED:
            self._kept[kind] = functions
        return functions

    def make(self, order: Mapping[str, Any], context: dict[str, Any]) -> Any:
        opts, lazy = self.opts_for(order), salt("loader.lazy")
        forget_loaded_modules()
        # Salt would copy its 600 options in depth for each loader, and these are this call's own already.
        lazy.copy = SimpleNamespace(copy=copy.copy, deepcopy=copy.copy)
        try:
            return self._build(order["kind"], opts, context)
        finally:
            lazy.copy = copy

    def _build(self, kind: str, opts: dict[str, Any], context: dict[str, Any]) -> Any:
        loader = salt("loader")
        if kind in ("runner", "wheel"):
            opts = {**copy.deepcopy(self._opts), "grains": opts["grains"]}
            if kind == "wheel":
                return loader.wheels(opts, context=context)
            return loader.runner(opts, utils=loader.utils(opts), context=context)
        utils = loader.utils(opts)
        # An external pillar has the master's id, but the functions that it calls have the minion's.
        modules = loader.minion_mods({**opts, "id": opts.get("minion_id") or opts["id"]}, utils=utils, context=context)
        loaders = {
            "module": lambda: modules,
            "utils": lambda: utils,
            "pillar": lambda: loader.pillars(opts, modules, context=context),
            "top": lambda: loader.tops(opts),
            "renderer": lambda: loader.render(opts, modules),
            "returner": lambda: loader.returners(opts, modules, context=context),
            "auth": lambda: loader.auth(opts),
            "engine": lambda: loader.engines(opts, modules, loader.runner(dict(self._opts), utils=utils), utils),
        }
        return loaders[kind]()

    def opts_for(self, order: Mapping[str, Any]) -> dict[str, Any]:
        """The options of execution modules on the master, with a minion's grains or else the master's own."""
        if not self._minion_opts:
            defaults = salt("config").minion_config(self._opts["conf_file"], role="master")
            own = {"file_client": "local", "grains": {}, "pillar": {}}
            self._minion_opts = pickle.dumps({**defaults, **self._opts, **own}, pickle.HIGHEST_PROTOCOL)
        opts: dict[str, Any] = pickle.loads(self._minion_opts)
        if "minion_opts" in order:
            return {**opts, **order["minion_opts"], "grains": order["grains"], "pillar": order["pillar"]}
        if not self._own_grains:
            self._own_grains = pickle.dumps(dict(salt("loader").grains(dict(opts))), pickle.HIGHEST_PROTOCOL)
        return {**opts, "grains": pickle.loads(self._own_grains)}

    def _notice_edits(self) -> None:
        """Custom modules import their neighbours and their utils in the ordinary way."""
        paths = [
            os.path.join(parent, name)
            for folder in filter(os.path.isdir, self._folders)
            for parent, _, names in os.walk(folder)
            for name in names
            if name.endswith(".py")
        ]
        stamps = [(path, _stamp(path)) for path in paths]
        if stamps != self._stamps:
            self._stamps, self._kept = stamps, {}
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(self._folders):
                    del sys.modules[name]
            importlib.invalidate_caches()


def forget_loaded_modules() -> None:
    """Salt would run a module again in its old namespace, where the last call's globals still stand."""
    for name in [name for name in sys.modules if name.startswith("salt.loaded.") and name.count(".") > 3]:
        del sys.modules[name]


def _stamp(path: str) -> object:
    """Equal only while the file or folder is surely the same."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    is_settled = abs(time.time_ns() - status.st_ctime_ns) > SETTLING_NANOSECONDS
    return (status.st_ino, status.st_ctime_ns, status.st_size) if is_settled else object()


def stay_warm() -> None:
    lazy, kept = salt("loader.lazy"), {}  # type: ignore[var-annotated]
    list_folders = lazy.LazyLoader._refresh_file_mapping

    def remembered(key: object, stamp: object, make: Any) -> Any:
        if key not in kept or kept[key][0] != stamp:
            if len(kept) >= MAX_KEPT:
                kept.clear()
            kept[key] = (stamp, make())
        return kept[key][1]

    def refresh_file_mapping(loader: Any) -> None:
        def listed() -> Any:
            list_folders(loader)
            return dict(loader.file_mapping), dict(loader.suffix_map), list(loader.suffix_order)

        key = (tuple(loader.module_dirs), frozenset(loader.disabled), tuple(loader.static_modules))
        found = remembered(key, list(map(_stamp, loader.module_dirs)), listed)
        loader.file_mapping, loader.suffix_map, loader.suffix_order = (part.copy() for part in found)

    class CompiledOnce(importlib.machinery.SourceFileLoader):
        def get_code(self, fullname: Any) -> Any:
            return remembered(self.path, _stamp(self.path), functools.partial(super().get_code, fullname))

    entry_points = salt("utils.entrypoints")
    scan = entry_points.iter_entry_points
    entry_points.iter_entry_points = functools.lru_cache(maxsize=32)(lambda *args, **more: list(scan(*args, **more)))
    lazy.LazyLoader._refresh_file_mapping = refresh_file_mapping
    lazy.MODULE_KIND_MAP[lazy.MODULE_KIND_SOURCE] = CompiledOnce
