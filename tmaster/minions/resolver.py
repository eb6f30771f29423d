"""From a target to the ids that are expected to answer."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from tmaster.config.minions import MinionsConfig
from tmaster.keys.directory import KeyDirectory
from tmaster.runtime.threads import Threads
from tmaster.targeting import Target
from tmaster.targeting.limits import MAX_CPU_SECONDS, Budget
from tmaster.targeting.patterns import has_wildcard
from tmaster.targeting.terms import (
    AddressMatch,
    DataTerm,
    GlobTerm,
    ListTerm,
    Node,
    ResourceTerm,
    Source,
    Term,
    select,
    terms_of,
)

from .data import MinionData
from .fields import Cells
from .resources import Resource, Resources
from .values import Row, rows_matching, values_matching

# A minion runs these once, and puts its resources' results into its own return.
_MERGING_FUNCTIONS = frozenset({"state.apply", "state.highstate", "state.sls", "state.sls_id", "state.single"})
_SHORT_GLOB = 100


@dataclass(frozen=True, slots=True)
class Resolved:
    minions: list[str]  # Sorted. Resources follow the minions.
    missing: list[str]  # Names in a list that are neither.


@dataclass(frozen=True, slots=True)
class _Evidence:
    """What one resolution looks at. A thread may read it."""

    grains: Mapping[str, Row]
    pillar_matches: Mapping[Term, Set[str]]
    resources: Mapping[str, Resource]

    def minions(self, tree: Node, ids: Set[str], budget: Budget) -> Set[str]:
        def pick(term: Term, ids: Set[str]) -> Set[str]:
            budget.check()
            if isinstance(term, ResourceTerm):
                return set()
            if not isinstance(term, DataTerm):
                return term.among(ids, budget)
            if term.source is Source.PILLAR:
                return self.pillar_matches[term] & ids
            return rows_matching(self.grains, ids, term.match, budget)

        return select(tree, ids, pick)

    def resources_by_terms(self, tree: Node, budget: Budget) -> Set[str]:
        """As their hosts decide it: a resource has a type, an id and grains, but no glob matches it."""
        resources = self.resources
        grains = {name: resource.grains for name, resource in resources.items()}

        def pick(term: Term, ids: Set[str]) -> Set[str]:
            budget.check()
            if isinstance(term, ResourceTerm):
                return {name for name in ids if term.type in resources[name].types and term.id in (None, name)}
            if isinstance(term, DataTerm):
                applies = term.source is Source.GRAINS and not isinstance(term.match, AddressMatch)
                return rows_matching(grains, ids, term.match, budget) if applies else set()
            return set() if isinstance(term, GlobTerm) else term.among(ids, budget)

        return select(tree, resources.keys(), pick)


class TargetResolver:
    """Each method raises BadTarget for a target that is malformed or too costly."""

    def __init__(
        self, config: MinionsConfig, keys: KeyDirectory, data: MinionData, resources: Resources, threads: Threads
    ) -> None:
        self._config = config
        self._keys = keys
        self._data = data
        self._resources = resources
        self._threads = threads

    def reconfigure(self, config: MinionsConfig) -> None:
        self._config = config

    def expand(self, target: Target) -> Target:
        """What to publish: minions do not know the master's node groups."""
        return target.without_nodegroups(self._config.nodegroups)

    def exact(self, target: Target) -> Target:
        """For a target that a minion chose: pillar is compared exactly, so that it cannot be guessed piece by piece."""
        return target.with_exact_pillar(self._config.nodegroups)

    async def resolve(self, target: Target, *, fun: object = None, certain: bool = False) -> Resolved:
        """Without `minion_data_cache`, a target that needs data gives every minion, or none if it must be `certain`."""
        tree = target.parse(self._config.nodegroups)
        if self._is_blind(tree):
            return Resolved([] if certain else sorted(self._keys.accepted()), [])
        evidence = await self._gather(tree, None)
        merges = isinstance(fun, str) and fun in _MERGING_FUNCTIONS
        accepted = self._keys.accepted()
        if _is_quick(tree):
            return _resolve(target, tree, accepted, evidence, merges)
        return await self._threads.run(_resolve, target, tree, set(accepted), evidence, merges)

    async def includes(self, target: Target, minion: str) -> bool:
        """Whether that accepted minion is known to match. It costs the same in a fleet of any size."""
        tree = target.parse(self._config.nodegroups)
        if self._is_blind(tree) or not self._keys.fingerprint(minion):
            return False
        evidence = await self._gather(tree, minion)

        def test() -> bool:
            return bool(evidence.minions(tree, {minion}, Budget()))

        return test() if _is_quick(tree) else await self._threads.run(test)

    def _is_blind(self, tree: Node) -> bool:
        return not self._config.minion_data_cache and any(isinstance(term, DataTerm) for term in terms_of(tree))

    async def _gather(self, tree: Node, minion: str | None) -> _Evidence:
        terms = [term for term in terms_of(tree) if isinstance(term, DataTerm)]
        grains = await self._data.grain_rows(minion) if terms else {}
        pillar_matches: dict[Term, Set[str]] = {}
        seconds = MAX_CPU_SECONDS
        for term in terms:
            if term.source is Source.PILLAR:
                pillar_matches[term] = found = set()
                minions = self._data.readable([minion] if minion else self._keys.accepted())
                async for cells in self._data.pillar_fields.scan(term.match.field, minions):
                    some, seconds = await self._threads.run(_match_cells, term, cells, seconds)
                    found.update(some)
        resources = {} if minion else {resource.id: resource for resource in self._resources}
        return _Evidence(grains, pillar_matches, resources)


def _is_quick(tree: Node) -> bool:
    """Whether it may run on the reactor: plain lists, and globs of the everyday kind."""
    if isinstance(tree, GlobTerm):
        return len(tree.text) <= _SHORT_GLOB and tree.text.count("*") <= 2
    return isinstance(tree, ListTerm)


def _match_cells(term: DataTerm, cells: Cells, seconds: float) -> tuple[set[str], float]:
    budget = Budget(seconds)
    return values_matching(cells, list(cells.values()), term.match, budget), budget.remaining()


def _resolve(target: Target, tree: Node, accepted: Set[str], evidence: _Evidence, merges: bool) -> Resolved:
    budget = Budget()
    minions = evidence.minions(tree, accepted, budget)
    resources: Set[str] = set()
    if evidence.resources and target.kind == "glob":
        resources = _resources_by_glob(str(target.expression), minions, evidence.resources, merges)
    elif evidence.resources and target.kind != "pcre":
        resources = evidence.resources_by_terms(tree, budget)
    listed = (name for term in terms_of(tree, negated=False) if isinstance(term, ListTerm) for name in term.names)
    missing = dict.fromkeys(name for name in listed if name not in accepted and name not in evidence.resources)
    return Resolved(sorted(minions) + sorted(resources), list(missing))


def _resources_by_glob(glob: str, minions: Set[str], resources: Mapping[str, Resource], merges: bool) -> Set[str]:
    if not has_wildcard(glob):
        return resources.keys() & {glob}
    return set() if merges else {name for name, resource in resources.items() if resource.host in minions}
