from tmaster.errors import BadMessage
from tmaster.fleet.events import Origin

from .world import JID, JobsTestCase

FORBIDDEN = [
    *(f"salt/job/{JID}/{rest}" for rest in ("new", "publish", "ret/web", "ret/db", "start/db", "prog/db/1")),
    *("salt/key", "salt/auth", "key", f"salt/run/{JID}/ret", f"salt/wheel/{JID}/ret", f"salt/batch/{JID}/stop"),
    *("salt/minion/db/start", "salt/minion/web/x/start", "salt/beacon/db/load/", "minion/refresh/db"),
    *("salt/presence/change", "salt/reactors/manage/add", "salt/event/exit", "tmaster/anything"),
    *(JID, f"syndic/web/{JID}", "salt/key\n\nmore", "x" * 5000),
    *("salt/key\nmore", "salt/beacon/db/load\nmore", "salt/minion/db\n/start", "deploy\n", "deploy\n\ndone"),
]
ORDINARY = [
    *("deploy/done", "salt/keystone/ready", "keyring", "minion_start", "salt/minion/web/start"),
    *(
        "salt/fileserver/gitfs/update",
        "salt/beacon/web/load/",
        f"salt/state_result/{JID}/web/cd /srv\n\tmake",
        f"salt/job/{JID}/start/web",
        f"salt/job/{JID}/prog/web/3",
    ),
]


class MinionEventTests(JobsTestCase):
    def send_list(self, sender, tag, data=None, pretag=None):
        self.send(sender, "_minion_event", {"events": [{"tag": tag, "data": data or {}}], "pretag": pretag})

    def test_single_event_carries_the_whole_request(self):
        self.build()
        self.send("web", "_minion_event", {"tag": "deploy/done", "data": {"release": 12}, "pretag": None})
        (event,) = self.heard
        self.assertEqual((event.data["id"], event.data["data"], event.origin), ("web", {"release": 12}, Origin.MINION))

    def test_ordinary_tags_pass_in_every_form(self):
        self.build()
        for tag in ORDINARY:
            self.heard.clear()
            self.send("web", "_minion_event", {"tag": tag, "data": {}})
            self.send_list("web", tag, pretag="site")
            self.assertEqual(self.tags(), [tag, f"site/{tag}", tag])

    def test_masters_tags_pass_in_no_form(self):
        """CVE-2025-22236, CVE-2025-22239."""
        self.build()
        for tag in FORBIDDEN:
            self.heard.clear()
            self.send("web", "_minion_event", {"tag": tag, "data": {}})
            self.send_list("web", tag)
            self.assertEqual(self.tags(), [])
            pretag, _, rest = tag.partition("/")
            self.send_list("web", rest, pretag=pretag)
            self.assertNotIn(tag, self.tags())

    def test_own_tags_cannot_carry_anothers_news(self):
        self.build()
        for data in ({"id": "db"}, {"return": "forged"}, {"minions": ["ghost"]}, {"error": {}}):
            self.send_list("web", f"salt/job/{JID}/prog/web/1", data)
        for tag in ("minion_start", "salt/minion/web/start"):
            self.send_list("web", tag, {"id": "db"})
        self.send_list("web", "salt/fileserver/gitfs/update", {"backend": "gitfs"})
        self.assertEqual(self.tags(), [])

    def test_syndic_announces_its_minions(self):
        self.build(order_masters=True, tmaster={"syndics": "relay"})
        self.save_job(["db"])
        new = f"salt/job/{JID}/new"
        self.send_list("web", new, {"jid": JID, "minions": ["ghost"]}, "syndic/web")
        self.send_list("relay", new, {"jid": JID, "minions": ["leaf", "../x"]}, "syndic/relay")
        self.assertEqual(self.tags(), [f"syndic/relay/{new}"])
        self.assertEqual(self.wait(self.cache.load(JID)).minions, ["db", "leaf"])

    def test_syndic_speaks_for_minions_below_only(self):
        self.build(order_masters=True)
        self.send_list("relay", "salt/minion/leaf/start", {"id": "leaf"})
        self.send_list("relay", "salt/minion/db/start", {"id": "db"})
        self.send_list("relay", f"salt/job/{JID}/ret/db", {"id": "db", "return": "forged"}, "syndic/relay")
        self.assertEqual(self.tags(), ["salt/minion/leaf/start"])

    def test_long_list_gives_way_to_other_work(self):
        self.build()
        sending = self.start_sending("web", "_minion_event", {"events": [{"tag": "a", "data": {}}] * 600})
        self.assertLess(len(self.heard), 600)
        self.clock.advance(0)
        self.successResultOf(sending)
        self.assertEqual(len(self.heard), 600)

    def test_malformed_list_fires_nothing(self):
        self.build()
        for bad in (5, {"data": {}}, {"tag": 5}):
            self.assertRaises(BadMessage, self.send, "web", "_minion_event", {"events": [{"tag": "a"}, bad]})
        self.assertEqual(self.heard, [])
