import random

from twisted.internet.defer import Deferred

from tmaster.config.loader import config_from_mapping
from tmaster.fleet.minions import fields, grain_index, values
from tmaster.sansio.targeting import BadTarget, Target, matches

from .fleet import FleetTestCase, HeldThreads

WORDS = ["web*", "web1", "L@db2,web3", r"E@.*[05]$", "G@os:deb*", "G@roles:db", "G@roles:0:web", "P@os:r", "G@80:open"]
WORDS += ["G@*:rocky", "G@rack:row:1", "I@zone:1", "J@*:[12]", "S@10.0.0.0/29", "G@absent:*", "G@extra3:*"]


def facts(number):
    grains = {
        "os": ["Debian", "Rocky", ""][number % 3],
        "roles": [["web"], ["db", "web"], [], [1]][number % 4],
        "rack": {"row": number % 2},
        "ipv4": [f"10.0.0.{number}"],
        f"extra{number % 5}": number,
    }
    return grains | ({80: "open"} if number % 2 else {}), {"zone": number % 3}


def random_target(chance, depth=3):
    if not depth or chance.random() < 0.3:
        return chance.choice(["", "not "]) + chance.choice(WORDS)
    return f"( {random_target(chance, depth - 1)} {chance.choice(['and', 'or'])} {random_target(chance, depth - 1)} )"


class ResolverTests(FleetTestCase):
    def setUp(self):
        super().setUp()
        self.threads = HeldThreads()
        self.start(self.threads, nodegroups={"front": "G@os:Debian and web*"})

    def test_a_changing_fleet_resolves_as_each_minion_matches(self):
        for columns, cached_bytes in ((grain_index.MAX_COLUMNS, fields.MAX_CACHED_BYTES), (3, 500)):
            self.patch(grain_index, "MAX_COLUMNS", columns)
            self.patch(fields, "MAX_CACHED_BYTES", cached_bytes)
            self.start()
            chance, fleet = random.Random(columns), {}
            for _ in range(80):
                name = f"{chance.choice(['web', 'db'])}{chance.randrange(8)}"
                if name in fleet and chance.random() < 0.4:
                    del fleet[name]
                    self.keys.revoke(name)
                else:
                    fleet[name] = facts(chance.randrange(30))
                    self.enrol(name, *fleet[name])
                target = Target(random_target(chance), "compound")
                expected = sorted(each for each in fleet if matches(target, each, *fleet[each], {}))
                self.assertEqual(self.resolve(target.expression, "compound"), expected, target)
                self.assertEqual(self.successResultOf(self.area.resolver.includes(target, name)), name in expected)
            for name in fleet:
                self.keys.revoke(name)

    def test_a_column_that_was_made_during_a_change_is_brought_up_to_date(self):
        self.patch(grain_index, "MAX_COLUMNS", 1)
        self.enrol("web1", {"first": 1, "os": "Debian"})
        self.resolve("first:1", "grain")
        self.threads.hold()
        resolving = Deferred.fromCoroutine(self.area.resolver.resolve(Target("os:Debian", "grain")))
        held, self.threads.held = self.threads.held, None
        self.enrol("web1", {"os": "Rocky"})
        self.enrol("web2", {"os": "Debian"})
        self.threads.held = held
        self.threads.release()
        self.assertEqual(self.successResultOf(resolving).minions, ["web1"])
        self.assertEqual(self.resolve("os:Debian", "grain"), ["web2"])

    def test_a_minion_without_data_matches_only_by_id(self):
        self.keys.admit("new")
        self.assertEqual(self.resolve("G@os:* or I@zone:* or S@0.0.0.0/0", "compound"), [])
        self.assertEqual(self.resolve("not G@os:*", "compound"), ["new"])

    def test_one_minions_hostile_grains_do_not_fail_the_target(self):
        self.patch(values, "_SECONDS_PER_LARGE_VALUE", 0.01)
        deep = {}
        for _ in range(330):
            deep = {"a": deep}
        self.enrol("plain", {"os": {"a": "Debian"}})
        self.enrol("deep", {"os": deep})
        self.enrol("long", {"os": [1] * 3_000_000})
        self.assertEqual(self.resolve("G@os:*:deb* or G@*:*:deb*", "compound"), ["plain"])

    def test_unknown_names_in_a_list_are_missing_unless_excluded(self):
        self.keys.admit("web1")
        for target in (Target(["web1", "gone", "web1"], "list"), Target("L@web1,gone not L@other", "compound")):
            resolved = self.successResultOf(self.area.resolver.resolve(target))
            self.assertEqual((resolved.minions, resolved.missing), (["web1"], ["gone"]))

    def test_node_groups_follow_a_reload(self):
        self.enrol("web1", {"os": "Debian"})
        self.assertEqual(self.resolve("front", "nodegroup"), ["web1"])
        for reload in self.area.reloaders:
            reload(config_from_mapping({"nodegroups": [{"back": ["web1"]}]}))
        self.assertEqual(self.resolve("N@back", "compound"), ["web1"])
        self.failureResultOf(self.area.resolver.resolve(Target("front", "nodegroup")), BadTarget)

    def test_a_regular_expression_never_runs_on_the_reactor(self):
        self.keys.admit("web1")
        self.threads.hold()
        resolving = Deferred.fromCoroutine(self.area.resolver.resolve(Target("w", "pcre")))
        self.assertNoResult(resolving)
        self.threads.release()
        self.assertEqual(self.successResultOf(resolving).minions, ["web1"])
