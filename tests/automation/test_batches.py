from twisted.internet.defer import Deferred

from tmaster.automation.batches.driver import RECONNECT_SECONDS, RETRY_SECONDS
from tmaster.automation.batches.manager import Batches
from tmaster.errors import AuthorizationError, LimitExceeded
from tmaster.fleet.events import Origin
from tmaster.storage.files.jobs_batches import BatchFiles

from ..fleet.jobs.world import JID, JobsTestCase


class BatchTests(JobsTestCase):
    def setUp(self):
        self.build()
        self.files = BatchFiles(self.config.process.cachedir, "sha256")
        self.windows, self.refusals, self.connected = [], [], set()
        self.start()

    def start(self):
        async def publish(batch, minions):
            if self.refusals:
                raise self.refusals.pop()
            self.assertLessEqual(set(minions), self.files.read(JID)["active"].keys())
            self.windows.append(minions)

        base = self.base
        self.batches = Batches(
            self.files,
            self.cache,
            publish,
            lambda: self.connected,
            base.events,
            base.disk,
            base.tasks,
            self.clock,
            base.metrics,
        )
        self.batches.start()
        self.addCleanup(lambda batches=self.batches: self.wait(batches.stop()))

    def state(self, **fields):
        now = self.clock.seconds()
        state = {"jid": JID, "fun": "test.ping", "driver": "master", "batch_size": 2, "all_minions": list("abcde")}
        state |= {"active": {"a": now, "b": now}, "pending": list("cde"), "last_progress": now, "created": now}
        return state | {"timeout": 5, "gather_job_timeout": 10} | fields

    def hand_over(self, **fields):
        self.files.write(JID, self.state(**fields), is_active=True, sync=False)
        self.fire("new")

    def fire(self, step, **data):
        self.bus.fire(f"salt/batch/{JID}/{step}", {"jid": JID, **data}, Origin.TOOL)

    def last(self, step):
        (data,) = (event.data for event in self.heard if event.tag == f"salt/batch/{JID}/{step}")
        self.assertEqual(self.files.active(), set())
        return data

    def test_window_moves_to_the_end(self):
        self.send_return("a")
        self.hand_over()
        self.assertEqual(self.windows, [["c"]])
        for minion in "bcde":
            self.send_return(minion)
        self.assertEqual((self.windows, self.last("complete")["completed"]), ([["c"], ["d"], ["e"]], 5))
        self.assertEqual(self.clock.getDelayedCalls(), [])

    def test_silent_minions_time_out(self):
        self.hand_over()
        self.clock.pump([5, 5, 4])
        self.assertEqual(self.windows, [])
        self.clock.pump([1] + [5] * 6)
        self.assertEqual((self.windows, self.last("complete")["failed"]), ([["c", "d"], ["e"]], 5))

    def test_batch_wait_keeps_the_slot_shut(self):
        self.hand_over(batch_wait=3)
        self.send_return("a")
        self.clock.advance(2)
        self.assertEqual(self.windows, [])
        self.clock.advance(1)
        self.assertEqual(self.windows, [["c"]])

    def test_failhard(self):
        self.hand_over(failhard=True)
        self.send_return("a", retcode=1)
        halted = self.last("halted")
        self.assertEqual((self.windows, halted["reason"], halted["abandoned_pending"]), ([], "failhard", list("cde")))

    def test_stop(self):
        self.hand_over()
        self.fire("stop", reason="stop")
        self.send_return("a")
        self.assertEqual((self.windows, self.last("halted")["abandoned_active"]), ([], ["a", "b"]))

    def test_resumes_after_a_restart_as_minions_come_back(self):
        self.hand_over(timeout=500)
        self.wait(self.batches.stop())
        self.send_return("a")
        self.send_return("b")
        self.clock.advance(1000)
        self.start()
        self.connected.add("d")
        self.clock.advance(1)
        self.assertEqual(self.windows, [["d"]])
        self.clock.advance(RECONNECT_SECONDS)
        self.assertEqual(self.windows, [["d"], ["c"]])

    def test_found_in_the_index_without_an_event(self):
        self.files.write(JID, self.state(active={}), is_active=True, sync=False)
        self.successResultOf(Deferred.fromCoroutine(self.batches.adopt_indexed(0)))
        self.assertEqual(self.windows, [["c", "d"]])

    def test_passing_fault_is_retried_and_a_refusal_halts(self):
        self.refusals.append(LimitExceeded("busy"))
        self.hand_over(active={})
        self.clock.advance(RETRY_SECONDS)
        self.assertEqual(self.windows, [["c", "d"]])
        self.refusals.append(AuthorizationError("blacklisted"))
        self.send_return("c")
        self.assertEqual(self.last("halted")["reason"], "blacklisted")

    def test_damaged_file_is_dropped(self):
        self.hand_over(pending="cde")
        self.assertEqual((self.windows, self.files.active()), ([], set()))

    def test_event_alone_publishes_nothing(self):
        """CVE-2025-22236."""
        self.fire("new", state=self.state(active={}))
        self.assertEqual((self.windows, self.files.read(JID)), ([], None))

    def test_batch_that_salt_runs_is_recorded_and_can_be_stopped(self):
        self.fire("new", state=self.state(driver="cli", active={}))
        self.wait(self.batches.adopt_indexed(0))
        self.assertEqual((self.windows, self.files.active()), ([], {JID}))
        self.fire("stop")
        self.assertEqual((self.last("halted")["reason"], self.files.read(JID)["halted"]), ("stop", True))
