"""Runs outlast the master, on files. `suites/cluster` has the same property for a change of leader."""

from tmaster.errors import Conflict, StorageError
from tmaster.storage.files.runs import FileRunStore

from .support import CrashProperty, RunCase, statuses


class CrashTests(CrashProperty, RunCase):
    store = FileRunStore

    def crash_site(self, ids):
        self.begin(ids)
        self.leader, self.masters = self.master, [self.master]
        return self.fleet

    def restart(self, revive):
        self.master.stop()
        revive()
        self.master.start()

    def test_a_return_that_comes_after_the_restart_is_collected(self):
        self.begin("a")
        gate = self.fleet.hold("one@a")
        jid = self.orchestrate(
            "{% for n in ('one', 'two') %}\n{{n}}: {salt.function: [name: mark.it, tgt: a, arg: [{{n}}]]}\n{% endfor %}"
        )
        self.master.advance(1)
        self.master.restart()
        self.assertEqual(statuses(self.show(jid, after=100)), {"one": "running", "two": "waiting"})
        gate.callback(None)
        self.assertEqual((self.ended(jid)["status"], self.marks), ("succeeded", ["one@a", "two@a"]))
        self.assertEqual([each["success"] for each in self.master.fired(f"salt/run/{jid}/ret")], [True])

    def test_a_runner_that_was_interrupted_is_not_called_again(self):
        self.begin("")
        jid = self.orchestrate("nap: {salt.runner: [name: test.sleep, s_time: 50]}\nundo: {test.nop: [onfail: [nap]]}")
        self.master.advance(1)
        self.master.restart()
        self.assertEqual(statuses(self.ended(jid)), {"nap": "failed", "undo": "succeeded"})
        self.assertEqual([each["fun"] for each in self.master.fired("salt/run/*/new")].count("runner.test.sleep"), 1)


class FileTests(RunCase):
    def test_a_torn_record_is_dropped_and_damage_is_never_taken_for_that(self):
        self.begin("")
        store, path = FileRunStore(self.cache), self.cache / "runs/open/1"
        middle = store.append("1", 0, b"first", is_open=True)
        store.append("1", middle, b"second", is_open=True)
        self.assertRaises(Conflict, store.append, "1", middle, b"other", is_open=True)
        self.assertEqual((path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777), (0o600, 0o700))
        whole = path.read_bytes()
        for place in range(len(whole)):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            self.assertRaises(StorageError, store.read, "1", 0)
        for size in range(middle, len(whole)):
            path.write_bytes(whole[:size])
            self.assertEqual(store.read("1", 0), ([(0, b"first")], middle))
        store.append("1", middle, b"last", is_open=False)
        self.assertEqual((store.jids(is_open=True), len(store.read("1", 0).records)), ([], 2))
        store.expire(2**40)
        self.assertEqual(store.read("1", 0).records, [])
