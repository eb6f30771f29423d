"""The line-wise reader either gives what the full parser gives, or hands over to it."""

import random

from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.salt_yaml import YamlError, load_yaml
from tmaster.worker.render import fast_yaml
from tmaster.worker.render.fast_yaml import YamlCache, assemble
from tmaster.worker.render.yaml_lines import Unusual

KEYS = ["a", "b", "c", "d", "e f", "1", "on", "'q'", '"r"', "<<", "a:b", "-x", "é", "~", "=", "1.5", "'<<'", "a#"]
VALUES = [
    *["x", "1", "0", "007", "-1", "1.5", "1.2.3", "1e3", "0x1F", "12:30", ".inf", "2024-01-02", "1_0", "no"],
    *["Null", "nULL", "~", "a:b", "a#b", "-a", "--b", "é", "5d", "="],
    *["a b", "a # c", "'a''b'", '"a b"', '"a\\n"', "''", "[]", "{}", "[a, 1]", "{a: 1, b: [c, {d: e}]}", "[a b, 'c']"],
    *['{"a": [1.0, null, "x"]}', "[http://h:1/p]", "[a] # c", "*p", "*q", "{a: 1, a: 2}", "[a: b]", "[a,]", "{a}"],
]
NOISE = [*" \n-:#'\"[]{},&*|>!?%@`\t\\.a1\x85\u2028\xa0\ufeff", "  ", "- ", ": ", " #", "\n  ", "---", "...", "|-"]


def block(chance, indent, depth):
    is_list = chance.random() < 0.3
    for key in chance.sample(KEYS[: chance.choice([5, 5, len(KEYS)])], chance.randint(1, 3)):
        head = " " * indent + ("-" if is_list else f"{key}:")
        roll = chance.random()
        if roll < 0.1:
            yield chance.choice(["", "  ", "# note", "     # note"])
        if roll < 0.5 or depth > 2:
            yield f"{head} {chance.choice(VALUES)}"
        elif roll < 0.6:
            yield head + chance.choice([" |", " |-", " | # c"])
            for _ in range(chance.randint(0, 4)):
                yield " " * (indent + chance.choice([0, 1, 2, 2, 2, 3])) + chance.choice(["text", "", "# k: v", "- x "])
        elif roll < 0.7 and is_list:
            first, *rest = block(chance, indent + 2, depth + 1)
            yield from (f"{head} {first.lstrip()}", *rest)
        else:
            yield head + chance.choice(["", "", " &p", " &q", " # c"])
            yield from block(chance, indent + chance.choice([0, 1, 2, 2, 2]), depth + 1)


def document(chance):
    text = chance.choice(["", "", "---\n"]) + "\n".join(block(chance, chance.choice([0, 0, 2]), 0))
    text += chance.choice(["", "\n"])
    for _ in range(chance.choice([0, 0, 1, 2])):
        place = chance.randrange(len(text) + 1)
        text = text[:place] + chance.choice(NOISE) + text[place + chance.randrange(2) :]
    return text


def compare(seeds):
    """The documents that differ, and how many took the quick way."""
    known, differing, quick = {}, [], 0
    for seed in seeds:
        text = document(random.Random(seed))
        try:
            ours = repr(assemble(text, known))
        except Unusual:
            continue
        quick += 1
        try:
            full = repr(load_yaml(text))
        except YamlError as error:
            full = str(error)
        if ours != full:
            differing.append((text, ours, full))
    return differing, quick


class FastYamlTests(SynchronousTestCase):
    def test_generated_and_damaged_documents(self):
        differing, quick = compare(range(5000))
        self.assertEqual(differing, [])
        self.assertGreater(quick, 1000)

    def test_an_ordinary_file_needs_no_full_parse(self):
        self.patch(fast_yaml, "load_yaml", None)
        text = "d: &d\n  on: yes\n  l: [1, {a: 'b'}]\nusers:\n- name: ada  # note\n  key: |\n    x\n    y\ne: *d\n"
        self.assertEqual(YamlCache().load(text), load_yaml(text))

    def test_each_caller_owns_its_result(self):
        cache = YamlCache()
        for text in ("a: [1]\n", "a: !!seq [1]\n"):
            for _ in range(4):
                data = cache.load(text)
                self.assertEqual(data, {"a": [1]})
                data["a"].append(2)

    def test_exploding_aliases_and_deep_nesting_are_refused(self):
        levels = (f"k{n}: &k{n}\n" + f"  - *k{n - 1}\n" * 10 for n in range(1, 12))
        wide = "a: &a\n  - " + "x" * 1_000_000 + "\nb:\n" + "  - *a\n" * 100
        for text in ("k0: &k0\n  - x\n" + "".join(levels), wide, "- " * 5000 + "x", "a: " + "[" * 5000):
            self.assertRaises(YamlError, YamlCache().load, text)
