from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.runtime.pacer import Pacer


class PacerTests(SynchronousTestCase):
    def setUp(self):
        self.clock, self.through = Clock(), []
        self.pacer = Pacer(self.clock, 10)

    def ask(self, name, cost):
        self.pacer.admit(cost).addCallback(lambda _: self.through.append(name))

    def one_turn(self):
        (call,) = self.clock.calls
        self.clock.calls.clear()
        call.func()

    def test_burst_goes_through_in_order_and_in_slices(self):
        for number in range(5):
            self.ask(number, 5)
        self.assertEqual(self.through, [0, 1])
        self.one_turn()
        self.ask("late", 1)
        self.assertEqual(self.through, [0, 1, 2, 3])
        self.one_turn()
        self.assertEqual(self.through, [0, 1, 2, 3, 4, "late"])

    def test_one_that_costs_more_than_a_turn_still_gets_through(self):
        self.ask("first", 1000)
        self.ask("second", 1000)
        self.clock.advance(0)
        self.ask("third", 1000)
        self.assertEqual(self.through, ["first", "second", "third"])

    def test_it_keeps_no_timer_when_idle(self):
        self.ask("only", 1)
        self.clock.advance(0)
        self.assertEqual(self.clock.calls, [])
