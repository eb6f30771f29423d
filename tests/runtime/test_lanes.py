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
