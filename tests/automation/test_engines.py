import os

from twisted.internet import reactor
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.trial.unittest import TestCase

from tmaster.app.wiring.workers import build_workers
from tmaster.automation.engines import Supervisor
from tmaster.content.pool import WorkerError
from tmaster.content.pool.inline import InlineWorkers
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks

from ..content.pool.support import base_of, is_running, new_folder, write
from ..waiting import until

ENGINE = """
    import os, signal, sys, time
    def start(greeting):
        def leave(*_):
            open(__opts__["root_dir"] + "/tidied", "w").close()
            sys.exit()
        signal.signal(signal.SIGTERM, leave)
        __salt__["event.send"]("engine/up", {"greeting": greeting, "pid": os.getpid()})
        time.sleep(600)
"""


class Marker:
    """Stands for one of `ext_processes`."""

    def __init__(self, opts):
        self.folder = opts["root_dir"]

    def run(self):
        os.mkdir(f"{self.folder}/ran")


class PlayedSite:
    def __init__(self):
        self.runs = []

    def run(self, order, deadline):
        self.runs.append(Deferred())
        return self.runs[-1]


class SupervisorTests(TestCase):
    timeout = 60

    def test_pauses_double_until_a_run_lasts(self):
        clock, site, metrics = Clock(), PlayedSite(), Metrics()
        supervisor = Supervisor("e", {}, lambda: (site, []), clock, Tasks(clock, metrics), metrics)
        supervisor.startService()
        pauses = []
        for lasts in (0, 0, 0, 100, 0):
            pauses.append(clock.getDelayedCalls()[0].getTime() - clock.seconds())
            clock.pump([pauses[-1], lasts])
            site.runs[-1].errback(WorkerError("died"))
        self.assertEqual(pauses, [0, 1, 2, 4, 1])
        self.successResultOf(supervisor.stopService())
        self.assertEqual((clock.getDelayedCalls(), metrics.counters["engine_exits_total"].value("e")), ([], 5))

    async def test_an_engine_has_a_process_and_time_to_tidy_up(self):
        folder, heard = new_folder(self), []
        write(folder / "engines/hello.py", ENGINE)
        base = base_of(folder, reactor, engines_dirs=[folder / "engines"])
        base.events.subscribe(heard.append)
        order = {"kind": "engine", "name": "hello.start", "kwargs": {"greeting": "hi"}}
        supervisor = Supervisor("hello", order, build_workers(base).site_apart, reactor, base.tasks, base.metrics)
        supervisor.startService()
        self.addCleanup(supervisor.stopService)
        await until(lambda: heard)
        self.assertEqual(heard[0].data["greeting"], "hi")
        await supervisor.stopService()
        self.assertEqual(((folder / "tidied").exists(), is_running(heard[0].data["pid"])), (True, False))

    async def test_an_ext_process_is_made_with_the_options_and_run(self):
        folder = new_folder(self)
        site = build_workers(base_of(folder, Clock()), InlineWorkers()).site
        await site.run({"kind": "process", "name": f"{__name__}.Marker"})
        self.assertTrue((folder / "ran").is_dir())
