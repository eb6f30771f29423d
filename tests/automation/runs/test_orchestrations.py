"""What is particular to tmaster's orchestrations. The interop group `orchestration` compares the rest with Salt."""

import json

from tmaster.access.operator import Operator, Proof
from tmaster.automation.runs.control import NoSuchRun, WrongMoment
from tmaster.client import CallFailed
from tmaster.errors import AuthorizationError
from tmaster.sansio.acl import Acl

from .support import RunCase, statuses


def job(name, **more):
    arguments = {"name": "mark.it", "tgt": "a", "arg": [name], **more}
    return f"{name}: {json.dumps({'salt.function': [{key: value} for key, value in arguments.items()]})}\n"


def wait(name, **more):
    arguments = {"name": "back/*", "id_list": ["a"], "timeout": 30, **more}
    return f"{name}: {json.dumps({'salt.wait_for_event': [{key: value} for key, value in arguments.items()]})}\n"


class StepTests(RunCase):
    def test_a_step_cannot_opt_out_of_a_dry_run(self):
        self.begin("a")
        self.minions["a"].functions["state.sls"] = lambda sls, test, **rest: self.marks.append(test)
        self.ended(self.orchestrate("s: {salt.state: [tgt: a, sls: x, test: False]}", test="True"))
        self.assertEqual(self.marks, [True])
        self.assertRaises(CallFailed, self.orchestrate, "", test="perhaps")

    def test_a_batched_step_names_those_that_were_down_and_counts_a_retcode(self):
        self.begin()
        self.master.wait(self.minions["b"].close())
        self.fleet.outcomes["s@c"] = ValueError()
        [step] = self.ended(self.orchestrate(job("s", tgt="*", batch=1)))["steps"]
        self.assertRegex(step["comment"], "failed on minions: c .*\nLeft out of the batch, as they were down: b$")

    def test_a_wait_sees_what_the_step_before_caused_and_nothing_earlier(self):
        self.begin("a")
        mark = self.minions["a"].functions["mark.it"]
        self.minions["a"].functions["mark.it"] = lambda word: (
            self.minions["a"].fire("back/a", {}) if word == "reboot" else mark(word)
        )
        for sls, expected in (
            (job("reboot") + wait("w"), "changed"),
            (job("reboot") + job("other") + wait("w"), "failed"),
            (job("reboot") + wait("first") + wait("w"), "failed"),
        ):
            self.assertEqual(statuses(self.ended(self.orchestrate(sls)))["w"], expected, sls)

    def test_children_carry_the_parent_and_the_user(self):
        self.begin("a")
        inner = {"inner.sls": job("deep") + "r: {salt.runner: [name: test.arg]}"}
        jid = self.orchestrate("n: {salt.runner: [name: state.orch, mods: inner]}", inner)
        outer = self.ended(jid)
        nested, cache = outer["steps"][0]["jid"], self.parts.jobs.cache
        children = [step["jid"] for step in self.show(nested)["steps"]]
        loads = [self.master.wait(cache.load(each)).load for each in (nested, *children)]
        expected = [(outer["user"], {"parent_jid": parent}) for parent in (jid, nested, nested)]
        self.assertEqual([(load["user"], load["metadata"]) for load in loads], expected)
        audit = [json.loads(line) for line in self.master.service.config.audit_path.read_text().splitlines()]
        self.assertEqual([entry.get("parent_jid") for entry in audit if entry.get("jid") == children[0]], [nested])

    def test_pillar_and_secret_results_stay_out_of_events_and_views(self):
        self.begin("")
        jid = self.orchestrate("k: {salt.wheel: [name: key.gen, id_: x, keysize: 2048]}", pillar={"password": "hush"})
        shown = repr([self.ended(jid), [event.data for event in self.master.events]])
        self.assertEqual([word for word in ("hush", "PRIVATE KEY") if word in shown], [])

    def test_without_salt_what_needs_it_fails_and_says_so(self):
        self.begin("")
        for sls in ("s: pkg.installed", "a: test.nop\nb: {test.nop: [prereq: [a]]}"):
            self.assertIn("tmaster.salt_helper", repr(self.ended(self.orchestrate(sls))["result"]))

    def test_a_run_that_starts_itself_ends(self):
        self.begin("")
        self.assertIn("8 deep", repr(self.ended(self.orchestrate("n: {salt.runner: [name: state.orch, mods: o]}"))))


class SteeringTests(RunCase):
    def test_pause_lets_the_step_end_and_holds_the_next_even_in_a_nested_run(self):
        self.begin("a")
        gate = self.fleet.hold("one@a")
        jid = self.orchestrate("n: {salt.runner: [name: state.orch, mods: i]}", {"i.sls": job("one") + job("two")})
        self.master.advance(1)
        self.steer(jid, "pause")
        gate.callback(None)
        self.assertEqual((self.show(jid, after=30)["status"], self.marks), ("paused", ["one@a"]))
        self.steer(jid, "resume")
        self.assertEqual((self.ended(jid)["status"], self.marks), ("succeeded", ["one@a", "two@a"]))
        for action in ("pause", "resume", "approve", "cancel"):
            self.assertRaises(WrongMoment, self.steer, jid, action)

    def test_cancel_kills_and_halt_does_not(self):
        self.begin("a")
        self.fleet.seconds["*"] = 20
        for action, first, kills in (("halt", "changed", 0), ("cancel", "failed", 1)):
            jid = self.orchestrate(job("one") + job("two"))
            self.master.advance(1)
            self.steer(jid, action)
            view = self.ended(jid)
            self.assertEqual((view["status"], statuses(view)), ("cancelled", {"one": first, "two": "skipped"}))
            self.master.advance(1)
            self.assertEqual([each["fun"] for each in self.minions["a"].jobs].count("saltutil.kill_job"), kills)

    def test_any_kind_of_waiting_ends_with_a_cancellation(self):
        self.begin("")
        for sls in (
            wait("s", timeout=9999),
            "s: {test.fail_without_changes: [retry: {interval: 9999}]}",
            "s: {salt.runner: [name: test.sleep, s_time: 9999]}",
        ):
            for action in ("cancel", "halt")[: 1 if "sleep" in sls else 2]:
                jid = self.orchestrate(sls)
                self.master.advance(1)
                self.steer(jid, action)
                self.assertIn("Cancelled by", self.show(jid)["steps"][0]["comment"])

    def test_a_failed_run_is_resumed_from_its_failure_also_inside_a_nested_one(self):
        self.begin("a")
        self.fleet.outcomes["two@a"] = False
        sls = (
            job("zero")
            + "n: {salt.runner: [name: state.orch, mods: i]}\n"
            + job("undo", onfail=["n"])
            + job("last", require=["n"])
        )
        jid = self.orchestrate(sls, {"i.sls": job("one") + job("two")})
        self.assertEqual(list(statuses(self.ended(jid)).values()), ["changed", "failed", "changed", "blocked"])
        self.fleet.outcomes.clear()
        self.marks.clear()
        self.steer(jid, "resume")
        self.assertEqual((self.ended(jid)["result"]["retcode"], self.marks), (0, ["two@a", "last@a"]))
        self.assertEqual(len(self.master.wait(self.parts.jobs.cache.returns(jid))), 2)

    def test_steering_takes_the_right_to_start(self):
        self.begin("a")
        jid, control = self.orchestrate(wait("w")), self.parts.runs.control

        def user(*entries):
            return Operator("eve", Acl(entries), Proof.PASSWORD)

        def for_mods(name):
            return user({"@runner": [{"state.orchestrate": {"args": [name]}}]})

        for operator in (user(".*"), user("@jobs"), for_mods("other")):
            self.assertRaises(AuthorizationError, self.master.wait, control.steer(operator, "pause", jid))
        self.assertRaises(NoSuchRun, self.master.wait, control.show(user(".*"), jid))
        self.assertFalse(self.master.wait(control.show(user("@jobs"), jid))["may_steer"])
        self.assertEqual(self.master.wait(control.steer(for_mods("o"), "pause", jid))["status"], "paused")

    def test_waiting_runs_take_no_turns_and_are_bounded(self):
        self.begin("", {"limits": {"runs": 5, "running_functions": 2}})
        jids = [self.orchestrate(wait("w")) for _ in range(5)]
        self.assertIn("tmaster.limits.runs", str(self.assertRaises(CallFailed, self.orchestrate, wait("w"))))
        self.master.wait(self.master.service.runner("event.send", "back/a", {"id": "a"}))
        self.assertEqual({self.ended(jid)["status"] for jid in jids}, {"succeeded"})
