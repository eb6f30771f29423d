"""What an accepted minion can pass off, or use up."""

from twisted.internet.defer import Deferred

from tmaster.access.operator import system_operator
from tmaster.commands.requests.events import SentEvents
from tmaster.content.pillar.resends import MAX_REQUESTS_PER_MINION

from ..support import FleetCase

JID = "20260101000000000000"


class MinionTests(FleetCase):
    def setUp(self):
        self.start()
        self.web, self.db = self.signed_in("web"), self.signed_in("db")

    def send(self, command, fields):
        return self.ask(self.web, self.load(self.web, command) | fields)

    def test_a_listed_event_cannot_name_another_as_its_sender(self):
        """CVE-2025-22239"""
        forged = [{"id": "db"}, {"id": "pending", "cmd": "_minion_event"}]
        ordinary = [{"id": "web"}, {"id": "a container"}, {"id": [7]}]
        self.send("_minion_event", {"events": [{"tag": "deploy/done", "data": data} for data in forged + ordinary]})
        self.assertEqual([data["id"] for data in self.master.fired("deploy/done")], ["web", "a container", [7]])

    def test_a_long_prefix_is_not_copied_for_each_event(self):
        fields = {"events": [{"tag": "listed", "data": {}}], "pretag": "p" * 100_000}
        self.assertLess(len(SentEvents.parse(fields).pretag), 5000)
        self.send("_minion_event", fields)
        self.assertEqual([len(self.master.fired(tag)) for tag in ("p*", "listed")], [0, 1])

    def test_a_key_in_bytes_cannot_replace_a_checked_field(self):
        for more in ({b"id": "db"}, {b"\xff": "binary"}):
            self.send("_return", {"jid": JID, "return": True, **more})
            self.send("_minion_event", {"tag": "single", "data": {}, **more})
            self.send("_minion_event", {"events": [{"tag": "listed", "data": more}]})
            pillar = self.send("_pillar", {"grains": more})
            heard = [len(self.master.fired(tag)) for tag in ("salt/job/*/ret/*", "single", "listed")]
            self.assertEqual((heard, "_errors" in pillar), ([0, 0, 0], True) if b"id" in more else ([1, 1, 1], False))

    def test_one_minion_cannot_fill_the_workers_queue(self):
        workers, stuck = self.parts.pillar.service._workers, []
        patch = self.patch(workers, "call", lambda *args, **kwargs: stuck.append(Deferred()) or stuck[-1])
        link = self.master.minion("web").transport.link
        for _ in range(MAX_REQUESTS_PER_MINION):
            link("127.0.0.1", 4506).request(self.web.request(self.load(self.web, "_pillar", grains={})), 60)
        self.master.advance(0)
        patch.restore()
        self.assertIn("under way", self.send("_pillar", {"grains": {}})["_errors"][0])
        self.assertEqual(self.ask(self.db, self.load(self.db, "_pillar", grains={})), {})
        for call in stuck:
            call.callback((b"\x80", False))
        self.assertEqual(self.send("_pillar", {"grains": {}}), {})

    def test_cached_pillar_goes_to_its_caller_alone(self):
        """CVE-2021-25284"""
        (self.master.pillars / "top.sls").write_text("base: {'*': [a]}")
        (self.master.pillars / "a.sls").write_text("password: a-marker")
        self.send("_pillar", {"grains": {}})
        for fun in ("cache.pillar", "pillar.show_pillar_cache"):
            outcome = self.master.wait(self.parts.access.operations.run_runner(system_operator("ada"), fun, ["web"]))
            self.assertIn("a-marker", str(outcome.value))
        stored = [file.read_bytes() for file in (self.cache / "jobs").rglob("*") if file.is_file()]
        self.assertNotIn(b"a-marker", b"".join([*stored, *(event.packed for event in self.master.events)]))
