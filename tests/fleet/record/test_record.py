"""The daily questions, asked of a whole master through the command and the API."""

import contextlib
import json

from twisted.internet.defer import Deferred

from tmaster.client import master as client_side
from tmaster.client.minion import KeyPending
from tmaster.fleet.record import keeper
from tmaster.storage.record import writing

from ...cli.support import HOSTILE, tmaster, unsafe_in
from ...content.pillar.site import write
from ...storage.contracts.record import states
from ...web.site import WebCase

DRY = {"test": True, "__kwarg__": True}


class RecordCase(WebCase):
    def setUp(self):
        self.serve("web1", "web2", "db1")
        (self.master.folder / "master").write_text(json.dumps(self.master.config))
        self.patch(
            client_side,
            "request",
            lambda _, load, timeout: self.master.send({"enc": "clear", "version": 3, "load": load}),
        )
        self.file = self.master.service.config.process.state_dir / "record.sqlite"

    def command(self, *words, status=0):
        outcome = tmaster("-c", str(self.master.folder), *words)
        self.assertEqual(outcome.status, status, outcome.err)
        return outcome.out + outcome.err

    def listed(self, *flags):
        return list(json.loads(tmaster("-c", str(self.master.folder), "minions", *flags, "--out=json").out))

    def report(self, id, *args, jid="req", fun="state.apply", **results):
        """With the jid `req`, as `salt-call` does."""
        retcode = 2 * ("failed" in results.values())
        load = {"jid": jid, "fun": fun, "fun_args": list(args), "return": states(**results), "retcode": retcode}
        self.master.wait(self.minions[id].request("_return", out="highstate", **load))
        self.master.advance(0.1)

    def apply(self, *args, **by_minion):
        for id in by_minion:
            self.minions[id].functions["state.apply"] = lambda *_, **__: Deferred()
        jid = self.master.publish(list(by_minion), "state.apply", *args, tgt_type="list")
        for id, results in by_minion.items():
            self.report(id, *args, jid=jid, **results)
        return jid


class QuestionTests(RecordCase):
    def test_who_failed_and_who_drifted(self):
        self.apply(web1={"x": "failed"}, web2={"x": "changed"})
        jid = self.apply(DRY, web1={"x": "ok"}, web2={"x": "would"})
        self.report("db1", "test=True", x="failed", y="would")
        self.assertEqual([self.listed("--failed"), self.listed("--drifted")], [["web1"], ["db1", "web2"]])
        self.assertEqual(self.listed("w*", "--drifted"), ["web2"])
        self.assertRegex(self.command("jobs", "show", jid), r"1 succeeded +web1\n +1 would change +web2")
        self.report("web2", "other", z="ok")
        self.report("db1", x="changed")
        self.report("web1", fun="state.show_highstate", x="ok")
        self.assertEqual([self.listed("--failed"), self.listed("--drifted")], [["web1"], ["web2"]])
        self.master.advance(5)
        metrics = self.call("GET", "/metrics", token=self.admin).body.decode()
        self.assertIn('minions_health{condition="drifted"} 1', metrics)
        self.assertEqual(self.get("/master/health")["history"][-1]["failed"], 1)

    def test_only_a_highstate_makes_a_failed_one_good(self):
        self.report("web1", x="failed")
        for args in (["motd"], ["mods=motd"], [{"mods": "motd"}]):
            self.report("web1", *args, y="ok")
            self.assertEqual(self.listed("--failed"), ["web1"])
        self.assertRegex(self.command("minions", "--failed"), "highstate: 1 failed")
        self.assertRegex(
            self.command("minions", "show", "web1"), r"Last run +motd: .*\n +Highstate +highstate: 1 failed"
        )
        self.report("web1", x="ok")
        self.assertEqual(self.listed("--failed"), [])

    def test_only_a_run_of_the_same_states_mends_drift(self):
        self.report("web1", DRY, x="would")
        self.report("web2", DRY, fun="state.sls_id", x="would")
        for args in (["mods=motd"], ["exclude=web"], [{"saltenv": "dev"}]):
            self.report("web1", *args, y="ok")
        self.report("web2", fun="state.sls_id", y="ok")
        self.assertEqual(self.listed("--drifted"), ["web1", "web2"])

    def test_a_runner_that_died_with_its_master_is_not_running(self):
        self.master.parts.record.keeper.job_saved(
            "1", {"fun": "runner.site.work", "tgt": "memory_master"}, ["memory_master"]
        )
        self.master.advance(1)
        self.master.restart()
        self.assertRegex(self.command("jobs", "--since=1d", "--all"), r"1 no return +runner.site.work")

    def test_who_is_unseen_or_cannot_connect(self):
        self.master.wait(self.minions["web2"].close())
        with contextlib.suppress(KeyPending):
            self.master.wait(self.master.minion("new").sign_in())
        write(self.master.pillars, {"top.sls": "base: {db1: [missing]}"})
        self.master.wait(self.minions["db1"].refresh_pillar())
        self.master.advance(3)
        self.assertEqual([self.listed("--unseen", "2"), self.listed("--unseen", "7d")], [["web2"], []])
        self.assertRegex(self.command("minions", "--blocked"), r"db1 +pillar fails .*\nnew +key pending +never")
        self.assertRegex(self.command("minions", "show", "web2"), r"away\n.* ago\n +Address +127.0.0.1")
        self.command("minions", "show", "nobody", status=2)

    def test_what_ran_where_and_for_whom_outlives_the_job_cache(self):
        failed = self.apply(web1={HOSTILE: "failed"}, web2={"x": "ok"})
        self.run_one(self.log_in("intern"), client="local", tgt="web2", fun="test.ping")
        self.master.parts.jobs.cache._store.expire(2**33, 100)
        self.assertRegex(
            self.command("jobs", "--minion", "web1", "--since", "1d"), rf"FUNCTION\n{failed} .* failed +state.apply\n$"
        )
        self.assertRegex(self.command("jobs", "--user", "intern"), r"FUNCTION\n.* intern .* 1 succeeded +test.ping\n$")
        self.assertRegex(self.command("jobs", "--failed"), r"FUNCTION\n.* 1 failed, 1 succeeded +state.apply\n$")
        self.assertRegex(self.command("jobs", "show", failed, status=1), r"failed +web1\n")
        self.assertEqual(self.get(f"/master/jobs/{failed}")["returns"]["web1"]["verdict"], "failed")
        self.assertEqual(unsafe_in(self.command("minions", "show", "web1") + self.command("states")), [])

    def test_which_state_is_slowest(self):
        jid = self.apply(web1={"longest": "ok", "x": "changed"}, web2={"x": "changed"})
        self.assertRegex(
            self.command("states", "--slow", "-n1"), r"\n1 +0 +0 +70 ms +70 ms +web +file.managed +longest\n$"
        )
        self.assertRegex(self.command("states", "--changed"), r"ID\n2 .* x\n$")
        self.assertRegex(
            self.command("jobs", "show", jid, "--out=profile"), r"10.000 +Changed +file.managed +x\n +70.000"
        )
        self.assertRegex(self.command("jobs", "show", jid, "--out=txt"), r"^web1: \{'file_.*\nweb2: \{")

    def test_a_runner_is_listed_while_it_runs_and_with_its_arguments(self):
        self.master.service.add_runner("site.work", lambda what, password: gate)
        gate = Deferred()
        self.run_one(client="runner_async", fun="site.work", arg=["this"], kwarg={"password": "hunter2"})
        self.master.advance(2.1)
        self.assertRegex(self.command("jobs", "--user=admin", "--all"), r"running +runner.site.work this password=")
        gate.callback(True)
        self.assertRegex(listing := self.command("jobs", "--all"), r"1 succeeded +runner.site.work this password=")
        self.assertNotIn("hunter2", listing)

    def test_each_user_sees_only_what_the_acl_allows(self):
        self.apply(web1={"x": "failed"})
        intern = self.log_in("intern")
        self.run_one(intern, client="local", tgt="web1", fun="test.ping")
        health = self.get("/master/health", intern)
        self.assertEqual((health["counts"]["all"], health["counts"]["failed"], health["history"]), (2, 0, None))
        self.assertIsNone(self.get("/master/minions/web1", intern)["last_run"])
        for query, funs in {"minion=web1": ["test.ping"], "user=root": [], "failed=true": []}.items():
            self.assertEqual([job["fun"] for job in self.get(f"/master/record/jobs?{query}", intern)["jobs"]], funs)
        self.assertRefused(self.call("GET", "/master/record/states", token=intern), 403)
        self.assertRefused(self.call("GET", "/master/record/jobs?since=soon", token=intern), 400, "since")

    def test_why_a_minion_is_silent(self):
        self.master.wait(self.minions["db1"].close())
        for id, running in (("web1", {"pid": 1}), ("web2", {})):
            self.minions[id].functions |= {"test.ping": Deferred, "saltutil.find_job": lambda jid, it=running: it}
        for options, why in (({}, "away"), ({"metadata": {"hold": 60}}, "held")):
            jid = self.master.publish("*", "test.ping", **options)
            self.master.advance(1)
            found = self.call("POST", f"/master/jobs/{jid}/find", {}, self.admin).json["silent"]
            self.assertEqual(found, {"db1": why, "web1": "at_work", "web2": "lost"})


class KeepingTests(RecordCase):
    def test_a_lost_or_damaged_file_is_made_again(self):
        self.apply(web1={"x": "failed"})
        self.assertEqual(self.listed("--failed"), ["web1"])
        self.file.unlink()
        self.assertEqual(self.listed("--failed"), ["web1"])
        self.master.stop()
        self.file.write_bytes(b"not a database" * 1000)
        self.master.start()
        self.assertEqual(self.listed("--failed"), ["web1"])

    def test_what_a_crash_kept_from_the_record_is_taken_from_the_job_cache(self):
        self.minions["web1"].functions["state.apply"] = Deferred
        jid = self.master.publish("web1", "state.apply")
        self.master.reactor.advance(200)
        self.apply(web2={"x": "ok"})
        self.master.advance(1.1)
        patches = [self.patch(writing, name, lambda *args, **kwargs: None) for name in ("add", "mark")]
        self.report("web1", jid=jid, x="failed")
        self.report("db1", x="failed")
        self.master.stop()
        for patch in patches:
            patch.restore()
        self.master.start()
        self.assertEqual(self.listed("--failed"), ["db1", "web1"])

    def test_a_flood_is_delayed_and_not_lost(self):
        self.patch(keeper, "MAX_WAITING", 1)
        self.apply(web1={"x": "failed"}, web2={"x": "failed"})
        self.assertEqual(self.listed("--failed"), ["web1", "web2"])

    def test_a_new_host_does_not_inherit_a_failure(self):
        self.apply(web1={"x": "failed"})
        self.command("key", "delete", "web1", "-y")
        self.master.enrol("web1", key=self.minions["web2"].key)
        self.assertEqual(self.listed("--failed"), [])
