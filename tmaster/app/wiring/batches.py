"""Batches that the master carries out."""

from collections.abc import Callable, Set

from tmaster.access import JobRequest, Operations
from tmaster.access.auth.operator import system_operator
from tmaster.automation.batches.manager import Batches
from tmaster.automation.batches.state import StoredBatch
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.service import Lifecycle
from tmaster.runtime.tasks import Chore
from tmaster.sansio.targeting import Target

from .base import Area, Base
from .stores import Stores

INDEX_SECONDS = 5


def build_batches(
    base: Base,
    stores: Stores,
    cache: JobCache,
    operations: Operations,
    connected: Callable[[], Set[str]],
) -> Area:
    async def publish(batch: StoredBatch, minions: list[str]) -> None:
        """With every right, as in Salt: whoever can write a batch's file can also read the master's user key."""
        arg = [*batch.arg, {**batch.kwargs, "__kwarg__": True}] if batch.kwargs else batch.arg
        order = JobRequest(Target(minions, "list"), batch.fun, arg, batch.ret, batch.jid, timeout=batch.timeout)
        await operations.publish(system_operator(batch.user), order)

    batches = Batches(
        stores.batches, cache, publish, connected, base.events, base.disk, base.tasks, base.reactor, base.metrics
    )
    return Area(
        services=[Lifecycle("batches", start=batches.start, stop=batches.stop)],
        chores=[Chore("adopt-batches", INDEX_SECONDS, batches.adopt_indexed)],
    )
