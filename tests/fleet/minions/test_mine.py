from tmaster.errors import BadMessage, LimitExceeded

from .fleet import FleetTestCase, HeldThreads


def limited(value, allow_tgt, **more):
    return {"__saltmine_acl__": 1, "__data__": value, "allow_tgt": allow_tgt, **more}


class MineTests(FleetTestCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.enrol("web", {"role": "web"}, {"secret": "abc"})
        self.enrol("db", {"role": "db"})
        self.assertIs(self.ask("web", "_mine", data={"ip": "10.0.0.1", "key": b"\xff"}), True)
        self.ask("db", "_mine", data={"ip": None})

    def get(self, fun="ip", tgt="*", tgt_type="glob", reader="db"):
        return self.ask(reader, "_mine_get", tgt=tgt, fun=fun, tgt_type=tgt_type)

    def test_one_function_or_several(self):
        self.assertEqual(self.get(), {"web": "10.0.0.1", "db": None})
        self.assertEqual(
            self.get("key,ip,absent", "role:web", "grain"), {"ip": {"web": "10.0.0.1"}, "key": {"web": b"\xff"}}
        )
        self.assertEqual(self.get(["key"]), {"key": {"web": b"\xff"}})
        self.assertEqual(self.get("absent"), {})
        self.assertEqual(self.get([]), {})

    def test_a_shared_answer_respects_each_readers_limits(self):
        self.ask("web", "_mine", data={"ip": limited("secret", "role:db", allow_tgt_type="grain")})
        for _ in range(2):
            self.assertEqual([self.get(reader=reader).get("web") for reader in ("db", "web")], ["secret", None])
        self.enrol("db", {"role": "other"})
        self.assertNotIn("web", self.get())

    def test_merge_clear_delete_flush(self):
        self.ask("web", "_mine", data={"ip": "new"})
        self.assertEqual(self.get("ip,key", "web"), {"ip": {"web": "new"}, "key": {"web": b"\xff"}})
        self.ask("web", "_mine", data={"a": 1, "b": 2}, clear=True)
        self.assertIs(self.ask("web", "_mine_delete", fun="a"), True)
        self.assertEqual(self.get("ip,a,b", "web"), {"b": {"web": 2}})
        self.assertIs(self.ask("web", "_mine_flush"), True)
        self.assertEqual(self.get("ip,b"), {"ip": {"db": None}})

    def test_changes_that_overlap_are_both_kept(self):
        self.start(threads := HeldThreads())
        threads.hold()
        changes = [self.send("db", "_mine", data={name: 1}) for name in "ab"]
        threads.release()
        self.assertEqual([self.successResultOf(change) for change in changes], [True, True])
        self.assertEqual(self.stored("mine/db.p"), {"ip": None, "a": 1, "b": 1})

    def test_mine_get_limits_who_reads_what(self):
        self.start(mine_get={"d": ["i"]})
        self.assertEqual(self.get("ip,key", "web"), {"ip": {"web": "10.0.0.1"}})
        self.assertEqual(self.get(reader="web"), {})

    def test_an_empty_mine_get_admits_nobody(self):
        for nothing in (None, {}):
            self.start(mine_get=nothing)
            self.assertEqual(self.get(), {})

    def test_a_minion_limits_who_reads_its_value(self):
        for wrapped, readers in (
            (limited(7, "role:db", allow_tgt_type="grain"), ["db"]),
            (limited(7, "web"), ["web"]),
            ({"__saltmine_acl__": 1, "__data__": 7}, ["db", "web"]),
            (limited(7, "nobody"), []),
            (limited(7, "(", allow_tgt_type="pcre"), []),
            (limited(7, {}), []),
        ):
            self.ask("web", "_mine", data={"token": wrapped})
            for reader in ("db", "web"):
                self.assertEqual(self.get("token", reader=reader), {"web": 7} if reader in readers else {}, wrapped)

    def test_pillar_cannot_be_guessed(self):
        self.assertEqual(self.get(tgt="secret:abc", tgt_type="pillar"), {"web": "10.0.0.1"})
        for tgt, kind in (("secret:a*", "pillar"), ("secret:a", "pillar_pcre"), ("I@secret:a*", "Compound")):
            self.assertEqual(self.get(tgt=tgt, tgt_type=kind), {})

    def test_a_minion_named_serial_does_not_spoil_the_reply(self):
        self.enrol("serial")
        self.ask("serial", "_mine", data={"ip": 1})
        self.assertEqual(sorted(self.get()), ["db", "web"])
        self.assertEqual(self.get(["ip"], "serial"), {"ip": {"serial": 1}})

    def test_the_mine_can_be_kept_without_the_data_cache(self):
        self.start(minion_data_cache=False)
        self.assertEqual(self.get(), {})
        self.start(minion_data_cache=False, enforce_mine_cache=True)
        self.assertEqual(self.get(tgt="web"), {"web": "10.0.0.1"})

    def test_a_mine_cannot_grow_past_its_limit(self):
        self.start(tmaster={"limits": {"mine_bytes": 1000}})
        self.ask("db", "_mine", data={"a": "x" * 600})
        failure = self.failureResultOf(self.send("db", "_mine", data={"b": "x" * 600}), LimitExceeded)
        self.assertIn("tmaster.limits.mine_bytes", failure.getErrorMessage())
        self.assertEqual(sorted(self.stored("mine/db.p")), ["a", "ip"])

    def test_malformed_requests(self):
        for command, load in (
            ("_mine", {"data": []}),
            ("_mine_delete", {}),
            ("_mine_get", {"fun": "ip"}),
            ("_mine_get", {"tgt": "*", "fun": [{}]}),
            ("_mine_get", {"tgt": "*", "fun": "ip", "tgt_type": "range"}),
        ):
            self.failureResultOf(self.send("db", command, **load), BadMessage)
        self.failureResultOf(self.send("db", "_mine_get", tgt="*", fun=list(map(str, range(99)))), LimitExceeded)
