import io
import socket
import sys

from twisted.trial.unittest import SynchronousTestCase

from tmaster.cli import checks
from tmaster.sansio.crypto.rsa import PrivateKey
from tmaster.testing import key_for

from ..app.daemon.support import site_with, snapshot
from ..config.support import folder_with


class CheckTests(SynchronousTestCase):
    def check(self, root, **flags):
        """The exit status. The report's lines, without padding or the folder's name, are in `self.lines`."""
        before, out = snapshot(root), io.StringIO()
        status = checks.run(root, out, **flags)
        self.assertEqual(snapshot(root), before)
        self.lines = [" ".join(line.split()) for line in out.getvalue().replace(f"{root}/", "").splitlines()]
        return status

    def assert_reported(self, *beginnings):
        for beginning in beginnings:
            self.assertTrue(any(line.startswith(beginning) for line in self.lines), "\n".join([beginning, *self.lines]))

    def test_a_new_site_would_start(self):
        self.assertEqual(self.check(site_with(self)), 0)
        self.assert_reported("ok a new key will be made", "The master would start.")

    def test_a_broken_configuration(self):
        self.assertEqual(self.check(folder_with(self, {"master": "ret_port: high\nkeysize: 1"})), 1)
        self.assert_reported("error master:1: ret_port: ", "error master:2: keysize: ")

    def test_a_taken_port_and_a_corrupt_key(self):
        port = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        self.assertEqual(self.check(site_with(self, {"pki/master.pem": "corrupt"}, ret_port=port)), 1)
        self.assert_reported("error ret_port: cannot listen", "error pki/master.pem: ", "The master would not start.")

    def test_a_missing_certificate(self):
        self.assertEqual(self.check(site_with(self, transport="tcp", ssl={"certfile": "{root}/gone.pem"})), 1)
        self.assert_reported("error ssl: cannot use gone.pem")

    def test_a_master_that_runs_on_the_same_folders(self):
        root = site_with(self, {"run/other": ""})
        self.enterContext(socket.create_server(str(root / "run/master_event_pull.ipc"), family=socket.AF_UNIX))
        self.assertEqual(self.check(root), 0)
        self.assert_reported("The master would start, once the running master has stopped")

    def test_strict_fails_on_what_would_not_work(self):
        for template, status, finding in (
            ("a: 1", 0, "ok files checked"),
            ("a: {{ 1 | no_such_filter }}", 1, "not supported Jinja filter no_such_filter"),
            ("a: [", 1, "broken pillar/a.sls"),
            ("a: {{ salt['saltutil.runner']('mine.get', tgt='*', fun='f') }}", 0, "native runner mine.get"),
            ("a: {{ salt.saltutil.runner(name='queue.list_queues') }}", 1, "needs Salt runner queue.list_queues"),
            ("a: {{ salt.vault.read_secret('x') }}", 1, "needs Salt function vault.read_secret"),
        ):
            options = {"pillar_roots": {"base": ["{root}/pillar"]}, "tmaster": {"salt_helper": {"enabled": False}}}
            root = site_with(self, {"pillar/a.sls": template}, **options)
            self.assertEqual((self.check(root), self.check(root, strict=True)), (0, status), template)
            self.assert_reported(finding)

    def test_keys(self):
        good = PrivateKey.generate(1024).public.pem
        files = {"pki/minions/good": good, "pki/minions/bad": "text", "pki/minions_pre/new": good}
        self.assertEqual(self.check(site_with(self, files)), 1)
        self.assert_reported(
            "ok 2 accepted, 1 pending, 0 rejected, 0 denied",
            "broken an accepted key is unusable: not a public key in PEM format (bad)",
            "error pki/master.pem: it is missing, and the accepted minions would refuse a new key. Restore it.",
        )

    def test_lists_and_keys_in_another_encoding(self):
        wide = PrivateKey.generate(1024).public.pem
        wide = (wide if isinstance(wide, str) else wide.decode()).encode("utf-16")
        root = site_with(
            self,
            {"sign": "web*".encode("utf-16"), "users": "fred:é".encode("latin-1"), "pki/minions/wide": wide}
            | {"pki/master.pem": key_for("the master").to_pem()},
            autosign_file="{root}/sign",
            autoreject_file="{root}/gone",
            external_auth={"file": {"^filename": "{root}/users"}},
        )
        self.assertEqual(self.check(root), 0)
        self.assert_reported(
            "broken sign: line 1: the file is not UTF-8 text",
            "warning gone does not exist",
            "broken cannot read the password file users: line 1: the file is not UTF-8 text",
            "broken an accepted key is unusable: not a public key in PEM format (wide)",
        )

    def test_the_form_of_plain_files(self):
        files = {
            "pillar/top.sls": "base:\n  a: [1]\n  b:\n    - match: grian",
            "pillar/list.sls": "# note\n- a",
            "pillar/include.sls": "a: 1\ninclude: b",
            "pillar/fine.sls": "include:\nbase: {a: [match: no]}",
            "pillar/fine/top.sls": "a: b",
            "states/react.sls": "a:\n  local.test.ping: []\nb:\n  local.test.ping: {tgt: x}",
        }
        self.assertEqual(self.check(site_with(self, files, reactor=[{"a": ["salt://react.sls"]}])), 0)
        self.assert_reported(
            "warning pillar/top.sls:2: 1 is ignored",
            "broken pillar/top.sls:3: the target 'b' has the unknown matcher 'grian'; did you mean grain?",
            "warning pillar/list.sls:2: it is not a map",
            "broken pillar/include.sls:2: `include` must be a list",
            "broken states/react.sls:3: what follows 'local.test.ping' must be a list",
        )
        self.assertNotIn("fine", str(self.lines))

    def test_forms_that_work_are_not_reported(self):
        files = {
            "pillar/top.sls": "# nothing yet",
            "pillar/z.sls": "{% import_yaml 'nginx.sls' as a %}{% import_yaml 'list.sls' as b %}",
            "pillar/nginx.sls": "include: /etc/nginx/*.conf",
            "pillar/list.sls": "- a",
            "grains/.git/HEAD": "",
        }
        self.check(site_with(self, files, autosign_grains_dir="{root}/grains"))
        self.assert_reported("ok files checked: 4")
        self.assertEqual([line for line in self.lines if line.startswith(("broken", "warning"))], [])

    def test_a_wrong_type_in_a_map_of_reactions(self):
        self.check(site_with(self, {"map": "- a: [b]\n- c: {d: e}"}, reactor="{root}/map"))
        self.assert_reported("broken cannot read the reactions in 'map': line 2: expected text, found a map")

    def test_the_pillar_tree(self):
        files = {
            "pillar/top.sls": "base: {'*': [a]}",
            "pillar/a.sls": "{% import './map.jinja' as map %}\na: {{ salt['grains.get']('os') | json }}\n"
            "b: {{ salt.consul.get('x') | no_such_filter }}\nc: {{ salt['cmd.run']('touch ran') }}",
            "pillar/map.jinja": "{{ salt['own.value']() }} {{ salt['heavy.value']() }} {{ salt[name]() }}",
            "pillar/markup.sls": "a: {{ {'b': 1} | xml }}",
            "pillar/mako.sls": "#!mako|yaml\na: 1",
            "pillar/py.sls": "#!py\nimport salt.utils.data\ndef run(): return __salt__['pillar.get']('a')",
            "pillar/bad\x1b.sls": "a: 1\na: 2",
            "pillar/open.sls": "a: 1\n{% if %}",
            "states/_modules/own.py": "import json\nraise SystemExit('it was run')",
            "states/_modules/heavy.py": "import salt.utils.files",
        }
        options = {
            "ext_pillar": [{"stack": []}, {"consul": "x"}],
            "tmaster": {"salt_helper": {"enabled": False}, "site_code": {"saltenvs": ["base"]}},
        }
        self.assertEqual(self.check(site_with(self, files, **options)), 0)
        self.assert_reported(
            "native functions cmd.run, grains.get, own.value, pillar.get",
            "native renderers jinja, py, yaml",
            "native external pillar stack",
            "needs Salt external pillar consul",
            "needs Salt function consul.get (pillar/a.sls:3)",
            "needs Salt function heavy.value (pillar/map.jinja:1)",
            "needs Salt renderer mako (pillar/mako.sls)",
            "not supported Jinja filter no_such_filter (pillar/a.sls:3)",
            "needs Salt importing salt",
            "needs Salt Jinja filter xml (pillar/markup.sls:1)",
            "warning a function's name is computed",
            "broken pillar/bad\\x1b.sls:2: the key 'a' appears twice",
            "broken pillar/open.sls:2: Jinja syntax error",
            "What needs Salt will fail: the Salt helper is off",
        )

    def test_reactions_and_the_schedule(self):
        files = {"states/react.sls": "a:\n  runner.jobs.list_jobs: []\nb:\n  runner.queue.insert:\n    - mods: x"}
        for number, action in enumerate(("wheel.key.accept", "caller.file.touch", "caller.pkg.install")):
            files["states/react.sls"] += f"\nid{number}:\n  {action}: []"
        root = site_with(
            self,
            files,
            reactor=[{"salt/auth": ["salt://react.sls", "{root}/gone.sls"]}],
            schedule={"daily": {"function": "winrepo.genrepo", "days": 1}},
            tmaster={"salt_helper": {"python": sys.executable}},
        )
        self.assertEqual(self.check(root), 0)
        self.assert_reported(
            "native runner jobs.list_jobs",
            "needs Salt runner queue.insert (states/react.sls:4)",
            "native wheel function key.accept",
            "native function file.touch",
            "needs Salt function pkg.install",
            "needs Salt runner winrepo.genrepo",
            "broken gone.sls does not exist",
            f"What needs Salt will fail: Salt's Python, {sys.executable}, was tried",
        )
