"""The rendering tasks of `table.py`."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from tmaster.errors import LimitExceeded, TmasterError
from tmaster.sansio.wire.codec import pack, unpack

from .context import Context
from .custom.master_grains import MasterGrains
from .render.compiler import Compiler
from .render.engine import RenderEngine
from .render.explain import Explanation
from .render.external.commands import ext_nodes
from .render.functions import SaltFunctions
from .render.functions.rendering import served
from .render.masking import masked
from .render.merge import merge
from .render.pipeline import Rendering, render
from .render.scope import RenderScope
from .render.settings import Subject
from .render.sources import Folder, Overlay
from .render.top import read_top

_log = logging.getLogger(__name__)


def compile_pillar(context: Context, payload: dict[str, Any]) -> tuple[bytes, bool]:
    """The pillar, packed so that the master need not look inside, and whether it has errors.

    With `cached`, a packed pillar, only the minion's override is left to add.
    """
    engine = context.kept(RenderEngine)
    compiler = Compiler(RenderScope(engine, Subject(**payload["subject"]), SaltFunctions))
    pillar = compiler.override_last(unpack(payload["cached"])) if "cached" in payload else compiler.compile()
    try:
        packed = pack(pillar)
    except (TypeError, ValueError) as error:
        raise TmasterError(f"the pillar holds a value that cannot be sent: {error}") from None
    if len(packed) > engine.config.pillar_bytes:
        raise LimitExceeded(f"the pillar is larger than tmaster.limits.pillar_bytes ({engine.config.pillar_bytes})")
    return packed, "_errors" in pillar


def show_pillar(context: Context, payload: dict[str, Any]) -> dict[Any, Any]:
    """With secrets masked: the pillar, or the history of the key `explain`."""
    engine = context.kept(RenderEngine)
    scope = RenderScope(engine, Subject(**payload["subject"]), SaltFunctions)
    if not payload["explain"]:
        shown: dict[Any, Any] = masked(Compiler(scope, for_operator=True).compile(), scope.secrets)
        return shown
    explanation = Explanation(payload["explain"], engine.merger.merged_types)
    pillar = Compiler(scope, explanation.observe, for_operator=True).compile()
    return explanation.report(pillar, scope.secrets)


def show_top(context: Context, payload: dict[str, Any]) -> Any:
    """The merged top files, or their errors."""
    scope = RenderScope(context.kept(RenderEngine), Subject(**payload["subject"]), SaltFunctions)
    top = read_top(scope, Compiler(scope, for_operator=True).report, for_operator=True)
    return top.errors or {
        env: {
            entry.target: [{"match": entry.kind}] * (entry.kind != "compound") + list(entry.names)
            for entry in sorted(entries.values(), key=lambda entry: entry.order)
        }
        for env, entries in top.entries.items()
    }


def master_tops(context: Context, payload: dict[str, Any]) -> dict[Any, Any]:
    """As in Salt, a source that fails is logged and the others still count."""
    engine = context.kept(RenderEngine)
    scope = RenderScope(engine, Subject(**payload["subject"]), SaltFunctions, opts=engine.fresh_opts())
    minion_opts = {**payload["opts"], "id": scope.subject.id, "grains": scope.grains}
    tops: dict[Any, Any] = {}
    for name, arguments in engine.config.master_tops.items():
        try:
            with scope.dunders():
                function = engine.modules.top(name)
                if function is None and name == "ext_nodes":
                    found = ext_nodes(arguments, scope.subject.id)
                else:
                    found = (function or engine.modules.helper.proxy("top", f"{name}.top"))(
                        opts=minion_opts, grains=scope.grains
                    )
            tops = merge(tops, found, merge_lists=True)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:  # noqa: BLE001 (it may be the site's code)
            _log.error("master_tops %s failed for %r: %r", name, scope.subject.id, str(error))
    return {env: names for env, names in tops.items() if scope.subject.may_read(str(env))}


def render_file(context: Context, payload: dict[str, Any]) -> Any:
    """A file of the master's own, such as a reaction. It imports from beside itself, and then from the file server."""
    engine = context.kept(RenderEngine)
    grains = MasterGrains(context)
    opts = engine.fresh_opts() | {"grains": grains}
    scope = RenderScope(engine, Subject(engine.master_id, grains), SaltFunctions, opts=opts)
    path = payload["path"]
    env = path.partition("?saltenv=")[2] or "base"
    from_server = served(scope, env)
    if path.startswith("salt://"):
        source, beside = from_server(path), Overlay(())
        variables = {"tpldir": os.path.dirname(path.removeprefix("salt://").partition("?")[0]) or "."}
    else:
        source, beside, variables = engine.disk.read(path), Overlay([Folder(engine.disk, os.path.dirname(path))]), {}
    if source is None:
        raise TmasterError(f"there is no file {path!r}")
    how = Rendering(lambda name: beside.read(name) or from_server(name), env, "", variables | payload["variables"])
    return render(scope, source, how)


def salt_functions(context: Context, opts: dict[str, Any], grains: dict[Any, Any]) -> Mapping[str, Any]:
    """`__salt__` for a custom module that runs outside a pillar, such as a runner."""
    return RenderScope(context.kept(RenderEngine), Subject(opts.get("id", ""), grains), SaltFunctions, opts=opts).salt
