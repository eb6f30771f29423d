"""Batches that the master carries out."""

from collections.abc import Callable, Set

from tmaster.access import Operations
from tmaster.automation.batches import INDEX_SECONDS, Batches
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.tasks import Chore

from .base import Area, Base
from .stores import Stores


def build_batches(
    base: Base,
    stores: Stores,
    cache: JobCache,
    operations: Operations,
    connected: Callable[[], Set[str]],
) -> Area:
    batches = Batches(
        stores.batches, operations, connected, base.events, base.disk, base.tasks, base.reactor, base.metrics
    )
    return Area(services=[batches], chores=[Chore("adopt-batches", INDEX_SECONDS, batches.adopt_indexed)])
