"""From a target to the ids that are expected to answer."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from itertools import compress

from tmaster.config.minions import MinionsConfig
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.runtime.threads import Threads
from tmaster.sansio.targeting import Target
from tmaster.sansio.targeting.limits import MAX_CPU_SECONDS, CpuBudget
from tmaster.sansio.targeting.terms import (
    AddressMatch,
    DataTerm,
    GlobTerm,
    ListTerm,
    MinionFacts,
    NameTerm,
    Node,
    RegexTerm,
    ResourceTerm,
    Term,
    select,
    terms_of,
)

from .data import MinionData
from .fields import Cells
from .grain_index import Snapshot
from .resources import Resource, Resources
from .values import matching_values

# A minion runs these once, and puts its resources' results into its own return.
_MERGING_FUNCTIONS = frozenset({"state.apply", "state.highstate", "state.sls", "state.sls_id", "state.single"})

PillarMatches = Mapping[Term, Set[str]]


@dataclass(frozen=True, slots=True)
class Resolved:
    minions: list[str]  # Sorted. Resources follow the minions.
    missing: list[str]  # Names in a list that are neither.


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
            return Resolved([] if certain else sorted(self._known()), [])
        if isinstance(tree, NameTerm | ListTerm):
            minions = sorted(set(filter(self._known().__contains__, tree.names)))
            resources = sorted(set(filter(self._resources.find, tree.names))) if self._resources.exist() else []
        else:
            minions = await self._minions(tree, None)
            if unusable := list(self._keys.unusable()):
                minions = sorted({*minions, *await self._unusable_minions(tree, unusable)})
            resources = await self._resources_for(target, tree, minions, fun) if self._resources.exist() else []
        return Resolved(minions + resources, self._missing(tree))

    async def includes(self, target: Target, minion: str) -> bool:
        """Whether that accepted minion is known to match. It costs the same in a fleet of any size."""
        tree = target.parse(self._config.nodegroups)
        if self._is_blind(tree) or minion not in self._keys.accepted():
            return False
        return (
            minion in tree.names if isinstance(tree, NameTerm | ListTerm) else bool(await self._minions(tree, minion))
        )

    def _known(self) -> Set[str]:
        accepted, unusable = self._keys.accepted(), self._keys.unusable()
        return accepted | unusable if unusable else accepted

    def _is_blind(self, tree: Node) -> bool:
        return not self._config.minion_data_cache and any(isinstance(term, DataTerm) for term in terms_of(tree))

    def _missing(self, tree: Node) -> list[str]:
        accepted = self._known()
        listed = (name for term in terms_of(tree, negated=False) if isinstance(term, ListTerm) for name in term.names)
        return list(dict.fromkeys(name for name in listed if name not in accepted and not self._resources.find(name)))

    async def _minions(self, tree: Node, only: str | None) -> list[str]:
        index = self._data.index
        terms = [term for term in terms_of(tree) if isinstance(term, DataTerm)]
        candidates = [only] if only else self._keys.accepted()  # Which also brings the index's ids up to date.
        if terms:
            await self._data.catch_up(only)
        pillar = await self._match_pillar(tree, lambda: self._data.readable(candidates))
        if only:
            return await self._threads.run(_select_minions, tree, Snapshot.of({only: index.grains(only)}), pillar)
        snapshot = index.snapshot({term.match.field for term in terms if term.source is MinionFacts.GRAINS})
        if isinstance(tree, GlobTerm) and tree.is_everyday:
            return _select_minions(tree, snapshot, pillar)
        minions = await self._threads.run(_select_minions, tree, snapshot, pillar)
        index.learn(snapshot)
        return minions

    async def _unusable_minions(self, tree: Node, unusable: list[str]) -> list[str]:
        """Those with a corrupt key file match by what they last sent, so that their silence is reported."""
        rows, pillar = await self._data.stored_rows(unusable), await self._match_pillar(tree, lambda: unusable)
        return await self._threads.run(_select_minions, tree, Snapshot.of(rows), pillar)

    async def _match_pillar(self, tree: Node, minions: Callable[[], list[str]]) -> PillarMatches:
        terms = [term for term in terms_of(tree) if isinstance(term, DataTerm) and term.source is MinionFacts.PILLAR]
        matches: dict[Term, set[str]] = {term: set() for term in terms}
        seconds = MAX_CPU_SECONDS
        for term in terms:
            async for cells in self._data.pillar_fields.scan(term.match.field, minions()):
                found, seconds = await self._threads.run(_match_cells, term, cells, seconds)
                matches[term].update(found)
        return matches

    async def _resources_for(self, target: Target, tree: Node, minions: list[str], fun: object) -> list[str]:
        if target.kind == "glob":
            hosts = set() if isinstance(fun, str) and fun in _MERGING_FUNCTIONS else set(minions)
            return sorted(resource.id for resource in self._resources.all() if resource.host in hosts)
        if target.kind in ("grain", "grain_pcre", "compound", "compound_pillar_exact", "nodegroup"):
            return await self._threads.run(_select_resources, tree, list(self._resources.all()))
        return []


def _match_cells(term: DataTerm, cells: Cells, seconds: float) -> tuple[list[str], float]:
    budget = CpuBudget(seconds)
    good = matching_values(cells.values(), term.match, budget)
    return list(compress(cells, map(good.__contains__, cells.values()))), budget.remaining()


def _select_minions(tree: Node, fleet: Snapshot, pillar: PillarMatches) -> list[str]:
    budget = CpuBudget()

    def pick(term: Term, among: int) -> int:
        budget.check()
        if isinstance(term, ResourceTerm):
            return 0
        if isinstance(term, NameTerm | ListTerm):
            return among & fleet.named(term.names)
        if not isinstance(term, DataTerm):
            return fleet.by_id(term, among, budget)
        if term.source is MinionFacts.PILLAR:
            return among & fleet.named(pillar[term])
        return fleet.by_grains(term.match, among, budget)

    return sorted(fleet.names(select(tree, fleet.everyone, pick)))


def _select_resources(tree: Node, resources: list[Resource]) -> list[str]:
    """As their hosts decide it: a resource has a type, an id and grains, but no glob matches it."""
    budget = CpuBudget()
    fleet = Snapshot.of({resource.id: resource.grains for resource in resources})

    def pick(term: Term, among: int) -> int:
        budget.check()
        if isinstance(term, ResourceTerm):
            typed = (each.id for each in resources if term.type in each.types and term.id in (None, each.id))
            return among & fleet.named(typed)
        if isinstance(term, ListTerm):
            return among & fleet.named(term.names)
        if isinstance(term, RegexTerm):
            return fleet.by_id(term, among, budget)
        if (
            isinstance(term, DataTerm)
            and term.source is MinionFacts.GRAINS
            and not isinstance(term.match, AddressMatch)
        ):
            return fleet.by_grains(term.match, among, budget)
        return 0

    return sorted(fleet.names(select(tree, fleet.everyone, pick)))
