"""The order in which calls get workers, on a fake clock and with processes that the test plays."""

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.content.pool import CallerLeft, WorkerError
from tmaster.content.pool import pool as pool_module
from tmaster.content.pool.limits import PoolLimits
from tmaster.content.pool.pool import TICK_SECONDS, WorkerPool
from tmaster.content.pool.process import Program
from tmaster.errors import LimitExceeded
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.codec import unpack

DAY = 86_400


class PlayedProcess:
    def __init__(self, clock, on_message, on_exit):
        self.exited, self.ready, self.retiring = Deferred(), True, False
        self.clock, self.on_message, self.on_exit = clock, on_message, on_exit
        self.payload, self.began, self.sleeps, self.killed = None, 0, True, False
        self.calls = 0

    def start(self, program):
        pass

    def begin(self, settings, call):
        self.payload, self.began = unpack(call)[2], self.clock.seconds()
        self.calls += 1

    def send(self, packed):
        self.answer = unpack(packed)

    def is_waiting(self):
        return self.sleeps

    def kill(self):
        self.killed, self.payload = True, None

    def finish(self):
        payload, self.payload = self.payload, None
        self.on_message(self, ["result", payload])


class PoolTests(SynchronousTestCase):
    def setUp(self):
        self.clock, self.processes, self.widest = Clock(), [], 0
        self.patch(pool_module, "WorkerProcess", self.spawn)
        self.limit(most=6)

    def limit(self, most):
        limits = PoolLimits(cores=2, most=most, waiting=50, deadline=120, idle_seconds=10)
        self.pool = WorkerPool(self.clock, Metrics(), "workers", Program([]), limits)

    def spawn(self, reactor, log, on_message, on_exit):
        self.processes.append(PlayedProcess(self.clock, on_message, on_exit))
        return self.processes[-1]

    def call(self, name, **options):
        return self.pool.call("pillar", name, key=name, for_minion=True, **options)

    def runner(self, name, function="state.orchestrate", **options):
        return self.pool.call("runner", name, function=function, deadline=DAY, **options)

    def running(self):
        return {process.payload: process for process in self.processes if process.payload}

    def wait(self, seconds):
        self.clock.pump([TICK_SECONDS] * round(seconds / TICK_SECONDS))

    def serve_crowd(self, count, seconds):
        """Gives the time until the last pillar. `seconds` says how long the source takes under so many calls."""
        results = [self.call(f"s{number}") for number in range(count)]
        while running := self.running():
            self.wait(0.25)
            self.widest = max(self.widest, len(running))
            for process in running.values():
                if self.clock.seconds() - process.began >= seconds(len(running)):
                    process.finish()
        self.assertEqual([self.successResultOf(result) for result in results], [f"s{n}" for n in range(count)])
        return self.clock.seconds()

    def test_quick_calls_use_one_worker_for_each_core_in_order(self):
        results = [self.call(f"q{number}") for number in range(10)]
        for number in range(10):
            self.running()[f"q{number}"].finish()
        self.assertEqual([self.successResultOf(result) for result in results], [f"q{number}" for number in range(10)])
        self.assertEqual(len(self.processes), 2)

    def test_a_spare_call_has_no_turn_while_a_minion_waits(self):
        for name in ("s1", "s2", "s3"):
            self.pool.call("pillar.diff", name, is_spare=True)
        for name in ("m1", "m2", "m3"):
            self.call(name)
        order = []
        while running := self.running():
            order += [name for name in running if name not in order]
            running[min(running, key=order.index)].finish()
        self.assertEqual(order, ["s1", "s2", "m1", "m2", "m3", "s3"])

    def test_workers_that_compute_do_not_make_the_pool_grow_at_once(self):
        for number in range(5):
            self.call(f"q{number}")
        for process in self.processes:
            process.sleeps = False
        self.wait(0.8)
        self.assertEqual(len(self.processes), 2)

    def test_the_smallest_default_pool_serves_800_slow_pillars_before_minions_give_up(self):
        self.limit(most=41)
        self.assertLess(self.serve_crowd(800, lambda calls: 5), 150)
        self.assertEqual(sum(process.calls for process in self.processes), 800)

    def test_a_line_widens_for_a_larger_crowd(self):
        self.limit(most=200)
        self.assertLess(self.serve_crowd(800, lambda calls: 10), 160)
        self.assertLess(self.widest, 100)

    def test_a_line_stays_narrow_for_a_source_that_only_slows_down(self):
        self.limit(most=200)
        self.serve_crowd(800, lambda calls: calls / 5)
        self.assertLess(self.widest, 80)

    def test_a_new_minion_overtakes_a_slow_crowd(self):
        self.limit(most=100)
        for number in range(200):
            self.call(f"s{number}")
        self.wait(5)
        self.call("new")
        self.wait(1.1)
        self.assertIn("new", self.running())

    def test_a_minion_that_was_quick_finds_a_worker_though_all_others_hang(self):
        self.call("quick")
        self.running()["quick"].finish()
        for number in range(40):
            self.call(f"s{number}")
        self.wait(10)
        self.call("quick")
        self.assertIn("quick", self.running())

    def test_orchestrations_hold_up_no_minion_and_no_other_runner(self):
        self.limit(most=20)
        for number in range(30):
            self.runner(f"r{number}")
        self.wait(5)
        self.assertEqual(len(self.running()), 10)
        self.runner("other", "vault.show_policies")
        self.runner("peer", for_minion=True)
        self.assertLessEqual({"other", "peer"}, self.running().keys())

    def test_runners_of_any_number_of_functions_leave_a_quarter_to_minions(self):
        self.limit(most=20)
        for number in range(30):
            self.runner(f"r{number}", f"site.f{number}")
        self.wait(5)
        self.assertEqual(len(self.running()), 15)

    def test_nested_calls_end_though_their_callers_hold_every_worker(self):
        self.limit(most=4)
        self.pool.serve("deeper", lambda name: self.runner(f"{name}+"))
        results = [self.runner(f"r{number}", f"site.f{number}", for_minion=True) for number in range(8)]
        asked = set()
        for _ in range(100):
            self.wait(0.2)
            for name, process in self.running().items():
                if name.endswith("+++") or getattr(process, "answer", None) == ["answer", f"{name}+"]:
                    process.finish()
                elif name not in asked:
                    asked.add(name)
                    process.on_message(process, ["ask", "deeper", name])
        self.assertEqual([self.successResultOf(result) for result in results], [f"r{n}" for n in range(8)])
        self.assertLessEqual(len(self.processes), 4 + 3)

    def test_calls_cannot_nest_for_ever(self):
        self.pool.serve("deeper", lambda name: self.runner(f"{name}+"))
        self.runner("r")
        for depth in range(pool_module.MAX_DEPTH + 1):
            process = self.running()[name := "r" + "+" * depth]
            process.on_message(process, ["ask", "deeper", name])
            self.wait(0.2)
        self.assertEqual(process.answer[:2], ["refusal", "LimitExceeded"])

    def test_only_calls_that_no_minion_waits_for_are_refused(self):
        results = [self.pool.call("returner", number + 1) for number in range(53)]
        self.assertIn("worker_queue", self.failureResultOf(results.pop(), LimitExceeded).getErrorMessage())
        for result in [*results, self.pool.call("auth", 1), *(self.call(f"m{number}") for number in range(60))]:
            self.assertNoResult(result)

    def test_a_call_whose_caller_has_left_never_runs(self):
        self.call("a"), self.call("b")
        left = self.call("c", may_begin=lambda: False)
        self.call("d", may_begin=lambda: True)
        self.running()["a"].finish()
        self.failureResultOf(left, CallerLeft)
        self.assertEqual(self.running().keys(), {"b", "d"})

    def test_a_cancelled_call_never_runs(self):
        *_, third = [self.call(name) for name in "abc"]
        third.cancel()
        self.failureResultOf(third, CancelledError)
        self.running()["a"].finish()
        self.assertEqual(list(self.running()), ["b"])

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
