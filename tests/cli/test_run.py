import json
import os
import signal
import subprocess
import sys

from twisted.trial.unittest import SynchronousTestCase

import tmaster as package

from ..client.scripted import NO_ANSWER, ScriptedMaster, closed_port, failure, ok, write_config
from .support import HOSTILE, tmaster, unsafe_in


class Case(SynchronousTestCase):
    def setUp(self):
        self.master = ScriptedMaster(self)
        self.master.answers = {"web1": ok("same"), "web2": ok("same"), "web3": ok("same")}

    def command(self, *words, **options):
        return tmaster("run", "-c", self.master.config, *words, **options)


class RunTests(Case):
    def test_answers_go_to_the_pipe_and_the_summary_does_not(self):
        status, out, err = self.command("*", "cmd.run")
        self.assertEqual((status, out), (0, "web1:\n    same\nweb2:\n    same\nweb3:\n    same\n"))
        self.assertRegex(err, r"^\nJob 20260102030405000001: 3 minions in .*\n  3 succeeded  web\[1-3\]\n$")
        self.assertEqual(self.command("*", "cmd.run", "-q").err, "")

    def test_the_summary_names_who_did_not_succeed(self):
        self.master.answers |= {"bad": failure("no"), "mute": NO_ANSWER}
        self.master.away = ["web3"]
        status, out, err = self.command("*", "cmd.run", "--static", "--out=json")
        self.assertEqual((status, json.loads(out)["web3"]), (1, "Minion did not return. [Not connected]"))
        self.assertEqual(
            [" ".join(line.split()) for line in err.splitlines()[2:]],
            ["2 succeeded web1, web2", "1 failed bad", "1 no response mute", "1 not connected web3"],
        )
        self.assertNotIn("web3", self.command("*", "cmd.run", "--hide-timeout").out)

    def test_flags_go_anywhere_until_two_dashes(self):
        tmaster(
            "-c", self.master.config, "run", "os|Deb", "-G", "cmd.run", "1", "--delimiter=|", "k=v", "--", "-t", "--"
        )
        load = self.master.published[0]
        self.assertEqual(
            (load["tgt"], load["tgt_type"], load["kwargs"]["delimiter"], load["arg"]),
            ("os|Deb", "grain", "|", [1, "-t", "--", {"k": "v", "__kwarg__": True}]),
        )

    def test_lists_and_several_functions(self):
        self.command("-L", "web1, web2", "cmd.run,test.echo", "ls,hello", "--return", "syslog")
        load = self.master.published[0]
        self.assertEqual(
            [load[name] for name in ("tgt", "fun", "arg", "ret")],
            [["web1", "web2"], ["cmd.run", "test.echo"], [["ls"], ["hello"]], "syslog"],
        )

    def test_identical_answers_are_grouped(self):
        self.master.answers |= {"one": ok(1), "true": ok(True)}
        out = self.command("*", "cmd.run", "--group").out
        self.assertEqual(out, "web[1-3] (3 minions):\n    same\none:\n    1\ntrue:\n    True\n")
        groups = json.loads(self.command("*", "cmd.run", "-g", "--out", "json").out)
        self.assertEqual(groups[0], {"minions": ["web1", "web2", "web3"], "status": "succeeded", "return": "same"})

    def test_states_group_whatever_their_times(self):
        self.master.answers = {
            name: ok({"a_|-b_|-b_|-c": {"result": True, "duration": len(name)}}, out="highstate")
            for name in ("a", "bb")
        }
        out = self.command("*", "state.apply", "-g").out
        self.assertEqual((out.count("Summary"), out.splitlines()[0]), (1, "a, bb (2 minions):"))

    def test_a_held_job_is_no_failure(self):
        self.master.away = ["web3"]
        status, _, err = self.command("*", "cmd.run", "--hold", "2h")
        self.assertEqual((status, self.master.published[0]["kwargs"]["metadata"]), (0, {"hold": 7200}))
        self.assertRegex(err, "1 held +web3")

    def test_async_prints_the_jid(self):
        self.assertEqual(
            self.command("*", "cmd.run", "--async").out, "Executed command with job ID: 20260102030405000001\n"
        )

    def test_a_preview_runs_nothing(self):
        self.master.functions["master.preview"] = lambda **_: {"minions": ["b", "a"], "missing": [], "connected": ["a"]}
        status, out, err = self.command("*", "cmd.run", "--preview")
        self.assertEqual((status, out, self.master.published), (0, "- a\n- b\n", []))
        self.assertIn("Not connected: b", err)

    def test_exit_statuses(self):
        self.assertEqual(self.command("-L", "nobody", "test.ping").status, 2)
        self.master.refusals = {"publish": "AuthorizationError"}
        self.assertEqual(self.command("*", "test.ping").status, 77)
        write_config(self.master.folder, closed_port(self))
        self.assertEqual(self.command("*", "test.ping").status, 69)
        (self.master.folder / "master").write_text("a: [")
        self.assertEqual(self.command("*", "test.ping").status, 78)

    def test_flags_that_would_do_nothing_are_refused(self):
        for flags in (
            "--max-failures 1", "--async -s", "--approve", "--async -t 0",
            "--hold 1h -b 1", "--hold 0", "--hold soon", "-b 0",
            "-b 1 --max-failures x", "--username ann", "--metadata 1", "-G -E", "--state-verbose=perhaps",
        ):  # fmt: skip
            self.assertEqual(self.command("*", "cmd.run", *flags.split()).status, 64, flags)
        self.assertIn("quotes", self.command("a.txt", "docs", "test.ping").err)
        self.assertEqual(self.master.requests, [])

    def test_minions_cannot_reach_the_terminal(self):
        self.master.answers = {HOSTILE: failure({HOSTILE: [HOSTILE]})}
        for flags in ([], ["-g"], ["--out=json"], ["--out=yaml"], ["--out=highstate"]):
            _, out, err = self.command("*", "cmd.run", *flags)
            self.assertEqual(unsafe_in(out + err), [])
            self.assertIn("title", out)

    def test_a_terminal_gets_colour_and_a_bar_that_is_erased(self):
        self.master.answers["web2"] = NO_ANSWER
        _, out, err = self.command("*", "cmd.run", screen=True)
        self.assertIn("\x1b[32msame", out)
        self.assertRegex(err, r"[0-2]/3 .* waiting for web.*\r\x1b\[K")
        self.assertNotIn("\x1b", self.command("*", "cmd.run", "--no-color", screen=True).out)


class EarlyEndTests(Case):
    def test_a_runner_says_that_it_goes_on(self):
        self.addCleanup(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_DFL))
        self.master.functions["state.orch"] = lambda: signal.raise_signal(signal.SIGTERM)
        status, _, err = tmaster("runner", "-c", self.master.config, "state.orch")
        self.assertEqual((status, "goes on in the master" in err), (143, True))


class LoginTests(Case):
    def login(self):
        return {name: value for name, value in self.master.published[-1]["kwargs"].items() if name != "delimiter"}

    def test_it_asks_for_what_is_missing(self):
        self.command("-a", "pam", "*", "cmd.run", typed="ann\nright\n")
        self.assertEqual(self.login(), {"eauth": "pam", "username": "ann", "password": "right"})
        self.assertIn("--password", self.command("-a", "pam", "--username=ann", "*", "cmd.run").err)

    def test_a_saved_token_serves_its_owner_until_it_expires(self):
        self.addCleanup(os.umask, os.umask(0))
        self.command("-a", "pam", "-T", "*", "cmd.run", typed="ann\nright\n")
        self.assertEqual((self.master.folder / "salt_token").stat().st_mode & 0o777, 0o600)
        self.assertEqual((self.command("-a", "pam", "*", "cmd.run").status, self.login()), (0, {"token": "abc123"}))
        self.assertIn("password:", self.command("-a", "pam", "--username=bob", "*", "cmd.run").err)
        self.master.tokens.clear()
        self.assertIn("username:", self.command("-a", "pam", "*", "cmd.run").err)

    def test_a_wrong_password_saves_nothing(self):
        self.assertEqual(self.command("-a", "pam", "-T", "*", "cmd.run", typed="ann\nwrong\n").status, 77)
        self.assertFalse((self.master.folder / "salt_token").exists())


class ProcessTests(Case):
    def spawn(self, *words, flags=(), **pipes):
        environment = {**os.environ, "PYTHONPATH": os.path.dirname(package.__path__[0])}
        child = subprocess.Popen(
            [sys.executable, *flags, "-m", "tmaster.cli", "run", "-c", self.master.config, *words],
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **pipes},
            env=environment,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.addCleanup(child.wait)
        self.addCleanup(child.kill)
        return child

    def test_nothing_heavy_is_imported(self):
        out, err = self.spawn("*", "test.ping", flags=["-X", "importtime"]).communicate(timeout=60)
        imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
        self.assertIn("True", out)
        self.assertIn("msgpack", imported)
        self.assertEqual(imported & {"twisted", "zmq", "cryptography", "ssl", "tmaster.config.model"}, set())

    def test_ctrl_c_says_how_to_get_the_rest(self):
        self.master.answers = {"quick": ok(1), "slow": NO_ANSWER}
        child = self.spawn("*", "cmd.run", "-t", "1h")
        self.assertEqual(child.stdout.readline(), "quick:\n")
        child.send_signal(signal.SIGINT)
        _, err = child.communicate(timeout=60)
        self.assertEqual(child.returncode, 130)
        self.assertIn("slow. Its returns: tmaster jobs show 20260102030405000001", err)

    def test_a_closed_pipe_is_quiet(self):
        reader, writer = os.pipe()
        os.close(reader)
        child = self.spawn("*", "cmd.run", stdout=writer)
        os.close(writer)
        self.assertEqual((child.communicate(timeout=60)[1], child.returncode), ("", 141))
