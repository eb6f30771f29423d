"""A job is refused with no trace, or it is recorded and sent."""

from twisted.internet.defer import CancelledError
from twisted.internet.task import deferLater

from tmaster.client import MasterDown, Order
from tmaster.errors import StorageError

from ...embedding.support import EmbeddedCase

JID = "20300101000000000000"


class DispatchTests(EmbeddedCase):
    def setUp(self):
        self.start()
        self.minion = self.master.enrol("a")
        cache = self.parts.jobs.cache
        self.save = cache.save

        async def on_a_slow_disk(*args, **kwargs):
            await deferLater(self.master.reactor, 0.3)
            await self.save(*args, **kwargs)

        self.patch(cache, "save", on_a_slow_disk)

    def assert_sent_as_audited(self, count):
        self.master.advance(1)
        audited = [entry["jid"] for entry in self.audited() if entry["action"] == "publish"]
        self.assertEqual(([job["jid"] for job in self.minion.jobs], len(audited)), (audited, count))

    def test_a_caller_who_leaves_at_once_does_not_stop_the_job(self):
        self.service.follow(Order("a", "test.echo", ["closed"])).close()
        for order in (Order("a", "test.echo", ["cancelled"]), Order("a", "test.echo", ["held"], hold=60)):
            publishing = self.service.publish(order)
            publishing.cancel()
            self.failureResultOf(publishing, CancelledError)
        self.assert_sent_as_audited(3)

    def test_a_stop_waits_for_the_job(self):
        publishing = self.service.publish(Order("a", "test.echo", ["last"]))
        self.master.stop()
        self.failureResultOf(publishing, MasterDown)
        self.assert_sent_as_audited(1)

    def test_a_failure_after_the_caller_has_left_is_logged(self):
        def fail(*args, **kwargs):
            raise StorageError("the disk is full")

        self.save = fail
        self.service.follow(Order("a", "test.ping")).close()
        self.master.advance(1)
        self.assertIn("publish failed: the disk is full", self.log())

    def test_a_held_job_that_is_refused_for_its_jid_leaves_no_trace(self):
        self.master.wait(self.master.enrol("away").close())
        job = {"tgt": "away", "tgt_type": "glob", "fun": "test.echo", "ret": "", "jid": JID}
        replies = [
            self.master.command("publish", **job, arg=[text], kwargs={"metadata": {"hold": 60}})
            for text in ("first", "second")
        ]
        self.assertIn("another job is held", str(replies[1]))
        self.assertEqual(self.wait(self.parts.jobs.cache.load(JID)).load["arg"], ["first"])
        self.assertEqual([event["arg"] for event in self.master.fired(f"salt/job/{JID}/new")], [["first"]])
