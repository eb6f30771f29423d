"""A real highstate: the requests of a stock minion are recorded once, and each simulated one then makes the same."""

import getpass
import hashlib
import json
import os
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import msgpack

from suites.harness import Failure, write_tree
from suites.harness.process import Process
from suites.harness.stock import stock_program
from tests.waiting import until
from tmaster.sansio.wire.codec import as_bytes

from . import site
from .fleet import Minion
from .master import HOST, Master

LINE = "3006"
FORMULAS, FILES_EACH = 15, 3
_OF_THE_SENDER = ("id", "tok", "nonce", "ts", "sig")
_RECORDING = """
import sys
from tmaster.commands.requests import identity
from tmaster.sansio.wire.codec import pack
open_load, tape = identity.open_load, open(sys.argv.pop(1), "ab", 0)
identity.open_load = lambda *args: (load := open_load(*args), tape.write(pack(dict(load))))[0]
from twisted.scripts.twistd import run
run()
"""

Tape = list[dict[str, Any]]


@cache
def tree() -> dict[str, str]:
    """150 states in 61 files."""
    files = {"top.sls": json.dumps({"base": {"*": [f"formula{number}" for number in range(FORMULAS)]}})}
    for name in (f"formula{number}" for number in range(FORMULAS)):
        folder = f"{{{{ grains.folder }}}}/{name}"
        states = [f"{name}-check{number}: test.succeed_without_changes" for number in range(9 - FILES_EACH)]
        states.append(f"{name}:\n  file.directory:\n    - name: {folder}")
        for number in range(FILES_EACH):
            source = f"{name}/files/part{number}.conf"
            files[source] = f"# {source}\n" + "setting = value\n" * 120
            template = "\n    - template: jinja" * (not number)
            states.append(
                f"{name}-{number}:\n  file.managed:\n    - name: {folder}/{number}\n    - source: salt://{source}{template}"
            )
        files[f"{name}/init.sls"] = "\n".join(states) + "\n"
    return files


def write_states(root: Path, others: int = 0) -> None:
    write_tree(root, tree() | {other_file(number): "x" for number in range(others)})


def other_file(number: int) -> str:
    return f"vendor/package{number // 30:04}/templates/file{number % 30:02}.conf"


class _Recorder(Master):
    def _command(self) -> list[str]:
        return [sys.executable, "-c", _RECORDING, str(self.root / "tape"), *super()._command()[1:]]


_tapes: dict[str, Tape] = {}


async def tape(name: str) -> Tape:
    _tapes.update(_tapes or await _record())
    return _tapes[name]


async def _record() -> dict[str, Tape]:
    """Of a `cold` run, and of the `warm` one after it."""
    master, tapes = _Recorder(auto_accept=True), {}
    write_states(master.states)
    site.write_pillar(master.pillars)
    home = master.root / "minion"
    grains = {"role": "web", "folder": str(write_tree(home / "managed", {}))}
    config = {"id": "recorded", "root_dir": str(home), "user": getpass.getuser(), "grains": grains}
    write_tree(home, {"minion": config | {"master": HOST, "master_port": master.port, "enable_fqdns_grains": False}})
    command = [stock_program(LINE, "salt-call"), "-c", home, "--retcode-passthrough", "state.apply"]
    async with master.running():
        for name in ("cold", "warm"):
            call = Process(command, home / name, os.environ | {"RES_OPTIONS": "attempts:0"})
            await until(lambda call=call: call.status is not None, "the stock minion", 300)  # type: ignore[misc]
            call.finish(1).expect()
            with (master.root / "tape").open("r+b") as file:
                loads = list(msgpack.Unpacker(file, strict_map_key=False))
                file.truncate(0)
            tapes[name] = [{key: load[key] for key in load if key not in _OF_THE_SENDER} for load in loads]
            counts = Counter(load["cmd"] for load in loads).most_common()
            print(f"A {name} highstate of Salt {LINE}: " + ", ".join(f"{count} {cmd}" for cmd, count in counts))
    return tapes


async def replay(minion: Minion, tape: Tape) -> None:
    for load in tape:
        fields = dict(load)
        if (command := fields.pop("cmd")) == "_pillar":
            await minion.check_pillar()
        elif not _is_right(command, fields, answer := await minion.request(command, timeout=180, **fields)):
            raise Failure(f"{command} of {fields.get('path')} gave {answer!r:.200}")


def _is_right(command: str, fields: dict[str, Any], answer: Any) -> bool:
    path = str(fields.get("path")).removeprefix("salt://")
    content = tree().get(path)
    match command:
        case "_file_hash":
            return bool(answer == (_hash_of(content) if content else ""))
        case "_file_find":
            return bool(answer["rel"] == (path if content else ""))
        case "_serve_file":
            return as_bytes(answer["data"]) == (content or "").encode()[fields["loc"] :]
        case "_file_list" if not fields.get("prefix"):
            return "top.sls" in answer
    return answer not in ("bad load", False)


@cache
def _hash_of(content: str) -> dict[str, str]:
    return {"hsum": hashlib.sha256(content.encode()).hexdigest(), "hash_type": "sha256"}
