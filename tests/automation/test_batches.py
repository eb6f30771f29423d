"""The batches that `salt --async -b` hands over, on a master in memory."""

from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from tmaster.access.publishing import JobSubmitter
from tmaster.automation.plans import RETRY_SECONDS
from tmaster.errors import LimitExceeded
from tmaster.fleet.events import Origin
from tmaster.sansio.find_job import FIND_JOB, RECONNECT_SECONDS
from tmaster.storage.files.jobs_batches import BatchFiles
from tmaster.testing import MemoryMaster

JID = "20270115080000000000"


class BatchTests(SynchronousTestCase):
    def serve(self, ids="abc", **config):
        self.master = MemoryMaster(self.mktemp(), config).start()
        self.addCleanup(self.master.close)
        self.files = BatchFiles(self.master.service.config.process.cachedir, "sha256")
        self.minions = {id: self.master.enrol(id) for id in ids}
        self.at_work, self.begun = {}, ""
        for id, minion in self.minions.items():
            minion.functions["work.do"] = lambda id=id: self.begin(id)
            minion.functions[FIND_JOB] = lambda jid, id=id: {"jid": jid} if id in self.at_work else {}

    def begin(self, id):
        self.assertIn(id, self.files.read(JID)["active"])
        self.begun += id
        return self.at_work.setdefault(id, Deferred())

    def finish(self, id, error=None):
        work = self.at_work.pop(id)
        work.errback(error) if error else work.callback(True)
        self.master.advance(0.2)

    def pass_time(self, seconds):
        for _ in range(seconds):
            self.master.reactor.advance(1)
            self.master.advance(0)

    def state(self, **fields):
        now, ids = self.master.reactor.seconds(), list(self.minions)
        state = {"jid": JID, "fun": "work.do", "driver": "master", "batch_size": 1, "all_minions": ids, "pending": ids}
        return state | {"last_progress": now, "created": now, "timeout": 5, "gather_job_timeout": 10} | fields

    def hand_over(self, **fields):
        self.files.write(JID, self.state(**fields), is_active=True, sync=False)
        self.fire("new")

    def fire(self, step, **data):
        self.master.parts.base.events.fire(f"salt/batch/{JID}/{step}", {"jid": JID, **data}, Origin.TOOL)
        self.master.advance(0.2)

    def last(self, step):
        (data,) = self.master.fired(f"salt/batch/{JID}/{step}")
        self.assertEqual(self.files.active(), set())
        return data

    def refuse_once(self, fun):
        publish, refusals = JobSubmitter.publish, [LimitExceeded("busy")]

        async def unless_busy(submitter, operator, order):
            if order.fun == fun and refusals:
                raise refusals.pop()
            return await publish(submitter, operator, order)

        self.patch(JobSubmitter, "publish", unless_busy)

    def test_it_moves_on_from_the_step_that_salt_published(self):
        self.serve()
        self.master.command("publish", tgt="a", fun="test.ping", arg=[], ret="", jid=JID)
        self.master.advance(0.2)
        self.hand_over(active={"a": 1}, pending=["b", "c"])
        self.assertEqual(self.begun, "b")
        self.finish("b")
        self.finish("c", OSError())
        self.assertEqual((self.begun, self.last("complete")["completed"]), ("bc", 3))
        self.assertEqual([done["retcode"] for done in self.files.read(JID)["done"].values()], [0, 0, 1])

    def test_a_slot_stays_taken_while_its_minion_is_at_work(self):
        self.serve("ab")
        self.refuse_once(FIND_JOB)
        self.hand_over(gather_job_timeout=2, timeout=1)
        self.pass_time(10)
        self.minions["a"].stall()
        self.pass_time(4)
        self.minions["a"].stall(False)
        self.pass_time(10)
        self.assertEqual(self.begun, "a")
        self.finish("a")
        self.assertEqual(self.begun, "ab")

    def test_it_is_freed_when_the_job_is_gone_or_the_minion_stays_silent(self):
        self.serve()
        self.hand_over()
        del self.at_work["a"]
        self.pass_time(26)
        self.assertEqual(self.begun, "ab")
        self.minions["b"].stall()
        self.pass_time(33)
        self.assertEqual(self.begun, "ab")
        self.pass_time(3)
        self.minions["b"].stall(False)
        self.finish("c")
        self.assertEqual(self.files.read(JID)["failed"], {"a": "timeout", "b": "timeout"})
        self.assertEqual(self.last("complete")["failed"], 2)

    def test_it_halts_if_nobody_may_be_asked(self):
        self.serve("ab", publisher_acl_blacklist={"modules": [FIND_JOB]})
        self.hand_over()
        self.pass_time(6)
        self.assertEqual((self.begun, "blacklist" in self.last("halted")["reason"]), ("a", True))

    def test_batch_wait_keeps_the_slot_shut(self):
        self.serve("ab")
        self.hand_over(batch_wait=3)
        self.finish("a")
        self.pass_time(2)
        self.assertEqual(self.begun, "a")
        self.pass_time(2)
        self.assertEqual(self.begun, "ab")

    def test_failhard(self):
        self.serve()
        self.hand_over(failhard=True)
        self.finish("a", OSError())
        halted = self.last("halted")
        self.assertEqual((self.begun, halted["reason"], halted["abandoned_pending"]), ("a", "failhard", ["b", "c"]))

    def test_stop(self):
        self.serve("ab")
        self.hand_over()
        self.fire("stop", reason="stop")
        self.finish("a")
        self.assertEqual((self.begun, self.last("halted")["abandoned_active"]), ("a", ["a"]))

    def test_after_a_restart_it_allows_for_minions_that_are_not_back(self):
        self.serve()
        self.hand_over(batch_size=2, pending=["a"])
        self.master.stop()
        self.files.write(JID, self.files.read(JID) | {"pending": ["gone", "b"]}, is_active=True, sync=False)
        self.minions["a"].functions[FIND_JOB] = lambda jid: Deferred()
        self.pass_time(1)
        self.master.start()
        self.pass_time(RECONNECT_SECONDS - 5)
        stored = self.files.read(JID)
        self.assertEqual((self.begun, list(stored["active"]), stored["pending"]), ("ab", ["a", "b"], ["gone"]))
        self.finish("a")
        self.finish("b")
        self.pass_time(6)
        self.assertEqual((self.last("complete")["completed"], self.files.read(JID)["failed"]), (2, {"gone": "timeout"}))

    def test_found_in_the_index_without_an_event_and_tried_again_after_a_passing_fault(self):
        self.serve("a")
        self.refuse_once("work.do")
        self.files.write(JID, self.state(), is_active=True, sync=False)
        self.pass_time(6 + RETRY_SECONDS)
        self.assertEqual(self.begun, "a")

    def test_a_refusal_halts(self):
        self.serve("a", publisher_acl_blacklist={"modules": ["work.do"]})
        self.hand_over()
        self.assertEqual((self.begun, self.last("halted")["abandoned_pending"]), ("", ["a"]))

    def test_damaged_file_is_dropped(self):
        self.serve("a")
        for damage in ({"pending": "a"}, {"fun": None}, {"timeout": "soon"}):
            self.hand_over(**damage)
            self.assertEqual((self.begun, self.files.active()), ("", set()))

    def test_event_alone_publishes_nothing(self):
        """CVE-2025-22236."""
        self.serve("a")
        self.fire("new", state=self.state())
        self.assertEqual((self.minions["a"].jobs, self.files.read(JID)), ([], None))

    def test_batch_that_salt_runs_is_recorded_and_can_be_stopped(self):
        self.serve("a")
        self.fire("new", state=self.state(driver="cli"))
        self.pass_time(6)
        self.assertEqual((self.minions["a"].jobs, self.files.active()), ([], {JID}))
        self.fire("stop")
        self.assertEqual((self.last("halted")["reason"], self.files.read(JID)["halted"]), ("stop", True))
