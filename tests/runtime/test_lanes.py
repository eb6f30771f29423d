from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from tmaster.runtime.lanes import Lanes


class HeldThreads:
    def __init__(self):
        self.trips = []

    def run(self, function, *args):
        self.trips.append(Deferred().addCallback(lambda _: function(*args)))
        return self.trips[-1]


class LanesTests(SynchronousTestCase):
    def test_waiting_calls_share_a_trip_and_fail_alone(self):
        threads = HeldThreads()
        lanes = Lanes("test", threads, 2, 8)
        results = [lanes.run(int, text) for text in ("0", "1", "x", "3", "4", "5")]
        self.assertEqual(len(threads.trips), 2)
        for trip in threads.trips:
            trip.callback(None)
        self.failureResultOf(results.pop(2), ValueError)
        self.assertEqual(
            ([self.successResultOf(result) for result in results], len(threads.trips)), ([0, 1, 3, 4, 5], 4)
        )

    def test_a_crowd_waits_for_its_batch_to_fill_and_a_lone_call_does_not(self):
        threads, pause = HeldThreads(), Deferred()
        lanes = Lanes("test", threads, 1, 8, lambda: pause)
        lone = lanes.run(int, "0")
        threads.trips[0].callback(None)
        self.assertEqual(self.successResultOf(lone), 0)
        crowd = [lanes.run(int, "1") for _ in range(3)]
        threads.trips[1].callback(None)
        crowd.append(lanes.run(int, "1"))
        self.assertEqual(len(threads.trips), 2)
        pause.callback(None)
        threads.trips[2].callback(None)
        self.assertEqual([self.successResultOf(result) for result in crowd], [1] * 4)
