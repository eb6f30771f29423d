from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.commands.requests.authentication_queue import LONGEST_WAIT_SECONDS, MAX_EARLY_TURNS, AuthenticationQueue
from tmaster.commands.requests.replays import REMEMBERED, ReplayGuard
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.peer import Peer


class QueueTests(SynchronousTestCase):
    def setUp(self):
        self.clock, self.started = Clock(), {}
        self.queue = AuthenticationQueue(self.clock, limit=3, width=1, metrics=Metrics())
        self.submit("running")

    def submit(self, name, peer=None, accepted=True, minion=None):
        def work():
            self.assertNotIn(name, self.started)
            return self.started.setdefault(name, Deferred())

        return self.queue.submit(
            name, peer or Peer("127.0.0.1", 0), work, accepted_as=(minion or name) if accepted else None
        )

    def finish(self, *names):
        for name in names:
            self.started[name].callback(name.encode())

    def test_a_repeat_keeps_its_place_and_shares_the_answer(self):
        gone = Peer("127.0.0.1", 0)
        self.submit("a", gone), self.submit("b")
        gone.is_open = False
        repeat = self.submit("a")
        self.finish("running", "a")
        self.assertEqual((self.successResultOf(repeat), list(self.started)), (b"a", ["running", "a", "b"]))

    def test_no_work_is_done_for_a_sender_that_gave_up(self):
        gone, old = Peer("127.0.0.1", 0), self.submit("old")
        self.clock.advance(LONGEST_WAIT_SECONDS + 1)
        closed = self.submit("closed", gone)
        gone.is_open = False
        self.submit("waiting")
        self.finish("running")
        self.assertEqual([self.successResultOf(old), self.successResultOf(closed)], [None, None])
        self.assertEqual(list(self.started), ["running", "waiting"])

    def test_strangers_neither_delay_nor_crowd_out_accepted_minions(self):
        strangers = [self.submit(f"stranger {number}", accepted=False) for number in range(4)]
        self.submit("member")
        self.assertEqual([self.successResultOf(answer) for answer in strangers[2:]], [None, None])
        self.assertEqual(len(self.queue), 3)
        self.finish("running")
        self.assertEqual(list(self.started), ["running", "member"])

    def test_one_known_public_key_cannot_fill_the_lane_of_the_accepted(self):
        self.queue = AuthenticationQueue(self.clock, limit=20, width=1, metrics=Metrics())
        self.submit("first")
        for number in range(30):
            self.submit(f"forged {number}", minion="known")
        self.submit("member")
        self.finish("first", *(f"forged {number}" for number in range(MAX_EARLY_TURNS)))
        self.assertEqual(list(self.started)[-1], "member")
        self.submit("the real one", minion="known")
        self.finish("member")
        self.assertEqual(list(self.started)[-1], "the real one")


class ReplayTests(SynchronousTestCase):
    def flood(self, guard, now):
        for number in range(2 * REMEMBERED + 1):
            guard.is_fresh("other", str(number), now)

    def test_memory_is_bounded(self):
        guard = ReplayGuard(ttl=0)
        self.assertEqual([guard.is_fresh("a", "n", 0), guard.is_fresh("a", "n", 0)], [True, False])
        self.flood(guard, 1)
        self.assertTrue(guard.is_fresh("a", "n", 1))

    def test_a_nonce_is_kept_while_its_request_is_in_date(self):
        guard = ReplayGuard(ttl=60)
        guard.is_fresh("a", "n", 1000)
        self.flood(guard, 1001)
        self.assertFalse(guard.is_fresh("a", "n", 1001))
