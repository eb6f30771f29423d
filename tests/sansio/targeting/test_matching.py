"""The expected results are those of stock minions' matchers."""

import re
import warnings

from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.targeting import KINDS, BadTarget, Target, TargetTooCostly, matches
from tmaster.sansio.targeting.limits import (
    MAX_DEPTH,
    MAX_PATTERN_CHARACTERS,
    MAX_TARGET_CHARACTERS,
    MAX_WORDS,
    CpuBudget,
)
from tmaster.sansio.targeting.patterns import Regex

GRAINS = {
    "os": "Ubuntu",
    "roles": ["web", "cache"],
    "cpus": 4,
    "virtual": True,
    "url": "http://host:80",
    "ports": {80: "open"},
    "disks": [{"name": "sda", "size": 10}],
    "cloud": {"tags": {"tier": "Front"}},
    "ipv4": ["127.0.0.1", "10.1.2.3"],
    "ipv6": ["fe80::1"],
}
PILLAR = {"db": {"password": "hunter2"}}
GROUPS = {
    "either": "web1 or db1",
    "names": ["web1", "db1"],
    "numbered": [r"web\d"],
    "outer": "N@either and G@os:Ubuntu",
    "loop": "N@loop",
}


def match(expression, kind="compound", delimiter=":", minion="web1", grains=GRAINS, budget=None):
    return matches(Target(expression, kind, delimiter), minion, grains, PILLAR, GROUPS, budget)


class MatchingTests(SynchronousTestCase):
    def expect(self, kind, matching, others, delimiter=":"):
        for expression in matching + others:
            self.assertEqual(match(expression, kind, delimiter), expression in matching, expression)

    def test_ids(self):
        self.expect("glob", ["web1", "*", "w?b[0-9]"], ["WEB1", "web", ""])
        self.expect("pcre", ["web", r"(?!db)\w+\Z", r"(?P<w>w)(?!(?P=w))"], ["eb1", r"(w)\1"])
        self.expect("list", ["web1", "a,web1", ["a", "web1"]], ["web*", "a, web1", []])
        self.assertTrue(match([1234], "list", minion="1234"))

    def test_grains(self):
        matching = ["os:ubuntu", "os:U*", "roles:cache", "roles:0:web", "cpus:4", "virtual:true", "url:http://host:80"]
        matching += ["ports:80:open", "disks:name:sda", "cloud:tags", "cloud:*:tier:front", "*:ubuntu", "cloud:*"]
        self.expect("grain", matching, ["OS:Ubuntu", "os", "roles:1:web", "roles:9:web", "absent:*", "*:front"])
        self.expect("grain", ["cloud|tags|tier|front", "url|http:*"], ["os:Ubuntu"], "|")
        self.expect("grain_pcre", ["os:(?:debian|ubuntu)", "roles:c.+"], ["os:buntu", "os:("])

    def test_pillar(self):
        self.expect("pillar", ["db:password:hunter*"], ["db:password:x*"])
        self.expect("pillar_pcre", ["db:password:h.n"], ["db:password:un"])
        self.expect("pillar_exact", ["db:password:hunter2"], ["db:password:hunter*"])

    def test_addresses(self):
        self.expect("ipcidr", ["10.1.2.3", "10.0.0.0/8", "fe80::/10"], ["10.1.2.4", "192.168.0.0/16", "::1"])
        self.assertTrue(match("S@10.0.0.0/8", grains={"ipv4": [None, "junk", {}, "10.0.0.1"]}))
        self.assertRaises(BadTarget, match, "10.1.2.3/8", "ipcidr")

    def test_compound(self):
        matching = ["web1 or db1 and nobody", "not db* and G@os:Ubuntu", "web* not L@db1,db2", "S@junk or E@w"]
        matching += ["G|@cloud|tags|tier|front", ["G@os:Ubuntu", "and", "not", "G@os:Red Hat"], "I@db:password:h*"]
        self.expect("compound", matching, ["( web1 or db1 ) and nobody", "not ( db1 or web1 )", "(web1)", "T@ssh"])

    def test_a_malformed_compound_names_its_mistake(self):
        for expression, cause in {
            "": "its end",
            "and web1": "'and'",
            "web1 db1": "'db1'",
            "( web1": r"'\)' belongs",
            "web1 )": r"'\)'",
            "not not web1": "'not'",
            "E@(": "not a regular expression",
            "R@%web": "not supported",
            "web1 or N@absent": "no node group 'absent'",
            "N@loop": "contains itself",
        }.items():
            self.assertRegex(str(self.assertRaises(BadTarget, match, expression)), cause)

    def test_node_groups(self):
        self.expect("nodegroup", ["either", "names", "numbered", "outer"], [])
        self.assertEqual(Target("names", "nodegroup").without_nodegroups(GROUPS), Target("L@web1,db1", "compound"))

    def test_only_a_nested_group_gets_parentheses_as_in_salt(self):
        self.assertTrue(match("N@either and nobody"))
        self.assertFalse(match("N@outer and nobody"))

    def test_an_exact_target_cannot_guess_pillar(self):
        for expression, kind in (("db:password:h*", "pillar"), ("db:password:h", "pillar_pcre"), ("g", "nodegroup")):
            target, groups = Target(expression, kind), {"g": "J@db:password:h"}
            self.assertTrue(matches(target, "web1", {}, PILLAR, groups))
            self.assertFalse(matches(target.with_exact_pillar(groups), "web1", {}, PILLAR, groups))

    def test_the_regex_library_adds_no_syntax(self):
        with warnings.catch_warnings(action="ignore"):
            for pattern in ("web2{e<=1}", "[[:alpha:]]eb", "[a-z]{3}1{,2}$", r"web\{?1"):
                self.assertEqual(match(pattern, "pcre"), bool(re.match(pattern, "web1")), pattern)


class CompoundWordsTests(SynchronousTestCase):
    def test_each_kind_has_its_word(self):
        for target, words in {
            Target("web *"): ["web *"],
            Target("and"): ["[a]nd"],
            Target("G@os"): ["[G]@os"],
            Target(["a", "b"], "list"): ["L@a,b"],
            Target("os|x", "grain", "|"): ["G|@os|x"],
            Target("@os:x", "grain"): ["G:@@os:x"],
            Target("a or b", "compound"): ["(", "a", "or", "b", ")"],
            Target("10.0.0.0/8", "ipcidr"): ["S@10.0.0.0/8"],
        }.items():
            self.assertEqual(target.as_compound_words(), words)

    def test_some_targets_have_none(self):
        for target in (
            Target(["a,b"], "list"),
            Target("a ) or ( b", "compound"),
            Target("N@group", "compound"),
            Target("a:b", "pillar_exact"),
            Target("a::b", "grain", "::"),
            Target("a\nb", "pcre"),
        ):
            self.assertIsNone(target.as_compound_words(), target)


class LimitTests(SynchronousTestCase):
    def test_wrong_types(self):
        for given_ in ((None,), ({},), (["a"],), ([["a"]], "list"), ("a", "range"), ("a", []), ("a:b", "grain", "")):
            self.assertRaises(BadTarget, Target, *given_)

    def test_sizes(self):
        for expression, kind in (
            ("a" * (MAX_TARGET_CHARACTERS + 1), "list"),
            ("a or " * MAX_WORDS + "a", "compound"),
            ("( " * (MAX_DEPTH + 1) + "a" + " )" * (MAX_DEPTH + 1), "compound"),
            ("*" * (MAX_PATTERN_CHARACTERS + 1), "glob"),
            ("a:" * 100, "grain"),
            ("x|((a{1000}){1000}){1000}", "pcre"),
        ):
            self.assertRaises(TargetTooCostly, match, expression, kind)
        self.assertTrue(match([f"host{number}.example.com" for number in range(50_000)] + ["web1"], "list"))

    def test_the_private_parser_of_re_still_shows_nested_repeats(self):
        self.assertIsNone(Regex("(a{3}|b){3}").mistake)
        with self.assertRaisesRegex(TargetTooCostly, "steps in a regular expression"):
            Regex("((a{1000}|b){1000}){1000}").mistake  # noqa: B018

    def test_node_groups_cannot_multiply_without_end(self):
        groups = {f"g{level}": f"N@g{level + 1} or N@g{level + 1}" for level in range(40)} | {"g40": "a*"}
        self.assertRaises(TargetTooCostly, matches, Target("g0", "nodegroup"), "a", {}, {}, groups)

    def test_matching_that_would_never_end_runs_out_of_time(self):
        deep = {}
        for _ in range(30):
            deep = {"a": deep}
        grains = {"long": "a" * 100 + "!", "deep": deep}
        for expression in (r"P@long:(a|aa)+\1$", "G@deep:" + "*:" * 30 + "x:y"):
            error = self.assertRaises(TargetTooCostly, match, expression, grains=grains, budget=CpuBudget(0.02))
            self.assertIn("CPU time", str(error))

    @settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @given(
        st.lists(st.sampled_from([*"()*:@[]{}\\|,-0 \n", " and ", " not ", "os", "cloud", "G@", "P@", "E@", "S@"])),
        st.sampled_from(KINDS),
    )
    def test_any_text_is_refused_or_matches_as_its_compound_form_does(self, pieces, kind):
        with warnings.catch_warnings(action="ignore"):
            try:
                result = match("".join(pieces), kind)
            except BadTarget:
                return
            if words := Target("".join(pieces), kind).as_compound_words():
                self.assertEqual(match(words), result)
