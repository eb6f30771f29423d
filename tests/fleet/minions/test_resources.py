from tmaster.errors import BadMessage, LimitExceeded

from .fleet import FleetTestCase


class ResourceTests(FleetTestCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.enrol("host", {"os": "Debian"})
        self.enrol("other", {"os": "Debian"})
        self.register("host", {"ssh": ["sw1", "sw2"], "dummy": ["toy"]}, {"ssh:sw1": {"os": "Junos"}})

    def register(self, minion, resources, grains=None):
        self.clock.advance(1)
        return self.ask(minion, "_register_resources", resources=resources, resource_grains=grains)

    def test_targets(self):
        for (expression, kind), expected in {
            ("h*", "glob"): ["host", "sw1", "sw2", "toy"],
            ("host", "glob"): ["host"],
            ("sw1", "glob"): ["sw1"],
            ("toy,other", "list"): ["other", "toy"],
            ("os:Junos", "grain"): ["sw1"],
            ("T@ssh", "compound"): ["sw1", "sw2"],
            ("T@ssh:sw2 or T@ssh:toy", "compound"): ["sw2"],
            ("T@ssh and not G@os:Junos", "compound"): ["sw2"],
            ("M@host or L@toy", "compound"): ["host", "toy"],
        }.items():
            self.assertEqual(self.resolve(expression, kind), expected, expression)

    def test_a_state_run_is_answered_by_the_host_alone(self):
        self.assertEqual(self.resolve("h*", fun="state.apply"), ["host"])

    def test_registering_replaces_and_is_announced(self):
        tags = []
        self.events.subscribe(lambda event: tags.append(event.tag))
        self.assertIs(self.register("host", {"ssh": ["sw2"]}), True)
        self.assertEqual(self.resolve("*"), ["host", "other", "sw2"])
        self.assertEqual(tags, ["resource/refresh/host"])

    def test_a_minion_cannot_claim_another_or_its_resources(self):
        self.register("other", {"ssh": ["host", "sw1", "own"]})
        self.register("host", {"ssh": ["sw1"]})
        for _ in range(2):
            owners = [self.area.resources.owner_of(name) for name in ("host", "sw1", "own")]
            self.assertEqual(owners, [None, "host", "other"])
            self.assertEqual(self.area.resources.hosts_of(["sw1", "host"]), {"host"})
            self.start()

    def test_a_resource_moves_when_its_host_lets_go(self):
        self.register("other", {"ssh": ["sw1"]})
        self.register("host", {})
        self.assertEqual(self.area.resources.owner_of("sw1"), "other")

    def test_resources_go_with_the_key(self):
        self.register("other", {"ssh": ["own"]})
        self.keys.revoke("host")
        self.keys.admit("host")
        self.stop()
        self.keys.admit("other", "second")
        self.start()
        self.assertEqual(self.resolve("*"), ["host", "other"])

    def bank(self):
        folder = self.cache / "resource_grains"
        return {file.name: self.stored(file) for file in folder.iterdir()} if folder.exists() else {}

    def test_the_bank_of_3008_holds_the_grains_of_the_oldest_claim(self):
        self.register("other", {"ssh": ["sw1", "host"]}, {"ssh:sw1": {"os": "EOS"}, "ssh:host": {"os": "Fake"}})
        self.assertEqual(self.bank(), {"ssh:sw1.p": {"os": "Junos"}})
        self.register("host", {"dummy": ["toy"]}, {"dummy:toy": {"size": [1, 2]}})
        self.assertEqual(self.bank(), {"ssh:sw1.p": {"os": "EOS"}, "dummy:toy.p": {"size": [1, 2]}})
        self.keys.revoke("other")
        self.assertEqual(list(self.bank()), ["dummy:toy.p"])
        self.stop()
        self.keys.admit("host", "second")
        self.start()
        self.assertEqual(self.bank(), {})

    def test_bad_registrations_change_nothing(self):
        for resources in ([], {"ssh": "sw1"}, {"ssh": ["../x"]}, {"ssh": [{}]}, {1: []}):
            self.failureResultOf(self.send("host", "_register_resources", resources=resources), BadMessage)
        many = {"ssh": [f"r{number}" for number in range(10_001)]}
        self.failureResultOf(self.send("host", "_register_resources", resources=many), LimitExceeded)
        self.assertEqual(self.resolve("T@ssh", "compound"), ["sw1", "sw2"])
