"""Generates orchestrations from a seed. SCRATCH in one stands for an empty folder of each master's own."""

import json
import random
from typing import Any

PLAIN = (
    *("test.nop", "test.succeed_without_changes", "test.fail_without_changes", "test.fail_with_changes"),
    *["test.succeed_with_changes"] * 3,
)
REQUISITES = (
    *("require", "require", "require_any", "watch", "watch_any", "onchanges", "onchanges_any"),
    *("onfail", "onfail_any", "onfail_all"),
)
ON_THE_MASTER: list[tuple[str, dict[str, Any]]] = [
    ("test.configurable_test_state", {"changes": False, "result": False, "comment": "no", "warnings": "careful"}),
    ("test.show_notification", {"text": "hello"}),
    ("test.check_pillar", {"present": ["plan:release", "absent"], "integer": "word", "verbose": True}),
    ("test.nop", {"name": "__slot__:salt:hashutil.md5_digest(abc) ~ !"}),
    ("cmd.run", {"name": "echo out; echo err >&2"}),
    ("cmd.run", {"name": "echo $A; exit 3", "env": [{"A": "b"}], "cwd": "SCRATCH"}),
    ("cmd.run", {"name": "true", "creates": "/"}),
    ("cmd.wait", {"name": "echo watched"}),
    ("cmd.run", {"name": "echo in salt", "hide_output": True}),
    ("file.managed", {"name": "SCRATCH/a", "contents": "one"}),
    ("file.managed", {"name": "SCRATCH/a", "contents": ["one", 2], "mode": 600}),
    ("file.managed", {"name": "SCRATCH/d/b", "contents": "x\n", "makedirs": True, "mode": "0640"}),
    ("file.append", {"name": "SCRATCH/a", "text": ["one", "more  words"]}),
    ("file.touch", {"name": "SCRATCH/a"}),
    ("file.absent", {"name": "SCRATCH/a"}),
    ("file.absent", {"name": "SCRATCH/d"}),
    ("file.directory", {"name": "SCRATCH/d"}),
    ("file.exists", {"name": "SCRATCH/a"}),
    ("http.query", {"name": "URL", "status": 200, "match": "ok"}),
    ("http.query", {"name": "URL", "status": 404}),
    ("http.wait_for_successful_query", {"name": "URL", "status": 200, "wait_for": 1}),
    ("module.run", {"hashutil.base64_b64encode": ["abc"], "file.file_exists": [{"path": "/absent"}]}),
    ("module.run", {"name": "hashutil.md5_digest", "instr": "abc"}),
    ("no.such", {}),
    ("salt.runner", {"name": "test.arg", "arg": [1, "k=[2]"], "more": "x"}),
    ("salt.runner", {"name": "state.orchestrate", "mods": "inner", "pillar": {"word": "deep"}}),
    ("salt.wheel", {"name": "key.name_match", "match": "web"}),
    ("salt.wait_for_event", {"name": "never", "id_list": ["web"], "timeout": 0}),
]
ON_MINIONS: list[tuple[str, dict[str, Any]]] = [
    ("salt.state", {"tgt": "*", "sls": "quiet"}),
    ("salt.state", {"tgt": "web", "sls": ["quiet", "loud"], "pillar": {"word": "given"}, "batch": 1}),
    ("salt.state", {"tgt": "db", "sls": "broken"}),
    ("salt.state", {"tgt": "db", "sls": "absent", "allow_fail": 1}),
    ("salt.state", {"tgt": "db", "sls": "absent"}),
    ("salt.state", {"tgt": "nobody", "highstate": True}),
    ("salt.state", {"tgt": "web"}),
    ("salt.function", {"name": "test.echo", "tgt": "role:web", "tgt_type": "grain", "arg": "words"}),
    ("salt.function", {"name": "test.false", "tgt": "db", "fail_minions": "db"}),
    ("salt.function", {"name": "cmd.run", "tgt": "db", "arg": ["exit 3"], "kwarg": {"cwd": "/"}}),
    ("salt.function", {"name": "test.ping", "tgt": "web", "subset": 1, "fail_function": "slsutil.boolstr"}),
    ("salt.function", {"name": "test.ping", "tgt": "nobody"}),
]
FILES = {
    "inner.sls": "{{ pillar.word }}: test.succeed_with_changes",
    "quiet.sls": "quiet: test.nop",
    "loud.sls": "{{ pillar.word }}: test.succeed_with_changes",
    "broken.sls": "broken: test.fail_without_changes",
}
MISTAKES = (
    "",
    "- a list",
    "a: 7",
    "a:\n  test.nop:",
    "a: {test.nop: [require: [absent]]}",
    "a: {test.nop: [require: b]}",
    "a: {test: [nop, fail_without_changes]}",
    "7: test.nop",
    "include: [absent]",
    "include: [quiet]\nquiet: test.fail_without_changes",
    "include: [qui*, broken]\nexclude: [sls: broken]",
    "extend: {absent: {test: [name: x]}}",
)


def generated(name: str, chance: random.Random, steps: list[tuple[str, dict[str, Any]]]) -> dict[str, str]:
    """Two files, one of which includes and extends the other. `steps` are among their steps."""
    chosen = [*steps, *((chance.choice(PLAIN), {}) for _ in range(chance.randint(3, 9)))]
    chance.shuffle(chosen)
    ids = [f"s{number}" for number in range(len(chosen))]
    declared = {}
    for place, (function, given) in enumerate(chosen):
        arguments = dict(given)
        is_plain = function in PLAIN and not given

        def reference(other: int) -> Any:
            module = chosen[other][0].partition(".")[0]
            return chance.choice((ids[other], {module: ids[other]}, {"id": ids[other]}))

        for kind in chance.sample(REQUISITES, chance.choice((0, 1, 1, 2)) if place else 0):
            arguments[kind] = [
                reference(other) for other in chance.sample(range(place), min(place, chance.randint(1, 2)))
            ]
        if place + 1 < len(ids) and chance.random() < 0.2:
            other = chance.randrange(place + 1, len(ids))
            kind = chance.choice(("require_in", "onchanges_in", "onfail_in", "watch_in"))
            arguments[kind] = [{chosen[other][0].partition(".")[0]: ids[other]}]
        extras = {
            "order": chance.choice((1, 5, -1, "first", "last", 20_000)),
            "failhard": True,
            "onlyif": chance.choice(("true", ["true", "false"], [{"fun": "file.file_exists", "path": "/absent"}])),
            "unless": chance.choice(("true", ["true", "false"], "false")),
            **(
                {
                    "retry": {"attempts": 3, "interval": 0},
                    "names": ["x" + ids[place], {"y" + ids[place]: [{"comment": "own"}]}],
                }
                if is_plain
                else {}
            ),
        }
        arguments |= {
            key: value for key, value in extras.items() if chance.random() < (0.03 if key == "failhard" else 0.1)
        }
        declared[ids[place]] = {function: [{key: value} for key, value in arguments.items()]}
    chance.shuffle(ids)
    cut = chance.randrange(len(ids))
    main: dict[str, Any] = {"include": [".part"], **{id: declared[id] for id in ids[cut:]}}
    if cut and next(iter(declared[ids[0]])) in PLAIN:
        main["extend"] = {ids[0]: {"test": [{"comment": "extended"}]}}
    files = {"init": main, "part": {id: declared[id] for id in ids[:cut]}}
    return {f"{name}/{part}.sls": json.dumps(data, indent=1) for part, data in files.items()}
