"""From chunks to steps: what each one needs, and the order in which Salt 3008 takes them."""

import fnmatch
import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .highdata import REQUISITES, REVERSED, BadStates, Low

MAX_STEPS = 5000
MAX_REQUISITES = 500_000
FROM_FILES = ("state.orchestrate", "state.orch", "state.sls")
ORCHESTRATING = (*FROM_FILES, "state.orchestrate_single", "state.orchestrate_high")  # The runners that start a run.

# An oddity of 3008: a step borrows no order through a requisite that stands earlier here than one it has seen.
_WEIGHTS = (
    *("onfail", "onfail_any", "onfail_all", "require", "require_any", "onchanges", "onchanges_any"),
    *("watch", "watch_any"),
)
_WITHOUT_WATCH = ("file", "http", "salt")  # They have no `mod_watch`.
_LAST = 1_000_000
# Arguments for the engine, which no state function is given.
_GLOBAL = frozenset(
    (
        *("state", "fun", "name", "names", "order", "name_order", "parallel", "retry", "failhard", "fire_event"),
        *("onlyif", "unless", "creates", "cmd_opts_exclude", "reload_modules", "reload_grains", "reload_pillar"),
        *REQUISITES,
        *REVERSED,
    )
)


@dataclass(frozen=True, slots=True)
class Step:
    low: Low
    needs: list[tuple[str, int]] = field(default_factory=list)  # Each requisite's kind, and an earlier step.

    @property
    def function(self) -> str:
        return f"{self.low['state']}.{self.low['fun']}"

    @property
    def key(self) -> str:
        return "_|-".join(str(self.low[part]) for part in ("state", "__id__", "name", "fun"))

    @property
    def is_nested(self) -> bool:
        return self.function == "salt.runner" and self.low["name"] in ORCHESTRATING

    @property
    def is_parallel(self) -> bool:
        return bool(self.low.get("parallel"))


def arguments_of(low: Low) -> dict[str, Any]:
    return {name: value for name, value in low.items() if name not in _GLOBAL and not str(name).startswith("__")}


def ordered_steps(lows: list[Low]) -> list[Step]:
    """Raises BadStates."""
    if len(lows) > MAX_STEPS:
        raise BadStates(f"An orchestration may have {MAX_STEPS} steps, and this one has {len(lows)}")
    needs = _needs(lows)
    order = _order(lows, needs)
    place = {index: number for number, index in enumerate(order)}
    return [Step(lows[index], [(kind, place[other]) for kind, other in needs[index]]) for index in order]


def _needs(lows: list[Low]) -> list[list[tuple[str, int]]]:
    named: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, low in enumerate(lows):
        names = {(kind, str(low[part])) for kind in (low["state"], "id") for part in ("name", "__id__")}
        for key in names | {("sls", sls) for sls in (low["__sls__"], *low.get("__sls_included_from__", ()))}:
            named[key].append(index)
    needs: list[dict[tuple[str, int], None]] = [{} for _ in lows]
    errors, count = [], 0
    for index, low in enumerate(lows):
        for kind, module, name in _references(low):
            found = named.get((module, name), [])
            if any(mark in name for mark in "*?["):
                found = [
                    one
                    for key, group in named.items()
                    if key[0] == module and fnmatch.fnmatch(key[1], name)
                    for one in group
                ]
            if not found:
                errors.append(
                    f"Referenced state does not exist for requisite [{kind}: ({module}: {name})] "
                    f"in state [{low['name']}] in SLS [{low['__sls__']}]"
                )
                break
            if (count := count + len(found)) > MAX_REQUISITES:
                raise BadStates(f"An orchestration may have {MAX_REQUISITES} requisites")
            for other in (one for one in found if one != index or len(found) == 1):  # A glob may match the step itself.
                needer, needed = (other, index) if kind in REVERSED else (index, other)
                own = kind.removesuffix("_in")
                own = own.replace("watch", "require") if lows[needer]["state"] in _WITHOUT_WATCH else own
                needs[needer][own, needed] = None
    if errors:
        raise BadStates(*errors)
    return [sorted(each, key=lambda need: REQUISITES.index(need[0])) for each in needs]


def _references(low: Low) -> Iterator[tuple[str, str, str]]:
    for kind in (*REQUISITES, *REVERSED):
        given = low.get(kind) or ()
        for item in [{key: value} for key, value in given.items()] if isinstance(given, dict) else given:
            module, name = next(iter(item.items())) if isinstance(item, dict) and item else ("id", item)
            if name is not None:
                yield kind, str(module).partition(".")[0], str(name)


def _order(lows: list[Low], needs: list[list[tuple[str, int]]]) -> list[int]:
    """The ready step of lowest order goes first. It borrows the order of those that need it directly."""
    cap = 1
    for low in lows:
        if isinstance(order := low.get("order"), int) and order >= cap:
            cap = order + 100
    written = [_number(low.get("order"), cap) for low in lows]
    needers: list[list[tuple[str, int]]] = [[] for _ in lows]
    for index, own in enumerate(needs):
        for kind, other in own:
            needers[other].append((kind, index))

    def rank(index: int) -> tuple[float, float, str, int]:
        low, borrowed, weight = lows[index], math.inf, 0
        own = written[index] + low.get("name_order", 0) / 10_000
        own += cap + _LAST if own < 0 else 0
        for kind, needer in needers[index]:
            if _WEIGHTS.index(kind) >= weight:
                weight, borrowed = _WEIGHTS.index(kind), min(borrowed, written[needer])
        return min(own, borrowed), own, f"{low['state']}{low['name']}{low['fun']}", index

    unmet, done = [len(own) for own in needs], []
    ready = sorted(rank(index) for index, count in enumerate(unmet) if not count)
    while ready:
        done.append(heapq.heappop(ready)[-1])
        for _, needer in needers[done[-1]]:
            unmet[needer] -= 1
            if not unmet[needer]:
                heapq.heappush(ready, rank(needer))
    if stuck := [f"{low['__sls__']}.{low['__id__']}" for low, count in zip(lows, unmet, strict=True) if count]:
        raise BadStates(f"Recursive requisites were found: {', '.join(stuck[:20])}")
    return done


def _number(order: Any, cap: int) -> float:
    return (
        order if isinstance(order, int | float) else cap + _LAST if order == "last" else 0 if order == "first" else cap
    )
