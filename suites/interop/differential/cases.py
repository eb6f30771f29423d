"""What the two compilers read and write. It runs under either's Python."""

import json
import sys
from pathlib import Path


def spelt(value):
    """Keeps what JSON alone would lose: the types of keys and values, and the order of keys."""
    if isinstance(value, dict):
        return {repr(key): spelt(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [spelt(item) for item in value]
    return repr(str(value) if isinstance(value, str) else value)


def compile_all(compile_case):
    """The arguments are the file for the results, and then the folders of the cases."""
    results, *folders = map(Path, sys.argv[1:])
    compiled = {}
    for folder in folders:
        pillar = compile_case(folder, json.loads((folder / "request.json").read_text()))
        if "master" in pillar:  # `pillar_opts`: the rest of it is each master's own defaults.
            pillar["master"] = {name: pillar["master"][name] for name in ("id", "site_name", "renderer")}
        compiled[folder.name] = spelt(pillar)
    results.write_text(json.dumps(compiled))
