"""Makes up minions and targets, and writes what stock Salt's matchers say of each. Runs under stock Salt's Python.

Usage: targets_stock.py FILE COUNT
"""

import importlib
import logging
import random
import sys
import warnings
from pathlib import Path
from typing import Any

KINDS = ("compound", "glob", "pcre", "list", "ipcidr", "grain", "grain_pcre", "pillar", "pillar_pcre", "pillar_exact")
KEYS = ["a", "b", "A", "web", "Web1", "1", "0", "80", "true", "*"]
VALUES = [*KEYS, "a:b", "x|y", "", "1.5", "None", 1, 80, True, None, 1.5]
PATTERNS = [
    "w*",
    "?",
    "[ab]",
    ".*",
    "(?:a|b)",
    "(",
    "-1",
    r"w.b\d",
    "(?!a)",
    r"(.)\1",
    "a{e<=1}",
    "[[:alpha:]]",
    "None",
]
BY_ID = ["web*", "and", "G@x", "web1,db1", "w.b", "10.0.0.0/8", "10.0.0.1", "", "(?!db)"]
WORDS = "web* * db1 L@web1,db1 E@w.b S@10.0.0.0/8 S@10.0.0.1 S@x S@::1 S@fe80::/10 N@g N@h N@i N@j N@k X@y"
GROUPS = {"g": "web* or db1", "h": ["web1", "db1"], "i": "N@g and not N@h", "j": [r"web\d"], "k": "G@a:a"}

chance = random.Random(1)


def value(depth: int) -> Any:
    draw = chance.random() if depth else 1
    if draw < 0.35:
        return {chance.choice(VALUES): value(depth - 1) for _ in range(chance.randrange(5))}
    return [value(depth - 1) for _ in range(chance.randrange(4))] if draw < 0.55 else chance.choice(VALUES)


def data() -> dict[Any, Any]:
    addresses = {"ipv4": [chance.choice(["10.0.0.1", "192.168.1.1"])], "ipv6": [chance.choice(["::1", "fe80::1"])]}
    return {chance.choice([*KEYS, 80, 1]): value(3) for _ in range(8)} | addresses


def key_path(delimiter: str) -> str:
    return delimiter.join(chance.choice(KEYS * 3 + PATTERNS) for _ in range(chance.randint(1, 4)))


def compound(depth: int) -> str:
    if depth and chance.random() < 0.7:
        form = chance.choice(["not {}", "( {} )", "{} and {}", "{} or {}", "{} not {}"] * 4 + ["{} )", "{} and"])
        return form.format(compound(depth - 1), compound(depth - 1))
    delimiter = chance.choice(["", "", "|", "@"])
    by_data = f"{chance.choice('GPIJ')}{delimiter}@{key_path(delimiter or ':')}"
    return chance.choice([by_data, chance.choice(WORDS.split())])


def judge(matchers: dict[str, Any]) -> tuple[Any, ...]:
    kind, delimiter = chance.choice([*KINDS, "compound", "compound", "grain"]), chance.choice("::|")
    by_data = kind.startswith(("grain", "pillar"))
    target = compound(3) if kind == "compound" else key_path(delimiter) if by_data else chance.choice(BY_ID)
    opts = {
        "id": chance.choice(["web1", "db1", "and", "G@x"]),
        "grains": data(),
        "pillar": data(),
        "nodegroups": GROUPS,
    }
    verdict = matchers[kind].match(target, opts=opts, **({"delimiter": delimiter} if by_data else {}))
    return (target, kind, delimiter), tuple(opts.values()), bool(verdict)


def main(file: str, count: str) -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    importlib.import_module("salt.utils.network")
    matchers: dict[str, Any] = {kind: importlib.import_module(f"salt.matchers.{kind}_match") for kind in KINDS}
    matchers["compound"].__context__ = {"matchers": {f"{kind}_match.match": matchers[kind].match for kind in KINDS}}
    Path(file).write_text("".join(f"{judge(matchers)!a}\n" for _ in range(int(count))))


if __name__ == "__main__":
    main(*sys.argv[1:])
