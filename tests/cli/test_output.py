import datetime
import json
from textwrap import dedent

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.trial.unittest import SynchronousTestCase

from tmaster.cli.output.data import as_json, as_yaml
from tmaster.cli.output.highstate import StateStyle, highstate
from tmaster.cli.output.nested import nested
from tmaster.cli.output.text import fold_names
from tmaster.cli.terminal import UNSAFE, Paint

from .support import HOSTILE, unsafe_in

PLAIN = Paint(False)
TEXTS = st.text("a .:#'\"\\\n\r\t\x1b\x85\x9b\u202e\u2028é", max_size=6) | st.sampled_from(["x\n\n", "...", "\n...\n"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
FIELDS = ("result", "comment", "changes", "warnings", "duration", "start_time", "__run_num__")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def state(number, result, **fields):
    return {"result": result, "comment": "Done", "changes": {}, "__run_num__": number, "duration": 600, **fields}


STATES = {
    "file_|-motd_|-/etc/motd_|-managed": state(1, True, changes={"diff": "-a\n+b"}),
    "test_|-idle_|-idle_|-nop": state(2, True),
    "pkg_|-vim_|-vim_|-installed": state(0, False, comment="No\nsuch package"),
}


class LayoutTests(SynchronousTestCase):
    def test_nested(self):
        value = {"web": {"b": [1, ["two\nlines"], {"c": None}], "a": "text"}}
        expected = """\
            web:
                ----------
                a:
                    text
                b:
                    - 1
                    |_
                      - two
                        lines
                    |_
                      ----------
                      c:
                          None"""
        self.assertEqual("\n".join(nested(value, PLAIN)), dedent(expected))

    def test_highstate(self):
        expected = """\
            web:
            ----------
                      ID: vim
                Function: pkg.installed
                  Result: False
                 Comment: No
                          such package
                 Changes:
            ----------
                      ID: motd
                Function: file.managed
                    Name: /etc/motd
                  Result: True
                 Comment: Done
                 Changes:
                          ----------
                          diff:
                              -a
                              +b
              Name: idle - Function: test.nop - Result: Clean

            Summary for web
            ------------
            Succeeded: 2 (changed=1)
            Failed:    1
            ------------
            Total states run:     3
            Total run time:   1.800 s"""
        self.assertEqual(
            "\n".join(highstate("web", STATES, PLAIN, StateStyle("changes"), failed=True)), dedent(expected)
        )

    def test_idle_states_can_be_left_out(self):
        lines = highstate("web", STATES, PLAIN, StateStyle("terse", verbose=False), failed=True)
        self.assertEqual([line.split()[-1] for line in lines if "Result" in line], ["Failed", "Changed"])

    def test_names_fold_into_ranges(self):
        names = ["web10", "web9", "web8", "db01.x", "db02.x", "db03.x", "db05.x", "a1", "a2", "plain"]
        self.assertEqual(fold_names(names), ["a1", "a2", "db[01-03].x", "db05.x", "plain", "web[8-10]"])

    def test_what_json_lacks(self):
        value = {b"\xff": float("nan"), 1: datetime.datetime(2026, 1, 2)}
        self.assertEqual(json.loads(as_json(value)), {"\\xff": "nan", "1": "2026-01-02 00:00:00"})

    def test_depth_is_bounded(self):
        value = []
        for _ in range(2000):
            value = [value]
        for text in ("".join(nested(value, PLAIN)), as_json(value), as_yaml(value)):
            self.assertIn("deep", text)


class SafetyTests(SynchronousTestCase):
    def test_controls_are_spelt_out(self):
        lines = nested({HOSTILE + "\n": HOSTILE}, PLAIN)
        self.assertEqual((len(lines), unsafe_in("".join(lines))), (2, []))
        self.assertIn("\\x1b[2J", lines[1])

    @seeded
    @given(VALUES)
    def test_data_formats_are_safe_and_lose_nothing(self, value):
        for text, parse in ((as_json({"m": value}), json.loads), (as_yaml({"m": value}), yaml.safe_load)):
            self.assertIsNone(UNSAFE.search(text))
            self.assertEqual(parse(text + "\n"), {"m": value})

    def test_yaml_of_several_minions_reads_as_one_map(self):
        values = {"a": "text\n\n", "b": "x\n...\n"}
        self.assertEqual(yaml.safe_load("".join(as_yaml({k: v}) + "\n" for k, v in values.items())), values)

    @seeded
    @given(TEXTS, st.fixed_dictionaries(dict.fromkeys(FIELDS, TEXTS) | {"changes": VALUES}), st.booleans())
    def test_any_state_result_is_shown_safely(self, key, fields, terse):
        lines = highstate(key, {key: fields}, PLAIN, StateStyle("terse" if terse else "full"), failed=True)
        self.assertEqual(unsafe_in("".join(lines)), [])
        self.assertNotIn("\n", "".join(lines))
