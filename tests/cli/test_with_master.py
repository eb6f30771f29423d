"""The command against the real master's functions, so that the two cannot drift apart."""

import json

from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from tmaster.client import master as client_side
from tmaster.fleet.events import Origin
from tmaster.testing import MemoryMaster

from ..client.scripted import folder_for
from .support import tmaster


class MasterCase(SynchronousTestCase):
    def setUp(self):
        self.folder = folder_for(self)
        self.master = MemoryMaster(self.folder).start()
        self.addCleanup(self.master.close)
        (self.folder / "master").write_text(json.dumps(self.master.config))
        self.patch(client_side, "request", self.request)
        self.master.enrol("web")

    def request(self, settings, load, timeout):
        return self.master.send({"enc": "clear", "version": 3, "load": load})

    def command(self, *words):
        status, out, err = tmaster("-c", str(self.folder), *words)
        self.assertEqual(status, 0, err)
        return out


class RealMasterTests(MasterCase):
    def test_status(self):
        out = self.command("status")
        self.assertRegex(out, r"^tmaster \S+ on memory_master, up .*\n  minions +1 connected\n  keys +1 accepted\n")
        self.assertNotRegex(out, r" 0\n")

    def test_a_key_moves_through_its_states(self):
        def states():
            return [key["state"] for key in json.loads(self.command("key", "--out=json"))]

        for action, source, expected in (("reject", "accepted", "rejected"), ("accept", "rejected", "accepted")):
            self.command("key", action, "web", "--state", source, "-y")
            self.assertEqual(states(), [expected])
        self.command("key", "delete", "web", "-y")
        self.assertEqual(states(), [])

    def test_a_job_is_listed_and_shown(self):
        self.assertEqual(self.command("run", "w*", "--preview"), "- web\n")
        jid = self.command("run", "w*", "test.ping", "--async").split()[-1]
        self.master.advance(1)
        self.assertRegex(self.command("jobs"), rf"\n{jid} .* w\* +1 succeeded +test.ping\n$")
        self.assertEqual(self.command("jobs", "show"), "web:\n    True\n")

    def start_runner(self, function):
        self.master.service.add_runner("site.work", function)
        self.master.command("runner", fun="site.work", kwarg={})
        return self.master.fired("salt/run/*/new")[-1]["jid"]

    def show(self, jid):
        return tmaster("-c", str(self.folder), "jobs", "show", jid)

    def test_a_runner_is_shown_while_it_runs_and_when_it_has_failed(self):
        work = Deferred()
        jid = self.start_runner(lambda: work)
        for seconds in (0, 3):
            self.master.advance(seconds)
            self.assertRegex(self.show(jid).err, r"runner.site.work on memory_master .*\n +1 still running")
        steps = {"salt_|-step_|-step_|-state": {"result": False, "comment": "no minions"}}
        work.callback({"outputter": "highstate", "data": {"memory_master": steps}, "retcode": 1})
        status, out, err = self.show(jid)
        self.assertEqual((status, "Comment: no minions" in out, "1 failed" in err), (1, True, True), err)

    def test_a_runner_that_a_stop_cut_short_has_failed(self):
        jid = self.start_runner(Deferred)
        self.master.restart()
        status, out, err = self.show(jid)
        self.assertEqual((status, "interrupted" in out, "1 failed" in err), (1, True, True), err)

    def test_a_runner_that_left_no_result_is_known(self):
        self.master.parts.base.events.fire("salt/run/77/new", {"fun": "runner.state.orch"}, Origin.TOOL)
        self.master.advance(3)
        status, _, err = self.show("77")
        self.assertEqual((status, "1 no result" in err, "killed" in err), (1, True, True), err)

    def test_a_job_is_held_and_cancelled(self):
        accepted = self.master.service.config.process.pki_dir / "minions"
        (accepted / "away").write_bytes((accepted / "web").read_bytes())
        self.master.advance(1)
        self.assertRegex(self.command("minions"), r"away +away +-\nweb +connected +127.0.0.1")
        jid = self.command("run", "*", "test.ping", "--async", "--hold", "2d").split()[-1]
        self.master.advance(1)
        self.assertRegex(self.command("jobs", "held"), rf"{jid} .* test.ping .* away\n$")
        self.command("jobs", "cancel", jid)
        self.assertEqual(self.command("jobs", "held"), "")
