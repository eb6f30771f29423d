import contextlib

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio import salt_yaml
from tmaster.sansio.salt_yaml import MAX_DEPTH, YamlError, decode_text, load_yaml

PIECES = [*"-:?[]{},#&*!|>'\"\t\n ", "\n  ", ": ", "- ", "a", "0", "0x", "1.", "_", "<<", "=", "&a ", "*a", "\0", "é"]
PIECES += [f"!!{tag} " for tag in ("int", "float", "bool", "binary", "set", "omap", "pairs", "map", "seq", "merge")]


class ValueTests(SynchronousTestCase):
    def test_scalars_read_as_in_salt(self):
        expected = {
            "0644": 644,
            "007": 7,
            "000": 0,
            "-010": -8,
            "0x1f": 31,
            "0b11": 3,
            "1_000": 1000,
            "1:30": 90,
            "08": "08",
            "0o17": "0o17",
            "1e3": "1e3",
            "1.0e+3": 1000.0,
            "y": "y",
            "yes": True,
            "Off": False,
            "~": None,
            "": None,
            "'12'": "12",
            "2020-01-02": "2020-01-02",
            "2020-01-02 03:04:05": "2020-01-02 03:04:05",
            "!!python/unicode 12": "12",
            "!!binary YQ": b"a",
            "!!omap [a: 1]": [("a", 1)],
            "!!set {a}": {"a"},
        }
        for text, value in expected.items():
            self.assertEqual(repr(load_yaml(f"key: {text}")["key"]), repr(value), text)

    def test_own_keys_override_merged_ones_and_come_last(self):
        loaded = load_yaml("a: &a {x: 1, y: 1}\nb: &b {z: 1, x: 2}\nc: {x: 3, <<: [*a, *b]}")
        self.assertEqual(list(loaded["c"].items()), [("z", 1), ("y", 1), ("x", 3)])

    def test_a_file_as_windows_saves_it(self):
        self.assertEqual(load_yaml("\ufeffa: é  \r\nb: |\r\n  x\r\n  y".encode()), {"a": "é", "b": "x\ny"})
        self.assertEqual(decode_text(b"\xef\xbb\xbfa\r\n"), "a\n")

    def test_lines(self):
        lines = {}
        load_yaml("# note\na:\n  - x\n  - b: 1\n", lines)
        self.assertEqual(lines, {("a",): 2, ("a", 0): 3, ("a", 1): 4, ("a", 1, "b"): 4})

    @settings(derandomize=True, max_examples=40, deadline=None, database=None)
    @given(
        st.recursive(
            st.none() | st.booleans() | st.integers() | st.text("ab 01:-\n'é#"),
            lambda inner: st.lists(inner) | st.dictionaries(st.text("ab 01:-"), inner),
            max_leaves=8,
        )
    )
    def test_what_pyyaml_writes_reads_back(self, value):
        self.assertEqual(load_yaml(yaml.safe_dump(value)), value)


class MistakeTests(SynchronousTestCase):
    def assert_refused(self, text, line, cause):
        error = self.assertRaises(YamlError, load_yaml, text)
        self.assertIn(cause, error.message)
        self.assertEqual(error.line, line)
        self.assertNotIn("hunter2", str(error))

    def test_each_has_its_line_and_cause_and_no_value(self):
        self.assert_refused("a: 1\nb: 2\na: hunter2", 3, "'a' appears twice")
        self.assert_refused("a:\n\tb: hunter2", 2, "tab")
        self.assert_refused("a: &a {x: 1}\nb: &b {x: 1}\nc: {<<: [*a, *b]}", 3, "two merged maps")
        self.assert_refused("a: 1\nb: hunter2: c", 2, "not valid YAML")
        self.assert_refused("a: 1\nb: @hunter2", 2, "begins with '@' needs quotes")
        self.assert_refused("a:\xa0hunter2\nb: 1", 1, "no-break space")
        self.assert_refused("a: 1\n---\nb: 2", 2, "second document")
        self.assert_refused("a: {{ b }}", 1, "cannot be a key")
        self.assert_refused("a: !!int hunter2", 1, "not a valid int")
        self.assert_refused("a: ééééé\nb: \x07\n\n\n", 2, "control character")
        self.assert_refused("a: 1\nb: é".encode("latin-1"), 2, "UTF-8")
        self.assert_refused("a: 1".encode("utf-16"), 1, "not UTF-8 text")
        self.assert_refused(b"\0GITCRYPT\0\x9c\xff", 1, "not UTF-8 text")

    def test_no_tag_builds_an_object(self):
        self.assert_refused("a: !!python/object/apply:os.getpid []", 1, "not supported")
        self.assert_refused("a: !!python/name:os.getpid", 1, "not supported")

    def test_alias_expansion_is_bounded(self):
        levels = ["a0: &a0 [x]"] + [f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]" for n in range(30)]
        self.assertEqual(len(load_yaml("\n".join(levels[:5]))["a4"]), 10)
        self.assert_refused("\n".join(levels), 7, "64 MiB")
        self.assert_refused("a: &a [*a]", 1, "inside its own anchor")

    def test_depth_is_bounded(self):
        self.assertEqual(str(load_yaml("[" * MAX_DEPTH + "]" * MAX_DEPTH)).count("["), MAX_DEPTH)
        self.assert_refused("[" * (MAX_DEPTH + 1), 1, "100 deep")
        self.assert_refused("- " * 1_000_000, 1, "100 deep")
        chain = ["- &a0 []"] + [f"- &a{n + 1} [*a{n}]" for n in range(200)]
        self.assert_refused("\n".join(chain), MAX_DEPTH, "100 deep")

    def test_a_huge_number_is_refused(self):
        self.assert_refused("a: 1" + ":1" * 1000, 1, "not a valid int")

    @settings(derandomize=True, max_examples=200, deadline=None, database=None)
    @given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
    def test_any_text_gives_a_value_or_a_yaml_error(self, text):
        with contextlib.suppress(YamlError):
            self.assertIsInstance(load_yaml(text), dict | list | set | str | bytes | int | float | None)


class WithoutLibyamlTests(SynchronousTestCase):
    def test_the_pure_parser_agrees(self):
        self.patch(salt_yaml, "_Parser", yaml.BaseLoader)
        self.assertEqual(load_yaml("a: &a [0644, '1']\nb: *a"), {"a": [644, "1"], "b": [644, "1"]})
        self.assertEqual(self.assertRaises(YamlError, load_yaml, "a: ééééé\nb: \x07").line, 2)
