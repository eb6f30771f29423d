from twisted.trial.unittest import SynchronousTestCase

from tmaster.errors import BadMessage
from tmaster.sansio.arguments import parse_arguments, parse_value, split_arguments, to_words, with_keywords


class ArgumentTests(SynchronousTestCase):
    def test_yaml_values(self):
        values = {"1": 1, "0644": 644, "1.5": 1.5, "no": False, "None": None, "~": None, "'1'": "1", "1 # c": 1}
        values |= {"{a: 1}": {"a": 1}, "[1, b]": [1, "b"], "1:30": 90}
        self.assertEqual({word: parse_value(word) for word in values}, values)

    def test_what_stays_text(self):
        words = ["", " ", "---", "1_000", "a: b", "- a", "#x", "a #b", "|", "!", "*", "{a", "2026-01-01", "1\n"]
        words += ["echo a: b # c", "{{ x }}", "caf\udce9", "[" * 5000]
        self.assertEqual([parse_value(word) for word in words], words)

    def test_keywords(self):
        words = ["a=1", "b.c-d=[1]", "e=", "f==1", "1g=2", "h=x\ny", "keep=010"]
        self.assertEqual(
            parse_arguments(words, ["keep"]),
            (["f==1", "1g=2", "h=x\ny"], {"a": 1, "b.c-d": [1], "e": "", "keep": "010"}),
        )

    def test_a_jid_stays_text(self):
        self.assertEqual(parse_arguments(["20260102030405678901"]), (["20260102030405678901"], {}))

    def test_values_among_words_stay_as_they_are(self):
        words = [1.5, {"a": "1"}, "b=2", {"b": "3", "__kwarg__": True}]
        self.assertEqual(parse_arguments(words), ([1.5, {"a": "1"}], {"b": "3"}))

    def test_words_are_read_back_as_the_values_they_were_made_from(self):
        values = [
            "1.10",
            "007",
            "",
            " ",
            "None",
            "no",
            "a=b",
            "a\nb #c",
            "'",
            '"1e5"',
            "\\",
            "é\x85\u2028😀",
            "{a",
            "a: b",
        ]
        values += [None, True, 2**53 + 1, 1e20, 1.5e-9, -0.5, [], {}, {"a": ["1", 1, "#", 1e22]}]
        for value in values:
            arg = with_keywords([value], {"name": value})
            self.assertEqual(repr(with_keywords(*parse_arguments(to_words(arg)))), repr(arg))
        self.assertEqual(to_words(["df -h", 7, "7"]), ["df -h", "7", '"7"'])

    def test_several_functions(self):
        self.assertEqual(split_arguments(3, ["ls,,hello"], ",", ()), [["ls"], [], ["hello"]])
        self.assertEqual(split_arguments(2, ["a,b", ",", "x=1"], ",", ()), [["a,b"], [{"x": 1, "__kwarg__": True}]])
        self.assertEqual(split_arguments(2, [], ",", ()), [[], []])
        self.assertRaises(BadMessage, split_arguments, 2, ["a"], ",", ())
