"""Compiles each case with tmaster's request handler and worker code. Run it with tmaster's Python."""

import logging

from cases import compile_all
from twisted.internet.defer import Deferred
from twisted.internet.testing import MemoryReactorClock

from tmaster.app.wiring.base import Base
from tmaster.app.wiring.files import build_files
from tmaster.app.wiring.minions import build_minions
from tmaster.app.wiring.pillar import build_pillar
from tmaster.app.wiring.stores import file_stores
from tmaster.app.wiring.workers import build_workers
from tmaster.commands.requests.table import Minion
from tmaster.config.loader import load_config
from tmaster.content.pool.inline import InlineWorkers
from tmaster.fleet.events import EventBus
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.wire.codec import unpack


class NoKeys:
    """So that nothing is written to the minion data cache."""

    def fingerprint(self, minion):
        return None

    def subscribe(self, listener):
        pass


def compile_case(folder, request):
    clock, metrics = MemoryReactorClock(), Metrics()
    parts = (clock, metrics, Tasks(clock, metrics), EventBus(clock, metrics), *[InlineThreads()] * 4)
    base = Base(load_config(folder / "master"), *parts)
    area = build_pillar(
        base, build_workers(base, InlineWorkers()), build_files(base), build_minions(base, file_stores(base), NoKeys())
    )
    (command,) = (each for each in area.minion_commands if each.name == "_pillar")

    def ask(load):
        replies = []
        Deferred.fromCoroutine(command.handle(Minion(load["id"], "", ""), command.parse(load))).addBoth(replies.append)
        return replies[0].content

    # Cold, and then from caches that another minion has used in between.
    other = {**request, "id": "other9", "grains": {**request["grains"], "role": "other", "num_cpus": 99}}
    cold, *_, warm = (ask(load) for load in (request, other, request, other, request))
    return unpack(cold) if cold == warm else {"cold": unpack(cold), "warm": unpack(warm)}


logging.disable()
compile_all(compile_case)
