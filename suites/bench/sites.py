"""The cost of a pillar at a site that reads Vault, and at one whose own modules import `salt`."""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suites.harness import equal, write_tree
from suites.harness.process import Process
from suites.harness.stock import stock_program
from suites.harness.vault import WITH_EXTENSION, Vault

from . import site
from .compare import BEST_STOCK, machine, middle
from .fleet import Fleet, Minion, light_transport
from .master import TMASTER, Master
from .operations import FEW, Operation, describe, measure, stocked_master
from .pacing import each

_INVENTORY = """
    import salt.utils.dictupdate

    def ext_pillar(minion_id, pillar):
        return salt.utils.dictupdate.merge({"inventory": {"rack": __grains__["datacenter"]}}, {"owner": minion_id})
"""
_NAMING = """
    import salt.utils.stringutils

    def label():
        return salt.utils.stringutils.to_str(__grains__["role"]).upper()
"""


@dataclass(frozen=True)
class _Kind:
    line: str  # Of the stock master, and of tmaster's helper.
    target: float
    options: dict[str, Any]
    template: str
    modules: dict[str, str]
    extra_pillar: Callable[[dict[str, Any]], dict[str, Any]]  # From a minion's grains.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=100)
    parser.add_argument("--sites", nargs="+", choices=("vault", "helper"), default=("vault", "helper"))
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    print(machine())
    results: dict[str, Any] = {}
    for name in options.sites:
        with contextlib.ExitStack() as stack:
            kind = _vault_site(stack, options.minions) if name == "vault" else _helper_site()
            ours, stock = [await _measure(master, kind, options) for master in (TMASTER, kind.line)]
        ratio = stock["cpu_ms"] / ours["cpu_ms"]
        is_met = ratio >= kind.target and ours["pss_mb"] <= stock["pss_mb"]
        print(f"{name}: {ratio:.1f} times less CPU; {ours['pss_mb']:.0f} MB against {stock['pss_mb']:.0f} MB")
        results[name] = {"tmaster": ours, "stock": stock, "ratio": ratio, "met": is_met}
    return {**results, "passed": all(each["met"] for each in results.values())}


def _vault_site(stack: contextlib.ExitStack, size: int) -> _Kind:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    vault = Vault(lambda argv: Process(argv, folder / "vault", dict(os.environ), folder))
    stack.callback(vault.process.kill)
    vault.allow("saltstack/minions", "secret/*")
    vault.put("shared", word="for-all")
    for id in (f"minion-{number:05}" for number in range(size)):
        vault.put(f"minions/{id}", own=f"for-{id}")
    options = {"vault": vault.option(), "ext_pillar": [{"vault": {"path": "secret/minions/{minion}"}}]}
    template = "shared: {{ salt['vault.read_secret']('secret/shared', 'word') }}"
    return _Kind(
        WITH_EXTENSION, 30, options, template, {}, lambda own: {"shared": "for-all", "own": f"for-{own['id']}"}
    )


def _helper_site() -> _Kind:
    def extra(grains: dict[str, Any]) -> dict[str, Any]:
        return {"label": grains["role"].upper(), "inventory": {"rack": grains["datacenter"]}, "owner": grains["id"]}

    modules = {"pillar/inventory.py": _INVENTORY, "modules/naming.py": _NAMING}
    options = {"ext_pillar": [{"inventory": []}]}
    return _Kind(BEST_STOCK, 10, options, "label: {{ salt['naming.label']() }}", modules, extra)


def _master(name: str, kind: _Kind) -> Master:
    helper = {"tmaster": {"salt_helper": {"python": str(stock_program(kind.line, "python"))}}}
    master = stocked_master(name, "zeromq", **kind.options, **(helper if name == TMASTER else {}))
    top = (master.pillars / "top.sls").read_text() + "    - extra\n"
    write_tree(master.pillars, {"top.sls": top, "extra.sls": kind.template})
    write_tree(master.cachedir / "extmods", kind.modules)
    return master


async def _measure(name: str, kind: _Kind, options: argparse.Namespace) -> dict[str, Any]:
    """Both masters do the same: one round that is not counted, and then the counted ones."""

    async def check(minion: Minion) -> None:
        expected = site.pillar_of(minion.grains) | kind.extra_pillar(minion.grains)
        equal(await minion.refresh_pillar(), expected, f"the pillar of {minion.id}")

    operation = Operation("pillar", "", kind.target, lambda fleet: each(fleet, check, FEW))
    async with Fleet(_master(name, kind), options.minions, light_transport("zeromq")).running() as fleet:
        await fleet.join()
        first, *rounds = [await measure(fleet, operation) for _ in range(1 + options.rounds)]
        figures = middle(rounds) | {"first_ms": first["cpu_ms"], "pss_mb": fleet.master.footprint().pss_mb}
    print(f"{name:<11}{describe('pillar', figures)}; {first['cpu_ms']:.1f} ms in the first round")
    return dict(figures)
