"""A real reactor, turned by hand, under a wall clock that jumps."""

from twisted.internet.selectreactor import SelectReactor
from twisted.internet.task import LoopingCall
from twisted.trial.unittest import SynchronousTestCase

from tmaster.app.daemon.clock import SteadyTimers
from tmaster.runtime.metrics import Metrics

HOUR = 3600


class JumpTests(SynchronousTestCase):
    def setUp(self):
        self.steady, self.offset, self.fired = 0.0, 1_000_000.0, []
        self.reactor, self.metrics = SelectReactor(), Metrics()
        self.addCleanup(self.reactor.waker.connectionLost, None)
        SteadyTimers(self.reactor, self.metrics, lambda: self.steady + self.offset, lambda: self.steady).install()

    def wait(self, seconds):
        for _ in range(seconds):
            self.steady += 1
            self.reactor.runUntilCurrent()

    def note(self):
        self.fired.append(self.steady)

    def jump(self, seconds):
        self.offset += seconds

    def jumps(self):
        return self.metrics.counters["clock_jumps_total"].values

    def test_timers_keep_their_pace(self):
        for jump in (-HOUR, HOUR):
            began, self.fired = self.steady, []
            self.reactor.callLater(10, self.note)
            self.wait(3)
            self.jump(jump)
            self.reactor.callLater(5, self.note)
            self.wait(20)
            self.assertEqual(self.fired, [began + 8, began + 10])
        self.assertEqual(self.jumps(), {("back",): 1, ("forward",): 1})
        self.assertEqual(self.reactor.seconds(), self.steady + self.offset)

    def test_a_loop_goes_on(self):
        loop = LoopingCall(self.note)
        loop.clock = self.reactor
        loop.start(2, now=False)
        for jump in (0, -HOUR, 2 * HOUR):
            self.jump(jump)
            self.wait(4)
        self.assertEqual(self.fired, [2, 4, 6, 8, 10, 12])

    def test_a_jump_back_while_timers_run_fires_no_other(self):
        self.reactor.callLater(1, lambda: (self.jump(-HOUR), self.reactor.seconds()))
        self.reactor.callLater(10, self.note)
        self.wait(12)
        self.assertEqual(self.fired, [10])

    def test_a_pause_between_two_readings_is_no_jump(self):
        def slow_wall():
            now = self.steady + self.offset
            self.steady += pauses.pop() if pauses else 0
            return now

        pauses = []
        SteadyTimers(self.reactor, self.metrics, slow_wall, lambda: self.steady).install()
        pauses += [5, 5]
        self.wait(3)
        self.assertEqual(self.jumps(), {})
