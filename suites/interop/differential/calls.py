"""Generates calls of every native function and filter from a seed, and a site whose one pillar file makes them."""

import base64
import hmac
import inspect
import json
import random
from pathlib import Path
from typing import Any

from jinja2.defaults import DEFAULT_FILTERS

from suites.harness import Failure, write_script
from tmaster.worker.render import filters, functions

from .arguments import ALWAYS, CALLS_EACH, SIGNATURE_ONLY, UNSTEADY, VALUES
from .probe import Parameter, parameters_of

GRAINS = {
    "kernel": "Linux",
    "os": "Debian",
    "os_family": "Debian",
    "num_cpus": 2,
    "location": {"row": 3, "rack": "r7"},
    "ipv4": ["10.1.2.3", "127.0.0.1"],
    "ipv6": ["::1"],
    "tags": ["a", "b"],
    "disks": [{"name": "sda"}, {"size": 20}],
    "ports": {"80": "http"},
    "nothing": None,
}
PILLAR = {"app": {"port": 443, "list": [1, 2], "none": None}, "users": ["ada", "bob"], "tier": "gold", "tree": {"p": 1}}
# It stands in for `dig`, so that no name server is asked.
DIG = 'echo alias.example.; case "$*" in *absent*) ;; *AAAA*) echo ::1;; *) echo 127.0.0.9;; esac'


def native_signatures() -> dict[str, list[Parameter] | None]:
    """As a template sees them. None stands for a function written in C."""
    found = {name: parameters_of(function) for name, function in functions.PLAIN.items()}
    found |= {name: parameters_of(function)[1:] for name, function in functions.SCOPED.items()}
    # These need a server and Salt's extension. The group `vault` has both.
    found = {name: parameters for name, parameters in found.items() if not name.startswith("vault.")}
    own = {"indent": DEFAULT_FILTERS["indent"], "load_yaml": lambda value: None, **filters.FILTERS}
    return found | {f"|{name}": parameters_of(function) for name, function in own.items()}


def generate(seed: int) -> dict[str, list[tuple[list[Any], dict[str, Any]]]]:
    signatures = native_signatures()
    if odd := sorted(signatures.keys() ^ {*VALUES, *SIGNATURE_ONLY}):
        raise Failure(f"each native function needs its values in differential/arguments.py, and no other: {odd}")
    calls = {name: [] for name in SIGNATURE_ONLY}
    for name, values in VALUES.items():
        chance, parameters = random.Random(f"{seed} {name}"), _named(name, signatures[name], values)
        count = next(count for prefix, count in CALLS_EACH.items() if name.startswith(prefix))
        made = [_call(chance, parameters, values, ALWAYS.get(name, ())) for _ in range(count)]
        calls[name] = list({repr(call): call for call in made}.values())
    return calls


def _named(name: str, signature: list[Parameter] | None, values: dict[str, Any]) -> list[Parameter]:
    """The parameters under the names that `arguments.py` uses."""
    if signature is None:
        return [(key, "VAR_POSITIONAL" if key == "rest" else "POSITIONAL_ONLY", True) for key in values]
    named = [("rest" if kind == "VAR_POSITIONAL" else key, kind, required) for key, kind, required in signature]
    if name.startswith("|"):
        named[:1] = [("it", "POSITIONAL_ONLY", True), *named[:1] * (named[0][0] == "rest")]
    if named and named[-1][1] == "VAR_KEYWORD":
        named[-1:] = [(key, "KEYWORD_ONLY", False) for key in values if key not in [each[0] for each in named]]
    if odd := sorted(values.keys() ^ {key for key, _, _ in named}):
        raise Failure(f"{name} and its values in differential/arguments.py differ in the parameters {odd}")
    return named


def _call(
    chance: random.Random, parameters: list[Parameter], values: dict[str, Any], always: Any
) -> tuple[list[Any], dict[str, Any]]:
    """Some optional parameters are left out, and the others go by position up to some point and then by name."""
    args, kwargs = [], {}
    in_order, share = True, chance.choice([0.15, 0.5, 0.9])
    has_rest = any(kind == "VAR_POSITIONAL" for _, kind, _ in parameters)
    for key, kind, required in parameters:
        value = chance.choice(values[key])
        if kind == "VAR_POSITIONAL":
            args += value
        elif not required and key not in always and chance.random() > share:
            in_order = False
        elif kind == "POSITIONAL_ONLY" or (kind != "KEYWORD_ONLY" and in_order and (has_rest or chance.random() < 0.7)):
            args.append(value)
        else:
            kwargs[key], in_order = value, False
    return args, kwargs


def write_site(folder: Path, calls: dict[str, Any], url: str) -> None:
    """A case for `stock.py` and `ours.py`. Compiling its pillar leaves `answers.json` in the folder."""
    digest = hmac.digest(b"key", b"word", "sha256")
    text = repr({name: (UNSTEADY.get(name), made) for name, made in calls.items()}).replace("URL", url)
    text = text.replace("SIGNATURE", base64.b64encode(digest).decode()).replace("HEXDIGEST", digest.hex())
    names = [name[1:] for name in calls if name.startswith("|")]
    macros = "".join(
        f"{{% if '{name}' is filter %}}{{% macro apply(kept, it, a, k) %}}"
        f"{{% if true %}}{{% do kept.append(it | {name}(*a, **k)) %}}{{% endif %}}"
        f"{{% endmacro %}}{{% do filters.update({name}=apply) %}}{{% endif %}}\n"
        for name in names
    )
    config = {
        "root_dir": str(folder),
        "id": "the_master",
        "extension_modules": str(folder / "extmods"),
        "file_roots": {"base": [str(folder / "states")], "dev": [str(folder / "dev")]},
        "pillar_roots": {"base": [str(folder / "pillar")], "dev": [str(folder / "dev")]},
        "ext_pillar": [{"cmd_json": f"cat {folder}/pillar.json"}],
        "ext_pillar_first": True,
        "nodegroups": {"webs": "web*"},
        "site_name": "oslo",
        "tree": {"a": [1]},
        "secret": "sdb://files/lookup:b",
        "files": {"driver": "yaml", "files": [str(folder / "sdb.yaml")]},
        "system": {"driver": "env"},
        "tmaster": {"salt_helper": {"enabled": False}},
        "pillar_safe_render_error": False,
    }
    request = {"id": "web1", "grains": GRAINS, "saltenv": None, "pillarenv": None, "pillar_override": {}}
    files = {
        "calls": text,
        "master": json.dumps(config),
        "request.json": json.dumps(request),
        "pillar.json": json.dumps(PILLAR),
        "sdb.yaml": "lookup: {b: stored}",
        "extmods/modules/probe.py": Path(inspect.getfile(parameters_of)).read_text(),
        "pillar/top.sls": "base: {'*': [calls]}",
        "pillar/calls.sls": "{% set filters = {} %}\n"
        + macros
        + f"{{% do salt.probe.caller()('{folder}', salt, filters) %}}",
        "states/hello.txt": "hello é\n",
        "states/data.sls": "a: {{ [grains.os, n | default(0)] }}",
        "dev/hello.txt": "from dev",
        "dev/only_dev.sls": "",
        "files/plain.txt": "one é\n\n",
        "files/empty": "",
        "files/sub/deep/last.txt": "",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    (folder / "files/crlf.txt").write_bytes(b"one\r\ntwo\r\n")
    (folder / "files/binary").write_bytes(b"\x89PNG\xff\x00")
    (folder / "files/link").symlink_to("plain.txt")
    (folder / "bin").mkdir()
    write_script(folder / "bin/dig", DIG)
