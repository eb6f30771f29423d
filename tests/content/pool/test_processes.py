"""The pool with real processes."""

import os
import signal
import subprocess
import sys

from twisted.internet import reactor
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.testing import EventLoggingObserver
from twisted.logger import globalLogPublisher
from twisted.trial.unittest import TestCase

from tmaster.content.pool import WorkerError
from tmaster.content.pool.limits import PoolLimits
from tmaster.content.pool.pool import WorkerPool
from tmaster.content.pool.process import Program, worker_program
from tmaster.errors import AuthorizationError, LimitExceeded
from tmaster.runtime.channel import PIECE_BYTES
from tmaster.runtime.metrics import Metrics

from ...waiting import until
from .support import is_running
from .tasks import TASKS

PARENT = """
import os, subprocess, sys
read, write = os.pipe()
code = '''
import os, subprocess, sys
from tmaster.runtime.channel import settle
os.dup2(int(sys.argv[1]), 20)
for number in (3, 4, 5):
    os.dup2(20, number)
settle(0)
child = subprocess.Popen(["sleep", "600"])
print(os.getpid(), child.pid, flush=True)
child.wait()
'''
subprocess.run([sys.executable, "-c", code, str(read)], pass_fds=[read])
"""


class ProcessTests(TestCase):
    timeout = 60

    def setUp(self):
        self.metrics = Metrics()
        self.pool = self.pool_of(worker_program(200, TASKS))

    def pool_of(self, program):
        pool = WorkerPool(reactor, self.metrics, "workers", program, PoolLimits(1, 4, 100, 60, 60))
        pool.startService()
        self.addCleanup(pool.stopService)
        return pool

    async def failure(self, kind, called):
        return str(await self.assertFailure(called, kind))

    def hang(self, **options):
        started = Deferred()
        return started, self.pool.call("hang", None, handlers={"started": started.callback}, **options)

    async def test_values_settings_and_questions(self):
        value = {"text": "é", "bytes": b"\xff", 3: [None, 1.5], "large": "x" * 1_000_000}
        self.assertEqual(await self.pool.call("echo", value), value)
        self.assertEqual(await self.pool.call("cat", None), 0, "a command's input is empty, not closed")

        self.pool.configure("colour", "red")
        colour, token = await self.pool.call("setting", "colour")
        self.pool.configure("colour", "red")
        self.assertEqual(await self.pool.call("setting", "colour"), ["red", token])
        self.pool.configure("colour", "blue")
        colour, new_token = await self.pool.call("setting", "colour")
        self.assertEqual((colour, new_token == token), ("blue", False))

        def refuse(_):
            raise AuthorizationError("not you")

        self.pool.serve("nested", lambda value: self.pool.call("echo", value))
        self.assertEqual(await self.pool.call("ask", ["nested", 4]), 4)
        asked = self.pool.call("ask", ["nested", 4], handlers={"nested": refuse})
        self.assertEqual(await self.failure(AuthorizationError, asked), "not you")

    async def test_a_result_that_fills_its_last_piece(self):
        for spare in range(8, 16):
            value = bytes(2 * PIECE_BYTES - spare)
            self.assertEqual(await self.pool.call("echo", value), value)

    async def test_a_worker_keeps_nothing_that_the_master_left_inheritable(self):
        with open(__file__) as left_open:
            os.set_inheritable(left_open.fileno(), True)
            files = await self.pool.call("open_files", None)
        self.assertEqual([name for name in files if not name.startswith(("pipe:", "/proc/"))], [os.devnull])
        self.assertEqual(len({name for name in files if name.startswith("pipe:")}), 5)

    async def test_a_failing_task_leaves_its_worker_usable(self):
        observer = EventLoggingObserver.createWithCleanup(self, globalLogPublisher)
        pid = await self.pool.call("pid", None)
        self.assertEqual(await self.failure(LimitExceeded, self.pool.call("refuse", None)), "too much")
        self.assertNotIn("secret", await self.failure(WorkerError, self.pool.call("crash", "secret")))
        self.assertIn("cannot be sent", await self.failure(WorkerError, self.pool.call("unsendable", None)))
        self.assertIn("no task", await self.failure(WorkerError, self.pool.call("absent", None)))
        self.assertIn("200 MiB", await self.failure(LimitExceeded, self.pool.call("hoard", 2**30)))
        await self.pool.call("log", "one\x1b[2J\ntwo")
        self.assertEqual(await self.pool.call("pid", None), pid)
        self.assertIn("one\\x1b[2J\n    two", [event.get("text") for event in observer])

    async def test_a_leaking_worker_is_replaced_before_a_call_fails(self):
        pids = [await self.pool.call("leak", 60 * 2**20) for _ in range(4)]
        self.assertEqual((pids[0] == pids[1], pids[1] == pids[2]), (True, False))

    async def test_a_dead_worker_is_replaced(self):
        self.assertIn("status 7", await self.failure(WorkerError, self.pool.call("die", None)))
        self.assertEqual(await self.pool.call("echo", 1), 1)
        self.assertEqual(self.metrics.counters["workers_lost_total"].value("died"), 1)

    async def test_the_deadline_ends_the_worker_and_its_children(self):
        started, hanging = self.hang(deadline=1)
        child = await started
        self.assertIn("did not finish in 1 seconds", await self.failure(WorkerError, hanging))
        await until(lambda: not is_running(child))

    async def test_a_hanging_call_holds_up_no_other_and_can_be_cancelled(self):
        started, hanging = self.hang()
        child = await started
        self.assertEqual(await self.pool.call("echo", 1), 1)
        hanging.cancel()
        await self.failure(CancelledError, hanging)
        await until(lambda: not is_running(child))

    async def test_a_program_that_cannot_start(self):
        before = set(os.listdir("/proc/self/fd"))
        await self.failure(WorkerError, self.pool_of(Program(["/nonexistent/python"])).call("echo", 1))
        self.assertLessEqual(set(os.listdir("/proc/self/fd")), before)

    async def test_workers_and_their_children_end_with_a_killed_master(self):
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, env=environment) as master:
            pids = master.stdout.readline().split()
            self.assertEqual([is_running(int(pid)) for pid in pids], [True, True])
            master.send_signal(signal.SIGKILL)
        await until(lambda: not any(is_running(int(pid)) for pid in pids))
