import os
import signal
from pathlib import Path

from twisted.internet import reactor
from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.trial.unittest import TestCase

from tmaster.app.daemon.spawning import install_spawning
from tmaster.content.pool import WorkerError
from tmaster.content.pool.pool import PoolLimits, WorkerPool
from tmaster.content.pool.process import Program, worker_program
from tmaster.runtime.metrics import Metrics

from ...content.pool.tasks import TASKS


class Output(ProcessProtocol):
    def __init__(self):
        self.text, self.closed = b"", Deferred()

    def outReceived(self, data):
        self.text += data

    def outConnectionLost(self):
        self.closed.callback(self.text)


class SpawningTests(TestCase):
    timeout = 60

    def setUp(self):
        install_spawning(reactor)
        self.addCleanup(delattr, reactor, "spawnProcess")

    def pool_of(self, program):
        pool = WorkerPool(reactor, Metrics(), "workers", program, PoolLimits(1, 4, 100, 60, 60))
        pool.startService()
        self.addCleanup(pool.stopService)
        return pool

    async def test_a_worker_keeps_nothing_that_the_master_left_inheritable(self):
        with open(__file__) as left_open:
            os.set_inheritable(left_open.fileno(), True)
            files = await self.pool_of(worker_program(200, TASKS)).call("open_files", None)
        self.assertEqual([name for name in files if not name.startswith(("pipe:", "/proc/"))], [os.devnull])
        self.assertEqual(len({name for name in files if name.startswith("pipe:")}), 5)

    async def test_a_program_that_cannot_start_leaves_nothing_open(self):
        pool, before = self.pool_of(Program(["/nonexistent/python"])), set(os.listdir("/proc/self/fd"))
        await self.assertFailure(pool.call("echo", 1), WorkerError)
        self.assertLessEqual(set(os.listdir("/proc/self/fd")), before)

    async def test_a_signal_that_python_ignores_is_not_ignored_by_the_program(self):
        output = Output()
        reactor.spawnProcess(output, "grep", ["grep", "SigIgn", "/proc/self/status"], {}, childFDs={1: "r"})
        own = next(line for line in Path("/proc/self/status").read_bytes().splitlines() if b"SigIgn" in line)
        pipe = 1 << (signal.SIGPIPE - 1)
        self.assertEqual([int(line.split()[1], 16) & pipe for line in (own, await output.closed)], [pipe, 0])
