"""External pillars and master tops."""

import subprocess

from twisted.internet.defer import succeed

from tmaster.worker.git.trees import PillarTree

from ..fileserver.site import need
from .site import TOP, PillarTestCase, write


class ExternalTests(PillarTestCase):
    def test_order(self):
        ext = [{"cmd_json": """echo '{"v": "%s", "e": 1}'"""}, {"nonesuch": 1}, {"nodegroups": {}}]
        text = "v: file\nsaw: {{ pillar.get('e', 0) }}"
        self.configure(ext_pillar=ext, nodegroups={"webs": "web*", "dbs": "db*"})
        self.assertEqual(self.rendered(text), {"v": "web1", "saw": 0, "e": 1, "nodegroups": ["webs"]})
        self.configure(ext_pillar=ext, ext_pillar_first=True, exclude_ext_pillar=["nodegroups"])
        self.assertEqual(self.pillar(), {"v": "file", "e": 1, "saw": 1})

    def test_one_that_needs_salt_is_an_error(self):
        self.configure(ext_pillar=[{"vault": "path=x"}])
        self.assertRegex(self.pillar()["_errors"][0], "^Failed to load ext_pillar vault: .* needs Salt")

    def test_the_sites_own(self):
        code = """
            def ext_pillar(minion_id, pillar, word, extra_minion_data=None):
                return {word: [minion_id, __opts__["id"], pillar["a"], extra_minion_data]}
        """
        write(self.dir / "extmods", {"pillar/own.py": code})
        self.configure(ext_pillar=[{"own": "w"}])
        self.assertEqual(self.rendered("a: 1", extra_minion_data={"x": 2})["w"], ["web1", "boss_master", 1, {"x": 2}])

    def test_a_key_that_any_of_them_removes_stays_removed(self):
        write(self.dir / "extmods", {"pillar/own.py": "def ext_pillar(id, pillar, key): del pillar[key]"})
        self.configure(ext_pillar=[{"own": "a"}, {"cmd_json": """echo '{"e": 1}'"""}, {"own": "b"}])
        self.area.embedded.add("embedded", lambda id, pillar: pillar["c"].pop("secret") and None)
        pillar = self.rendered("{a: 1, b: 1, c: &c {secret: 1, open: 2}, d: *c}")
        self.assertEqual(pillar, {"c": {"open": 2}, "d": {"open": 2}, "e": 1})

    def test_no_pillar_is_served_past_a_custom_one_that_could_not_run(self):
        write(self.dir / "extmods", {"pillar/own.py": "import salt\ndef ext_pillar(id, pillar, key): del pillar[key]"})
        self.configure(ext_pillar=[{"own": "secret"}])
        ((key, (error,)),) = self.rendered("secret: 1").items()
        self.assertEqual(key, "_errors")
        self.assertRegex(error, "'own' could not be run: .* needs Salt")

    def test_an_override_is_not_seen_and_keeps_salts_order(self):
        write(self.dir / "extmods", {"pillar/own.py": "def ext_pillar(id, pillar): return {'saw': list(pillar)}"})
        self.configure(ext_pillar=[{"own": {}}], pillar_merge_lists=True)
        pillar = self.rendered("l: [1]", pillar_override={"role": "db", "l": [9]})
        self.assertEqual(list(pillar.items()), [("role", "db"), ("l", [9, 1]), ("saw", ["l"])])

    def test_an_embedders(self):
        self.configure(ext_pillar=[{"placed": {"n": 2}}])
        self.area.embedded.add("unplaced", lambda id, pillar, grains: succeed({"last": [pillar["n"], grains["os"]]}))
        self.area.embedded.add("placed", lambda id, pillar, n: {"n": n + pillar["a"]}, blocking=True)
        self.assertEqual(self.rendered("a: 1", grains={"os": "X"}), {"a": 1, "n": 3, "last": [3, "X"]})
        self.area.embedded.add("unplaced", lambda id, pillar: {}["a secret"])
        (error,) = self.pillar()["_errors"]
        self.assertIn("Failed to load ext_pillar unplaced: ext_pillar failed with KeyError", error)
        self.assertNotIn("a secret", error)
        self.assertEqual(len(self.flushLoggedErrors(KeyError)), 1)

    def test_file_tree(self):
        files = {
            "hosts/web1/d/a.pem": "own\n",
            "hosts/db1/x": "",
            "nodegroups/webs/d/a.pem": "",
            "nodegroups/webs/b": "b\n",
        }
        options = {"root_dir": str(write(self.dir / "tree", files)), "keep_newline": ["d/*.pem"]}
        self.configure(ext_pillar=[{"file_tree": options}], nodegroups={"webs": "web*"})
        self.assertEqual(self.pillar(), {"d": {"a.pem": b"own\n"}, "b": b"b"})

    def test_stack(self):
        files = {
            "s.cfg": "core.yml\nminions/{{ minion_id }}.yml\nabsent.yml\n",
            "core.yml": "l: [1, 2]\nm: {a: 1, b: 1}",
            "minions/web1.yml": "l: [__: merge-first, {{ stack.l | length + 1 }}]\nm: {__: remove, a: null}",
        }
        self.configure(ext_pillar=[{"stack": str(write(self.dir / "stack", files) / "s.cfg")}])
        self.assertEqual(self.pillar(), {"l": [3, 1, 2], "m": {"b": 1}})

    def test_stack_with_trailing_blanks_and_empty_items(self):
        for listed in ("core.yml  \r\n  more.yml\r\n", "- core.yml\n-\n"):
            folder = write(self.dir / "stack", {"s.cfg": listed, "core.yml": "a: 1", "more.yml": "a: 2"})
            self.configure(ext_pillar=[{"stack": str(folder / "s.cfg")}])
            self.assertEqual(self.pillar(), {"a": 1})

    def git_tree(self, name, files, env="base", mountpoint=""):
        folder = write(self.dir / name, files)
        for command in ("init -q", "add .", "write-tree"):
            done = subprocess.run(
                [need("git"), *command.split()], cwd=folder, check=True, capture_output=True, text=True
            )
        return PillarTree(env, str(folder / ".git"), done.stdout.strip(), mountpoint)

    def test_file_exists_looks_in_the_remote_that_is_being_rendered(self):
        self.write({"local.sls": ""})
        asking = "v: {{ [salt.pillar.file_exists('hosts/web1.sls'), salt.pillar.file_exists('local.sls')] }}"
        tree = self.git_tree("main", {"top.sls": TOP, "a.sls": asking, "hosts/web1.sls": ""})
        self.configure()
        self.workers.workers.serve("git_trees", lambda asked: [tree])
        self.configure(ext_pillar=[{"git": []}])
        self.assertEqual(self.pillar(), {"v": [True, False]})

    def test_git_remotes_include_from_those_of_their_environment(self):
        """CVE-2023-20898"""
        trees = [
            self.git_tree("main", {"top.sls": TOP, "a.sls": "include: ['lib.?']\nid: {{ grains.id }}"}),
            self.git_tree("lib", {"x.sls": "x: lib", "top.sls": "{{ never read }}"}, mountpoint="lib"),
            self.git_tree("qa", {"top.sls": "qa: {'*': [a]}", "a.sls": "qa: 1", "lib/y.sls": "y: qa"}, env="qa"),
        ]
        self.configure()
        self.workers.workers.serve("git_trees", lambda asked: trees)
        self.configure(ext_pillar=[{"git": []}])
        self.assertEqual(self.pillar(), {"x": "lib", "id": "web1", "qa": 1})
        self.configure(ext_pillar=[{"git": []}], tmaster={"environments": {"*": ["qa"]}})
        self.assertEqual(self.pillar(), {"qa": 1})

    def test_a_forbidden_saltenv_picks_no_git_branch(self):
        """As from a remote whose branch is `__env__`, and whose `env` is `base`."""
        trees = {env: self.git_tree(env, {"top.sls": TOP, "a.sls": f"v: {env}"}) for env in ("base", "prod")}
        self.configure()
        self.workers.workers.serve("git_trees", lambda asked: [trees[asked["saltenv"] or "base"]])
        self.configure(ext_pillar=[{"git": []}], tmaster={"environments": {"*": ["base"], "prod*": ["prod"]}})
        self.assertEqual(self.pillar(id="prod1", saltenv="prod"), {"v": "prod"})
        self.assertEqual(self.pillar(id="dev1", saltenv="prod"), {"v": "base"})


class TopsTests(PillarTestCase):
    def test_none_by_default(self):
        self.assertEqual(self.ask("_master_tops", opts={}), {})

    def test_sources_get_the_proven_id_and_are_merged(self):
        files = {
            "enc": """printf 'classes: {"%s": 1}' "$1" """,
            "extmods/tops/own.py": "def top(**kw): return {'base': [kw['opts']['id'], kw['grains']['role']]}",
        }
        write(self.dir, files)
        self.configure(master_tops={"ext_nodes": f"sh {self.dir}/enc", "absent": True, "own": True})
        claimed = {"id": "db1", "grains": {"role": "web"}}
        self.assertEqual(self.ask("_master_tops", "a b;c", opts=claimed), {"base": ["a b;c", "web"]})
        self.assertIn("master_tops absent failed", self.log.text)
