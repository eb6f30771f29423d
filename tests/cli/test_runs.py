"""The command and the blocking client on orchestrations and rollouts, against a master in memory."""

import io
import json
import signal

from tmaster.cli.main import main
from tmaster.cli.terminal import Terminal
from tmaster.client import Client, Order
from tmaster.client import master as client_side

from ..automation.runs.support import RunCase, minions_by_status
from ..content.pillar.site import write
from .support import HOSTILE, tmaster, unsafe_in


class Broken(io.StringIO):
    def __init__(self, error):
        super().__init__()
        self.error = error

    def write(self, text):
        raise self.error


class RunCommandTests(RunCase):
    def setUp(self):
        self.begin()
        self.fleet.seconds["*"] = 2
        self.config = str(write(self.master.folder, {"master": json.dumps(self.master.config)}))
        self.patch(client_side, "request", self.request)
        self.on_request = lambda: None

    def request(self, settings, load, timeout):
        self.on_request()
        return self.master.send({"enc": "clear", "version": 3, "load": load})

    def command(self, *words):
        return tmaster("-c", self.config, *words)

    def latest(self):
        return self.ended(self.master.fired("salt/run/*/plan/created")[-1]["jid"])

    def interrupt_at(self, mark, number, handler=signal.SIG_DFL):
        self.addCleanup(signal.signal, number, signal.signal(number, handler))
        self.marks.clear()
        once = [number]
        self.on_request = lambda: mark in self.marks and once and signal.raise_signal(once.pop())

    def test_a_batch_stops_at_a_failure(self):
        self.fleet.outcomes["it@a"] = ValueError()
        status, _, err = self.command("run", "*", "mark.it", "-b", "1", "--failhard")
        self.assertEqual(status, 1)
        self.assertRegex(err, "2 skipped +b, c")

    def test_a_signal_prints_what_there_is_and_starts_no_more(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            self.interrupt_at("it@b", number)
            status, out, err = self.command("run", "*", "mark.it", "-b1", "--static", "--out=json")
            self.assertEqual((status, json.loads(out)), (128 + number, {"a": True}))
            self.assertRegex(err, "Still running on b.*\nNever started on c")
            self.assertEqual(minions_by_status(self.latest()), {"succeeded": "ab", "skipped": "c"})

    def test_it_outlasts_its_terminal(self):
        self.interrupt_at("it@b", signal.SIGHUP)
        terminal = Terminal(io.StringIO(), out := io.StringIO(), Broken(OSError("Input/output error")))
        self.assertEqual(main(["run", "-c", self.config, "*", "mark.it", "-gb1"], terminal), 129)
        self.assertEqual((out.getvalue(), self.latest()["status"]), ("a:\n    True\n", "succeeded"))
        self.interrupt_at("it@b", signal.SIGHUP, signal.SIG_IGN)
        self.assertEqual(self.command("run", "*", "mark.it", "-b1").status, 0)

    def test_a_closed_pipe_stops_a_batch_and_says_so(self):
        terminal = Terminal(io.StringIO(), Broken(BrokenPipeError()), err := io.StringIO())
        self.assertEqual(main(["run", "-c", self.config, "*", "mark.it", "-b1"], terminal), 141)
        self.assertIn("Never started on c", err.getvalue())
        self.assertEqual(self.latest()["status"], "cancelled")

    def test_a_rollout_is_left_approved_and_followed(self):
        words = ("run", "*", "mark.it", "-b", "1,2", "--approve", "--health", "mark.it well", "--async")
        jid = self.command(*words).out.split()[-1]
        self.master.advance(10)
        self.assertRegex(self.command("jobs", "runs").out, rf"{jid} .* awaiting approval +1/3 +mark.it")
        self.assertRegex(self.command("jobs", "show", jid).err, r"2 waiting +b, c\nTo go on: tmaster jobs approve")
        self.assertEqual(self.command("jobs", "approve", jid)[:2], (0, f"Approved {jid}\n"))
        status, out, err = self.command("jobs", "show", jid, "--follow", "--out=json")
        self.assertEqual((status, json.loads(out)), (0, dict.fromkeys("abc", True)))
        self.assertIn("Stage 2 of 2 is done.", err)
        self.assertEqual(self.command("jobs", "pause", jid, "1").status, 1)

    def test_an_orchestrations_steps_appear_as_they_start_and_end(self):
        steps = {"one": "test.nop", HOSTILE: {"test.fail_without_changes": [{"comment": HOSTILE}]}}
        write(self.master.states, {"o.sls": "#!json\n" + json.dumps(steps)})
        status, out, err = self.command("runner", "state.orchestrate", "o", "--out=json")
        self.assertEqual((status, json.loads(out)["retcode"], unsafe_in(err)), (1, 1, []))
        self.assertRegex(err, r"running +one \(test.nop\)\n.* succeeded +one, .*: Success!\n.*running.*\n.* failed ")
        jid = self.command("runner", "state.orchestrate", "o", "--async").out.split()[-1]
        status, _, err = self.command("jobs", "show", jid, "-f")
        self.assertEqual(
            (status, unsafe_in(err), err.splitlines()[-1]), (1, [], f"To go on: tmaster jobs resume {jid}")
        )
        self.assertIn("invalid arguments", self.command("runner", "state.orchestrate", "--async").err)

    def test_a_held_job_is_cancelled(self):
        self.master.wait(self.minions["c"].close())
        jid = self.command("run", "c", "mark.it", "--hold", "1h", "--async").out.split()[-1]
        self.assertEqual(self.command("jobs", "cancel", jid)[:2], (0, f"Cancelled {jid}\n"))
        self.assertEqual([self.command("jobs", "cancel", each).status for each in (jid, "1")], [1, 1])

    def test_the_client_starts_no_more_once_its_batch_is_closed(self):
        client, order = Client(self.config), Order("*", "mark.it")
        self.assertEqual([result.minion for result in client.batch(order, 1) if result.ok], list("abc"))
        with client.batch(order, 1) as batch:
            next(iter(batch))
        self.assertEqual(minions_by_status(self.ended(batch.jid)), {"succeeded": "ab", "skipped": "c"})
        for size in (0, "0%", "-1", "many", "nan%", "1.5", "1,,2"):
            self.assertRaises(ValueError, client.batch, order, size)
        self.assertRaises(ValueError, client.batch, order._replace(hold=5), 1)
