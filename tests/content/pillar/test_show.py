"""What operators are shown."""

import io

from tmaster.cli import pillar as command
from tmaster.cli.terminal import Terminal
from tmaster.commands.runners.pillar import PillarRunners
from tmaster.errors import TmasterError

from .site import PillarTestCase

MASK = "**********"
FILES = {
    "top.sls": "base: {'*': [common], 'os:X': [web, match: grain]}",
    "common.sls": "app: {port: 80, tokens: [t1], url: 'pg://u:p@h/d', tls: true}",
    "web.sls": "include: [tls: {key: app}]\napp: {port: 8443, tokens: [t2]}",
    "tls.sls": "port: 443",
}


class ShowTests(PillarTestCase):
    def setUp(self):
        super().setUp()
        self.pillar(FILES, grains={"os": "X"})

    def test_secrets_are_masked(self):
        self.assertEqual(self.show(), {"app": {"port": 8443, "tokens": [MASK], "url": MASK, "tls": True}})
        self.assertNotRegex(str([self.show(explain=key) for key in ("app", "app:tokens:0")]), "'t[12]'|u:p")

    def test_an_unknown_minion(self):
        self.assertRaises(TmasterError, PillarRunners(self.area.service).show("nobody").send, None)

    def test_explain(self):
        out = io.StringIO()
        command.print_explanation(Terminal(io.StringIO(), out, io.StringIO()), self.show(explain="app:port"))
        self.assertEqual(
            out.getvalue().replace(f"{self.root}/", "").splitlines(),
            [
                "app:port = 8443",
                "  set       common.sls: 80",
                "            by base: '*' (compound) in top.sls",
                "  overrode  tls.sls: 443",
                "            by base: 'os:X' (grain) in top.sls",
                "  overrode  web.sls: 8443",
                "            by base: 'os:X' (grain) in top.sls",
            ],
        )

    def test_explain_a_key_that_was_taken_away(self):
        self.write({"web.sls": "app: null"})
        report = self.show(explain="app:port")
        self.assertEqual([step["effect"] for step in report["steps"]], ["set", "removed"])
        self.assertNotIn("value", report)
        self.write({"web.sls": "app: {other: 1}"})
        self.configure(pillar_source_merging_strategy="overwrite")
        self.assertEqual([step["effect"] for step in self.show(explain="app:port")["steps"]], ["set", "removed"])

    def test_salts_runners(self):
        runners = PillarRunners(self.area.service)
        self.assertEqual(self.result(runners.show_pillar("web1"))["app"]["tokens"], ["t2"])
        self.assertEqual(self.result(runners.show_pillar("web1", os="Y"))["app"]["tokens"], ["t1"])
        self.assertEqual(
            self.result(runners.show_top()), {"base": {"*": ["common"], "os:X": [{"match": "grain"}, "web"]}}
        )

    def test_operators_are_told_the_cause_but_shown_no_source(self):
        self.configure(pillar_safe_render_error=False)
        self.write({"common.sls": "a: hunter2\nb: {{ x }}"})
        cause = f"Rendering SLS 'common' failed: {self.root}/common.sls:2: Jinja variable 'x' is undefined"
        self.assertEqual(self.show(explain="a")["errors"], [cause])
        self.assertNotIn("hunter2", str(self.show()))

    def test_also_for_a_top_file_of_the_wrong_shape(self):
        self.write({"top.sls": "base:\n  '*':\n    - match: Grain\n"})
        cause = f"Reading the top file failed: {self.root}/top.sls:2: the target '*' has the unknown matcher 'Grain'"
        cause += "; did you mean grain?"
        self.assertEqual(self.show(explain="a")["errors"], [cause])
