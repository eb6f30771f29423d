from twisted.trial.unittest import SynchronousTestCase

from tmaster.runtime.admission import LargeLane


class LargeLaneTests(SynchronousTestCase):
    def setUp(self):
        self.lane = LargeLane()
        self.lane.hold(True)
        self.lane.hold(True)
        self.turn = self.lane.take(1)
        self.assertNoResult(self.turn)

    def test_a_request_begins_when_the_hold_ends(self):
        self.lane.hold(False)
        self.successResultOf(self.turn)

    def test_nothing_holds_it_once_the_master_stops(self):
        self.lane.drain()
        self.successResultOf(self.turn)
        self.lane.hold(True)
        self.assertTrue(self.lane.try_take(1))
