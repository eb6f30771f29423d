"""Who is a syndic."""

import itertools

from twisted.internet.testing import EventLoggingObserver
from twisted.logger import formatEvent, globalLogPublisher

from tmaster.config.loader import config_from_mapping

from .world import JID, JobsTestCase


class SyndicTests(JobsTestCase):
    def setUp(self):
        self.logged = EventLoggingObserver.createWithCleanup(self, globalLogPublisher)
        self.leaves = (f"leaf{number}" for number in itertools.count())
        self.build(order_masters=True, tmaster={})
        self.folder = self.config.process.cachedir / "syndics"
        [self.senders] = (each for each in self.jobs.services if each.name == "syndics")

    def is_believed(self, sender):
        self.wait(self.senders.read_records(0))
        leaf = next(self.leaves)
        self.send(sender, "_syndic_return", {"jid": JID, "return": {leaf: {"return": True}}})
        return leaf in self.stored()

    def name(self, syndics):
        self.senders.reconfigure(config_from_mapping({"id": "boss", "tmaster": {"syndics": syndics}}).jobs)

    def log(self):
        return "\n".join(map(formatEvent, self.logged))

    def test_no_minion_makes_itself_one(self):
        self.assertIn("name them in tmaster.syndics", self.log())
        self.send("web", "_minion_event", {"tag": "salt/syndic/web/start", "data": "started"})
        self.assertIn("'web' behaves as a syndic", self.log())
        news = [{"tag": JID, "data": {"jid": JID, "minions": ["leaf"]}}]
        self.send("web", "_minion_event", {"events": news, "pretag": "syndic/web"})
        self.send_return("web", resource_id="leaf", syndic="web")
        self.assertEqual([self.is_believed("web"), self.is_believed("web")], [False, False])
        self.assertEqual((self.stored(), list(self.folder.iterdir())), ({}, []))
        self.assertIn("add its id to tmaster.syndics and reload", self.log())

    def test_salt_masters_record_counts_from_the_start_and_beside_the_named(self):
        (self.folder / "relay").touch()
        self.senders.startService()
        self.assertTrue(self.senders.is_syndic("relay"))
        self.assertIn("['relay'] act as syndics", self.log())
        self.name(["db"])
        self.assertEqual([self.is_believed(id) for id in ("relay", "db", "web")], [True, True, False])
        (self.folder / "relay").unlink()
        self.assertFalse(self.is_believed("relay"))

    def test_our_own_record_does_not_outlast_the_name(self):
        self.name(["relay"])
        self.assertTrue(self.is_believed("relay"))
        self.name([])
        self.assertEqual((self.is_believed("relay"), (self.folder / "relay").exists()), (False, True))

    def test_a_new_key_does_not_inherit_the_record(self):
        (self.folder / "relay").touch()
        self.assertTrue(self.is_believed("relay"))
        self.keys.revoke("relay")
        self.keys.admit("relay", "second")
        self.assertFalse(self.senders.is_syndic("relay"))
        self.assertEqual((self.is_believed("relay"), list(self.folder.iterdir())), (False, []))
