"""`tmaster pillar diff`, against a master in memory."""

import json
import shutil

from twisted.trial.unittest import SynchronousTestCase

from tmaster.client import master as client_side
from tmaster.testing import MemoryMaster

from ..app.daemon.support import snapshot
from ..client.scripted import folder_for
from ..content.pillar.site import write
from .support import HOSTILE, tmaster, unsafe_in

TREE = {
    "top.sls": "base: {'*': [app], 'db*': [db]}",
    "app.sls": "app: {port: 80, hosts: [a, b], id: {{ grains.id }}}",
    "db.sls": "db: {password: old-secret}",
}


class PillarDiffTests(SynchronousTestCase):
    def start(self, **config):
        self.folder = folder_for(self)
        write(self.folder / "srv/pillar", TREE)
        self.master = MemoryMaster(self.folder, {name: value(self.folder) for name, value in config.items()}).start()
        self.addCleanup(self.master.close)
        (self.folder / "master").write_text(json.dumps(self.master.config))
        self.patch(client_side, "request", self.request)
        for id in ("web1", "web2", "db1"):
            self.master.wait(self.master.enrol(id).refresh_pillar())

    def request(self, settings, load, timeout):
        return self.master.send({"enc": "clear", "version": 3, "load": load})

    def diff(self, files, *words):
        proposed = self.folder / "proposed"
        shutil.copytree(self.master.pillars, proposed, dirs_exist_ok=True)
        return tmaster("-c", str(self.folder), "pillar", "diff", "--root", str(write(proposed, files)), *words)

    def test_minions_with_the_same_change_are_grouped_and_secrets_hidden(self):
        self.start()
        self.assertEqual(self.diff({})[:2], (0, "No change for 3 minions.\n"))
        files = {
            "app.sls": "app: {port: '80', hosts: [a], id: {{ grains.id }}}",
            "db.sls": "db: {password: new-secret}",
        }
        status, out, _ = self.diff(files, "--out=json")
        common = [
            {"key": "app:port", "before": 80, "after": "80"},
            {"key": "app:hosts", "before": ["a", "b"], "after": ["a"]},
        ]
        secret = {"key": "db:password", "before": "**********", "after": "**********"}
        groups = [{"minions": ["web1", "web2"], "changes": common}, {"minions": ["db1"], "changes": [*common, secret]}]
        self.assertEqual((status, json.loads(out)["changed"]), (1, groups))
        self.assertIn('2 minions would change: web1, web2\n  - app:port: 80\n  + app:port: "80"', self.diff(files).out)
        self.assertEqual(self.diff({"db.sls": "x: 1"}, "web*").status, 0)

    def test_a_value_that_replaces_a_secret_is_hidden_too(self):
        self.start()
        write(self.master.pillars, {"db.sls": "link: https://u:old-secret@host"})
        self.assertNotIn("secret", self.diff({"db.sls": "link: new-secret"}).out)

    def test_a_pillar_that_would_break_and_one_that_is_broken_already(self):
        self.start()
        status, out, _ = self.diff({"db.sls": "{{ absent.name }}", "app.sls": "app: 1"})
        self.assertEqual(status, 3)
        self.assertRegex(out, r"1 minion would stop compiling: db1\n  ! Rendering SLS 'db' failed: .*absent")
        write(self.master.pillars, {"db.sls": "["})
        self.assertEqual(self.diff({}).status, 0)
        self.assertIn("- _errors:", self.diff({"db.sls": "{}"}).out)

    def test_what_changes_with_each_compile_is_no_change(self):
        self.start()
        write(self.master.pillars, {"db.sls": "n: {{ range(99999) | random }}-{{ range(99999) | random }}"})
        status, out, _ = self.diff({})
        self.assertEqual((status, out.splitlines()[0]), (0, "Left out, since each compile changes them: n"))
        self.assertEqual(self.diff({"db.sls": "n: fixed"}).status, 1)

    def test_it_writes_only_to_the_audit_log(self):
        self.start(pillar_cache=lambda _: True, pillar_cache_backend=lambda _: "disk")
        cache = self.master.service.config.process.cachedir
        before = snapshot(cache)
        self.assertEqual(self.diff({"db.sls": "x: 1"}).status, 1)
        changed = [str(name) for name, found in dict(snapshot(cache)).items() if dict(before).get(name) != found]
        self.assertEqual(changed, [])

    def test_errors_have_a_status_of_their_own(self):
        self.start(pillar_roots=lambda folder: {"base": [f"{folder}/srv/pillar", f"{folder}/other"]})
        own = ("--instead-of", str(self.master.pillars))
        for words, cause in (
            ((), "--instead-of"),
            (("--instead-of", "/nowhere"), "none of pillar_roots"),
            (("--root", "/nowhere", *own), "/nowhere is not a folder"),
            (("--ref", "main", *own), "git pillar has no remote"),
            (("nobody", *own), "no minion"),
        ):
            status, _, err = self.diff({}, *words)
            self.assertEqual(status, 2, err)
            self.assertIn(cause, err)
        self.assertEqual(self.diff({"db.sls": "x: 1"}, *own).status, 1)

    def test_an_external_pillar_reads_the_proposed_folder_too(self):
        self.start(ext_pillar=lambda folder: [{"stack": f"{folder}/srv/pillar/stack.cfg"}])
        write(self.master.pillars, {"stack.cfg": "more.yml", "more.yml": "more: 1"})
        self.assertIn("+ more: 2", self.diff({"more.yml": "more: 2"}).out)

    def test_text_stays_text_in_a_terminal_and_in_markdown(self):
        self.start()
        files = {"db.sls": json.dumps({HOSTILE + "\n```\n# x": "```` <img src=x>"})}
        self.assertEqual(unsafe_in(self.diff(files).out), [])
        lines = self.diff(files, "--out=markdown").out.splitlines()
        self.assertEqual([line for line in lines if line.startswith("`")], ["`````diff", "`````"])
        self.assertEqual(lines[0], "### Pillar: Of 3 minions, 1 would change.")
        many = {"db.sls": json.dumps({f"name{number}": "x" * 200 for number in range(400)})}
        self.assertLess(len(self.diff(many, "--out=markdown").out), 65_536)
