"""The subcommands that look at the master."""

import io
import json
import time

from twisted.trial.unittest import SynchronousTestCase

from tmaster.cli.main import COMMANDS, load_command, main
from tmaster.cli.terminal import Terminal

from ..client.scripted import Failed, ScriptedMaster, failure, ok
from .support import HOSTILE, tmaster, unsafe_in

JID = "20260102030405000001"


class Case(SynchronousTestCase):
    def setUp(self):
        self.master = ScriptedMaster(self)
        self.functions = self.master.functions

    def command(self, *words):
        return tmaster("-c", self.master.config, *words)


class MainTests(SynchronousTestCase):
    def test_every_command_has_help(self):
        for name in COMMANDS:
            self.assertIn(f"usage: tmaster {name}", load_command(name)[1].format_help())
            self.assertIn(name, tmaster("--help").out)

    def test_a_mistyped_command_gets_a_suggestion(self):
        self.assertEqual(tmaster("keys"), (64, "", "tmaster: no command 'keys'; did you mean key?\n"))


class JobsTests(Case):
    def setUp(self):
        super().setUp()
        self.job = {"Function": "cmd.run", "Target": "*", "User": "ann"}
        self.job["Arguments"] = ["ls -l", HOSTILE, {"cwd": "/", "__kwarg__": True}]
        jobs = [{"JID": JID, **self.job}]
        jobs += ({"JID": str(int(JID) + number), "Function": "runner.master.status"} for number in range(1, 200))
        self.functions["jobs.list_jobs_filter"] = lambda count: jobs[-count:]
        self.functions["held.list"] = lambda: [
            {"jid": JID, "user": "ann", "fun": "cmd.run", "expires": time.time() + 86400 * 2.5, "minions": ["away"]}
        ]

    def test_the_masters_own_calls_do_not_crowd_out_jobs(self):
        lines = self.command("jobs").out.splitlines()
        self.assertEqual((len(lines), unsafe_in(lines[1])), (2, []))
        self.assertRegex(lines[1], rf'^{JID}  2026-01-0. .* ann +\* +- +cmd.run "ls -l" .* cwd=/$')
        self.assertEqual(len(json.loads(self.command("jobs", "--all", "-n3", "--out=json").out)), 3)
        self.assertEqual(self.command("jobs", "--function", "state.*").err, "No jobs.\n")

    def test_show_accounts_for_every_minion(self):
        job = {**self.job, "Minions": ["a", "b", "away", "mute"], "Result": {"a": ok(1), "b": failure(2)}}
        self.functions["jobs.list_job"] = lambda jid: job if jid == JID else {"Result": {}}
        status, out, err = self.command("jobs", "show", "--out=json")
        self.assertEqual((status, json.loads(out), unsafe_in(err)), (1, {"a": 1, "b": 2}, []))
        self.assertRegex(err, r"1 no return yet +mute\n +1 held +away")
        self.functions["jobs.master"] = list
        self.assertIn("no job '1'", self.command("jobs", "show", "1").err)

    def test_held_jobs_are_listed(self):
        self.assertRegex(self.command("jobs", "held").out, rf"{JID} +ann +cmd.run +2d \d+h +away")


class MinionsTests(Case):
    def test_filters(self):
        self.functions["master.minions"] = lambda: {
            "web10": {"connected": False, "address": None},
            "web9": {"connected": True, "address": "::1"},
            "db": {"connected": True, "address": "::1"},
        }
        self.functions["master.preview"] = lambda **_: {"minions": ["web9", "web10"]}
        self.assertEqual(
            self.command("minions", "web*").out,
            "ID     STATE      ADDRESS\nweb9   connected  ::1\nweb10  away       -\n",
        )
        self.assertEqual(list(json.loads(self.command("minions", "--away", "--out=json").out)), ["web10"])


class RunnerTests(Case):
    def test_arguments_and_failure(self):
        self.functions["test.arg"] = lambda *args, **kwargs: [args, kwargs]
        self.assertEqual(
            json.loads(self.command("runner", "test.arg", "1", "a=[b]", "--out=json").out), [[1], {"a": ["b"]}]
        )
        self.assertEqual(self.command("runner", "no.such"), (1, "", "tmaster: 'no.such' is not available.\n"))

    def test_an_orchestration_is_shown_as_states(self):
        below = {"out": "highstate", "ret": {"web": {"a_|-inner_|-inner_|-b": {"result": False}}}}
        steps = {"salt_|-step_|-step_|-state": {"result": False, "changes": below}}
        self.functions["state.orch"] = lambda: {"outputter": "highstate", "data": {"master": steps}, "retcode": 1}
        status, out, _ = self.command("runner", "state.orch")
        self.assertEqual(status, 1)
        self.assertIn(" " * 24 + "ID: inner", out)

    def test_reload_names_what_needs_a_restart(self):
        self.functions["master.reload"] = lambda: {"applied": ["file_roots"], "needs_restart": ["ret_port"]}
        self.assertEqual(self.command("reload").out, "Applied: file_roots\nNeeds a restart: ret_port\n")

    def test_a_refused_configuration_is_explained(self):
        refusal = "Exception occurred in runner master.reload: ConfigError: master:5: timeout: expected a number"
        self.functions["master.reload"] = lambda: Failed(refusal)
        expected = "tmaster: the master keeps its old configuration:\nmaster:5: timeout: expected a number\n"
        self.assertEqual(self.command("reload"), (78, "", expected))


class EventsTests(Case):
    def test_one_safe_line_for_each_event(self):
        master, out = self.master, io.StringIO()

        class FiresOnceListening(io.StringIO):
            def write(self, text):
                for tag in ("other", "app/unreadable\n", f"app/\n{HOSTILE}", "app/2"):
                    master.fire(tag, {"text": HOSTILE})

        terminal = Terminal(io.StringIO(), out, FiresOnceListening())
        self.assertEqual(main(["events", "-c", master.config, "app/*", "-n", "2"], terminal), 0)
        self.assertEqual(unsafe_in(out.getvalue()), [])
        self.assertEqual(
            [json.loads(line.split("\t")[1]) for line in out.getvalue().splitlines()], [{"text": HOSTILE}] * 2
        )
