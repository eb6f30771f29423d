"""The order in which calls get workers, on a fake clock and with processes that the test plays."""

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.content.pool import WorkerError
from tmaster.content.pool import pool as pool_module
from tmaster.content.pool.pool import PoolLimits, WorkerPool
from tmaster.content.pool.process import Program
from tmaster.errors import LimitExceeded
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.codec import unpack


class PlayedProcess:
    def __init__(self, on_message, on_exit):
        self.settings, self.exited, self.ready = {}, Deferred(), True
        self.retiring = False
        self.on_message, self.on_exit = on_message, on_exit
        self.payload, self.frames, self.sleeps, self.killed = None, [], True, False

    def start(self, program):
        pass

    def send(self, packed):
        self.frames.append(unpack(packed))
        self.payload = self.frames[-1][2]

    def is_waiting(self):
        return self.sleeps

    def kill(self):
        self.killed, self.payload = True, None

    def finish(self):
        payload, self.payload = self.payload, None
        self.on_message(self, ["result", payload])


class PoolTests(SynchronousTestCase):
    def setUp(self):
        self.clock, self.processes = Clock(), []
        self.patch(pool_module, "WorkerProcess", self.spawn)
        limits = PoolLimits(cores=2, most=6, waiting=50, deadline=100, idle_seconds=10)
        self.pool = WorkerPool(self.clock, Metrics(), "workers", Program([]), limits)

    def spawn(self, reactor, log, on_message, on_exit):
        self.processes.append(PlayedProcess(on_message, on_exit))
        return self.processes[-1]

    def call(self, name, task="pillar"):
        return self.pool.call(task, name, key=name, restartable=task == "pillar")

    def running(self):
        return {process.payload: process for process in self.processes if process.payload}

    def wait(self, seconds):
        self.clock.pump([0.1] * round(seconds * 10))

    def test_quick_calls_use_one_worker_for_each_core_in_order(self):
        results = [self.call(f"q{number}") for number in range(10)]
        for number in range(10):
            self.running()[f"q{number}"].finish()
        self.assertEqual([self.successResultOf(result) for result in results], [f"q{number}" for number in range(10)])
        self.assertEqual(len(self.processes), 2)

    def test_workers_that_compute_do_not_make_the_pool_grow_at_once(self):
        for number in range(5):
            self.call(f"q{number}")
        for process in self.processes:
            process.sleeps = False
        self.wait(0.8)
        self.assertEqual(len(self.processes), 2)

    def test_a_quick_call_overtakes_many_slow_ones(self):
        slow = [self.call(f"s{number}") for number in range(40)]
        self.wait(3)
        self.assertEqual(len(self.running()), 6)
        quick = self.call("quick")
        self.wait(1.2)
        self.running()["quick"].finish()
        self.assertEqual(self.successResultOf(quick), "quick")
        while self.running():
            next(iter(self.running().values())).finish()
        self.assertEqual([self.successResultOf(result) for result in slow], [f"s{number}" for number in range(40)])

    def test_calls_that_were_slow_leave_workers_free(self):
        for number in range(8):
            self.call(f"s{number}")
            self.wait(1.5)
            self.running()[f"s{number}"].finish()
        for number in range(8):
            self.call(f"s{number}")
        self.wait(3)
        self.assertEqual(len(self.running()), 4)
        self.call("quick")
        self.assertIn("quick", self.running())

    def test_calls_that_cannot_be_restarted_get_half_and_are_never_ended(self):
        for number in range(10):
            self.call(f"r{number}", "runner")
        self.wait(5)
        self.assertEqual(len(self.running()), 3)
        for number in range(10):
            self.call(f"s{number}")
        self.wait(10)
        self.assertEqual(sum(name.startswith("r") for name in self.running()), 3)
        ended = [process.frames[-1][1] for process in self.processes if process.killed]
        self.assertEqual(set(ended), {"pillar"})

    def test_the_queue_is_bounded_in_length_and_time(self):
        results = [self.pool.call("runner", number + 1, deadline=5 if number > 3 else 50) for number in range(53)]
        self.assertIn("worker_queue", self.failureResultOf(results.pop(), LimitExceeded).getErrorMessage())
        self.wait(7)
        self.failureResultOf(results[10], LimitExceeded)
        for result in results:
            result.addErrback(lambda _: None)

    def test_a_cancelled_call_never_runs(self):
        *_, third = [self.call(name) for name in "abc"]
        third.cancel()
        self.failureResultOf(third, CancelledError)
        self.running()["a"].finish()
        self.assertEqual(list(self.running()), ["b"])

    def test_settings_are_sent_once(self):
        self.pool.configure("opts", {"a": 1})
        for name in "ab":
            self.call(name)
            self.running()[name].finish()
        self.assertEqual([frame[0] for frame in self.processes[0].frames], ["settings", "call", "call"])

    def test_idle_workers_leave_and_no_timer_stays(self):
        self.call("a")
        (process,) = self.processes
        process.finish()
        self.wait(9)
        self.assertFalse(process.killed)
        self.wait(4)
        self.assertTrue(process.killed)
        process.on_exit(process, "was ended")
        self.wait(2)
        self.assertEqual(self.clock.getDelayedCalls(), [])

    def test_a_clock_that_is_set_back_suspends_no_deadline(self):
        hanging = self.pool.call("pillar", "a", deadline=2)
        self.clock.rightNow -= 3600
        self.call("b")
        self.wait(3)
        self.failureResultOf(hanging, WorkerError)

    def test_stopping_fails_every_call(self):
        results = [self.call(name) for name in "abc"]
        stopping = self.pool.stopService()
        for result in [*results, self.call("late")]:
            self.failureResultOf(result, WorkerError)
        self.assertNoResult(stopping)
        for process in self.processes:
            process.exited.callback(None)
        self.successResultOf(stopping)
        self.assertEqual(self.clock.getDelayedCalls(), [])
