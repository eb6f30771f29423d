"""The audit log, and what each operator may see."""

import hashlib
import json
import stat

from tmaster.access import JobRequest
from tmaster.access.audit import LOOK_SECONDS, REFUSALS_PER_MINUTE
from tmaster.errors import AuthorizationError, ConfigError
from tmaster.fleet.events import BusEvent, Origin
from tmaster.sansio.targeting import Target

from .world import PASSWORD, AccessCase, login


class AuditTests(AccessCase):
    def test_who_where_what_and_on_which_minions(self):
        self.start({"ada": [{"web*": [".*"]}]})
        jid = self.publish("web*", "cmd.run", ["id\n"], kwargs=login())["load"]["jid"]
        self.publish("db1", kwargs=login())
        allowed, refused = self.audit()
        who = {"user": "ada", "proof": "eauth", "eauth": "file", "address": "127.0.0.1"}
        what = {"action": "publish", "calls": [{"fun": "cmd.run", "args": ["id\n"], "kwargs": {}}], "jid": jid}
        where = {"target": "web*", "target_type": "glob", "minions": ["web1", "web2"]}
        self.assertEqual(
            allowed, {"v": 1, "time": "2027-01-15T08:00:00+00:00", "outcome": "allowed"} | who | what | where
        )
        self.assertEqual((refused["outcome"], refused["minions"]), ("refused", ["db1"]))
        self.assertEqual(stat.S_IMODE(self.config.audit_path.stat().st_mode), 0o600)

    def test_secrets_are_masked_and_sizes_bounded(self):
        self.start()
        self.publish(fun="shadow.set_password", arg=["root", PASSWORD])
        self.publish(fun="state.apply", arg=[{"pillar": {"db": PASSWORD}, "__kwarg__": True}])
        self.publish(fun="mysql.query", arg=[f"connection_pass={PASSWORD}", {"env": {"API_KEY": PASSWORD}}])
        self.publish(arg=[dict.fromkeys(("apikey", "psk", "dsn", "snmp_community", "Authorization"), PASSWORD)])
        self.publish(fun="git.clone", arg=["/srv", f"https://me:{PASSWORD}@host/r", f"api_key={PASSWORD}"])
        self.publish(fun="cmd.run", arg=[f"mysql --password='a {PASSWORD}' db", b"\xff", "token" * 10**5, float("nan")])
        self.assertNotIn(PASSWORD, str(self.audit()))
        self.assertEqual(self.audit()[-1]["calls"][0]["args"][:2], ["mysql --password=********** db", "<1 bytes>"])
        self.assertLess(len(str(self.audit())), 4000)
        self.publish(arg=[[["x"] * 50] * 50] * 50)
        self.assertLess(len(str(self.audit()[-1])), 4000)

    def test_a_line_does_not_grow_with_the_fleet(self):
        self.start({"ada": [{"web*": [".*"]}]})
        ids = [f"host{number:05}.example.com" for number in range(500)]
        for id in ids:
            self.keys.admit(id)
        self.publish("host*")
        self.publish(ids, tgt_type="list")
        self.publish(",".join(ids), tgt_type="list")
        self.publish(ids, tgt_type="list", kwargs=login())
        digest = hashlib.sha256("".join(f"{id}\n" for id in ids).encode()).hexdigest()
        for line in self.audit():
            self.assertLess(len(json.dumps(line)), 2000)
            self.assertEqual((line["minions"][0], line["minions_count"], line["minions_sha256"]), (ids[0], 500, digest))
        self.assertEqual([line.get("target_sha256") for line in self.audit()], [None, digest, None, digest])
        self.publish(arg=[{"k" * 2000 + str(number): "v" * 2000} for number in range(100)])
        self.assertLess(len(json.dumps(self.audit()[-1])), 20_000)

    def test_waiting_for_ones_own_job_leaves_no_line(self):
        self.start({"ada": [".*"]})
        jid = self.publish(kwargs=login())["load"]["jid"]
        for _ in range(3):
            self.publish(fun="saltutil.find_job", arg=[jid], kwargs=login())
            self.publish(fun="saltutil.find_job", arg=[jid])
        self.publish(fun="saltutil.find_job", arg=[jid], kwargs=login() | {"module_executors": ["sudo"]})
        lines = [(line["user"], line["calls"][0]["fun"]) for line in self.audit()]
        self.assertEqual(lines, [("ada", "test.ping"), ("root", "saltutil.find_job"), ("ada", "saltutil.find_job")])

    def test_a_look_is_written_once_an_hour_for_each_caller_and_subject(self):
        self.start({"*": ["@runner"]})
        for name in ("jobs.lookup_jid", "my.deploy"):
            self.functions.add_runner(name, lambda subject: None)

        def written(fun, subject, user="ada"):
            before = len(self.audit())
            self.done(self.operations.run_runner(self.operator(user), fun, [subject]))
            return len(self.audit()) - before

        self.assertEqual([written("jobs.lookup_jid", subject) for subject in "1121"], [1, 0, 1, 0])
        self.assertEqual(written("jobs.lookup_jid", "1", "bob"), 1)
        self.assertEqual([written("my.deploy", subject) for subject in "11"], [1, 1])
        self.clock.advance(LOOK_SECONDS)
        self.assertEqual(written("jobs.lookup_jid", "1"), 1)

    def test_a_flood_of_refusals_is_counted(self):
        self.start()
        for _ in range(REFUSALS_PER_MINUTE + 7):
            self.send("wheel", fun="a.b", key="wrong")
        self.send("mk_token", **login())
        self.assertEqual((len(self.audit()), self.audit()[-1]["refusals_left_out"]), (REFUSALS_PER_MINUTE + 1, 7))

    def test_rotation(self):
        self.start(tmaster={"audit": {"max_bytes": 1}})
        for _ in range(7):
            self.publish("nobody")
        names = sorted(path.name for path in self.config.audit_path.parent.glob("audit*"))
        self.assertEqual(names, [f"audit.jsonl.{age}" for age in (1, 2, 3, 4)])

    def test_a_fault_is_reported_and_heals(self):
        self.start()
        path = self.config.audit_path
        path.unlink()
        path.mkdir()
        self.assertEqual(self.verdict(), "sent")
        self.assertIn("audit log failed", self.log())
        self.assertIn(str(path), str(self.assertRaises(ConfigError, self.start)))
        path.rmdir()
        path.write_text("{}")
        self.start()
        self.publish()
        self.assertEqual([entry.get("action") for entry in self.audit()], [None, "publish"])

    def test_it_can_be_switched_off(self):
        self.start(tmaster={"audit": {"file": False}})
        self.assertEqual(self.verdict(), "sent")
        self.assertEqual(list(self.cache.rglob("audit*")), [])

    def test_the_log_of_an_earlier_release_is_moved_out_of_the_cache(self):
        (self.cache / "tmaster").mkdir(parents=True)
        for name in ("audit.jsonl", "audit.jsonl.1"):
            (self.cache / "tmaster" / name).write_text(f'{{"from": "{name}"}}\n')
        self.start()
        self.assertEqual(self.audit(), [{"from": "audit.jsonl"}])
        self.assertEqual(
            sorted(path.name for path in self.config.audit_path.parent.iterdir()), ["audit.jsonl", "audit.jsonl.1"]
        )
        self.assertEqual(list(self.cache.rglob("audit*")), [])


class ViewTests(AccessCase):
    def view(self, *entries):
        self.start({"ada": list(entries)})
        return self.done(self.operations.view(self.operator()))

    def shows(self, view, tag, origin=Origin.MASTER, **data):
        return view.event(BusEvent(tag, data, origin)) is not None

    def test_minions(self):
        view = self.view({"web*": ["test.ping"]}, {"web1": ["grains.*"]})
        self.assertEqual([view.sees_minion(id) for id in ("web1", "web2", "db1")], [True, True, False])
        self.assertEqual([view.sees_grains(id) for id in ("web1", "web2")], [True, False])
        presence = BusEvent("salt/presence/change", {"new": ["web1", "db1"], "lost": ["db1"]}, Origin.MASTER)
        self.assertEqual(view.event(presence), {"new": ["web1"], "lost": []})
        self.assertTrue(self.view("test.ping").sees_minion("db1"))
        self.assertFalse(self.view("@jobs").sees_minion("db1"))

    def test_own_jobs_or_all(self):
        view = self.view(".*")
        self.assertEqual([view.sees_job(user) for user in ("ada", "root", None)], [True, False, False])
        self.assertTrue(self.shows(view, "salt/job/1/new", user="ada"))
        self.assertFalse(self.shows(view, "salt/job/2/new", user="root"))
        self.shows(view, "salt/job/2/new", Origin.MINION, user="ada")
        view = self.done(self.operations.view(view.operator, view))
        self.assertEqual([self.shows(view, f"salt/job/{jid}/ret/db1") for jid in (1, 2)], [True, False])
        self.assertTrue(self.shows(self.view("@jobs"), "salt/job/2/ret/db1", user="root"))

    def test_a_chosen_jid_does_not_open_the_job_that_gets_it_later(self):
        view = self.view(".*")
        for kind in ("job", "run"):
            self.shows(view, "salt/job/1/new", user="ada")
            self.assertFalse(self.shows(view, f"salt/{kind}/1/new", user="root"))
            self.assertFalse(self.shows(view, f"salt/{kind}/1/ret", user="root"))

    def test_other_events(self):
        view = self.view({"web1": [".*"]}, {"web2": ["test.ping"]})
        for id, expected in (("web1", [True, True]), ("web2", [True, False]), ("db1", [False, False])):
            tags = (f"salt/minion/{id}/start", "app/deployed")
            self.assertEqual(
                [self.shows(view, tag, Origin.MINION, id=id, cmd="_minion_event") for tag in tags], expected
            )
        self.assertFalse(self.shows(view, "salt/auth", id="web1"))
        self.assertFalse(self.shows(view, "salt/netapi/hook/x"))
        self.assertTrue(self.shows(self.view("@wheel"), "salt/auth", id="web1"))
        self.assertTrue(self.shows(self.view("@runner"), "salt/netapi/hook/x"))

    def test_a_beacon_belongs_to_the_minion_in_its_tag(self):
        view = self.view({"web1": [".*"]})
        self.assertTrue(self.shows(view, "salt/beacon/web1/load/", Origin.MINION, id="web1"))
        self.assertFalse(self.shows(view, "salt/beacon/db1/load/", Origin.MINION, id="web1"))

    def test_authorize_has_the_checks_of_a_publish(self):
        operator = self.view({"web*": ["test.ping"]}).operator
        self.done(self.operations.authorize(operator, JobRequest(Target("web*"), "test.ping")))
        self.assertEqual(self.delivery.jobs, [])
        wider = JobRequest(Target("*"), "test.ping")
        self.failureResultOf(self.operations.authorize(operator, wider), AuthorizationError)
