"""Rollouts, and cancelling an ordinary job."""

from tmaster.access import JobRequest
from tmaster.access.operator import Operator, Proof
from tmaster.errors import AuthorizationError
from tmaster.sansio.acl import Acl
from tmaster.sansio.runs.sweep import Pace
from tmaster.sansio.targeting import Target

from .support import RunCase, minions_by_status


class RolloutTests(RunCase):
    def waves(self, jid):
        return ["".join(each["tgt"]) for each in self.master.fired(f"salt/job/{jid}/new")]

    def test_windows_and_stages(self):
        self.begin("abcde")
        for size, waves in ((2, "ab cd e"), ("60%", "abc de"), ("1%", "a b c d e"), ("1,40%", "a bc de")):
            jid = self.roll_out(size)
            self.assertEqual((self.ended(jid)["status"], self.waves(jid)), ("succeeded", waves.split()))
        job = self.master.wait(self.parts.jobs.cache.load(jid))
        self.assertEqual((job.load["tgt"], sorted(job.minions), len(self.master.returns(jid))), ("*", list("abcde"), 5))

    def test_a_slow_minion_keeps_its_slot_and_holds_up_the_next_stage(self):
        self.begin("abcde")
        self.fleet.seconds["it@a"] = 60
        for size, waves in ((2, "ab c d e"), ("2,2", "ab")):
            jid = self.roll_out(size)
            self.master.advance(50)
            self.assertEqual(self.waves(jid), waves.split())
            self.assertEqual(self.ended(jid)["status"], "succeeded")

    def test_past_the_threshold_the_rest_is_skipped_until_it_is_resumed(self):
        self.begin("abcde")
        self.fleet.outcomes |= {"it@a": ValueError(), "it@c": ValueError()}
        for size in (1, "1,1"):
            for limit, skipped in ((0, "bcde"), (2, None), (None, None), ("20%", "de")):
                jid = self.roll_out(size, limit)
                self.assertEqual(minions_by_status(self.ended(jid)).get("skipped"), skipped)
        self.fleet.outcomes.clear()
        self.marks.clear()
        self.steer(jid, "resume")
        self.assertEqual((self.ended(jid)["status"], self.marks), ("succeeded", [f"it@{id}" for id in "acde"]))

    def test_only_those_who_answer_the_ping_get_the_job(self):
        self.begin()
        self.minions["b"].stall()
        self.master.wait(self.minions["c"].close())
        view = self.ended(self.roll_out(5, 0, target=list("abcz")))
        self.assertEqual(
            (view["steps"][0]["absent"], self.marks), ({"b": "silent", "c": "away", "z": "unknown"}, ["it@a"])
        )

    def test_a_pause_a_health_check_and_an_approval_stand_between_stages(self):
        self.begin()
        self.fleet.outcomes["well@b"] = False
        jid = self.roll_out(1, pause=30, health=["mark.it", "well"], approve=True)
        self.assertEqual((self.show(jid, after=25)["status"], self.marks), ("running", ["it@a", "well@a"]))
        self.master.restart()
        self.assertEqual((self.show(jid, after=100)["status"], len(self.marks)), ("awaiting approval", 2))
        self.steer(jid, "approve")
        view = self.ended(jid)
        self.assertEqual((view["status"], self.marks[2:]), ("failed", ["it@b", "well@b"]))
        self.assertRegex(view["steps"][0]["comment"], "1 skipped; the health check mark.it .* failed on b")
        self.fleet.outcomes.clear()
        self.steer(jid, "resume")
        self.assertEqual((self.show(jid, after=40)["status"], self.marks[4:]), ("awaiting approval", ["well@b"]))

    def test_steering(self):
        self.begin()
        self.fleet.seconds["*"] = 10
        jid = self.roll_out(1)
        self.master.advance(1)
        self.steer(jid, "pause")
        self.assertEqual(minions_by_status(self.show(jid, after=30)), {"succeeded": "a", "waiting": "bc"})
        self.steer(jid, "resume")
        self.master.advance(1)
        self.steer(jid, "cancel")
        self.assertEqual(minions_by_status(self.ended(jid)), {"succeeded": "a", "cancelled": "b", "skipped": "c"})

    def test_every_part_needs_its_right(self):
        self.begin()
        control, order = self.parts.runs.control, JobRequest(Target("[ab]"), "mark.it")

        def start(rights, **pace):
            return self.master.wait(
                control.roll_out(Operator("eve", Acl(rights), Proof.PASSWORD), order, Pace(["1"], **pace))
            )

        enough = [{"L@a,b": ["mark.it", "test.ping"]}]
        self.assertRaises(AuthorizationError, start, [{"a": [".*"]}])
        self.assertRaises(AuthorizationError, start, enough, health=["cmd.run", "id"])
        jid = start(enough, approve=True)
        self.master.advance(1)
        stranger = Operator("mal", Acl([{"a": [".*"]}]), Proof.PASSWORD)
        self.assertRaises(AuthorizationError, self.master.wait, control.steer(stranger, "approve", jid))
        self.master.wait(control.steer(Operator("bob", Acl(enough), Proof.PASSWORD), "approve", jid))
        self.assertEqual(self.ended(jid)["status"], "succeeded")


class OrdinaryJobTests(RunCase):
    def test_cancelling_kills_it_where_it_runs_and_records_that(self):
        self.begin("ab")
        self.fleet.hold("it@a")
        jid = self.master.publish("*", "mark.it")
        self.master.advance(1)
        stranger = Operator("mal", Acl(["test.*"]), Proof.PASSWORD)
        self.assertRaises(AuthorizationError, self.master.wait, self.parts.runs.control.steer(stranger, "cancel", jid))
        self.assertEqual(self.steer(jid, "cancel")["killed"], ["a"])
        self.assertRegex(self.master.returns(jid)["a"], "^Cancelled by ")
        self.assertEqual([each["retcode"] for each in self.master.fired(f"salt/job/{jid}/ret/a")], [137])
