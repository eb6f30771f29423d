"""The jobs that make stock minions trust another key of the master. Each step leaves out those that failed the last."""

import json
import re
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple

from tmaster.access import JobRequest
from tmaster.access.orders import Gathered
from tmaster.fleet.keys.succession import Succession
from tmaster.sansio.arguments import with_keywords
from tmaster.sansio.crypto.fingerprints import fingerprint
from tmaster.sansio.targeting import Target
from tmaster.sansio.verdict import retcode_of

_HASHES = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
_MAX_FILES = 10
# Only these options, since a minion's others may hold secrets and the answer goes into the job cache.
# A minion with a list of masters gives each connection options that name one, so only its files tell.
_SURVEY = """
{%- set lists = [opts.get("master_list")] %}
{%- set included = salt["file.find"](salt["file.dirname"](opts.conf_file) ~ "/minion.d", type="f", name="*.conf") %}
{%- for file in [opts.conf_file] + included if salt["file.file_exists"](file) %}
{%- do lists.append(((salt["file.read"](file) | load_yaml) or {}).get("master")) %}
{%- endfor %}
{{ {
"pki_dir": opts.pki_dir, "conf_file": opts.conf_file, "finger": opts.get("master_finger") or "",
"hash_type": opts.hash_type, "verifies": true if opts.get("sign_pub_messages") else false,
"has_others": lists | select("sequence") | reject("string") | map("length") | select("gt", 1) | list != []
} | tojson }}"""

Call = tuple[str, list[Any]]


class Setup(NamedTuple):
    pki_dir: str
    conf_file: str
    finger: str
    hash_type: str
    verifies: bool
    has_others: bool

    def path(self, name: str) -> str:
        return f"{self.pki_dir}/{name}"


class Move:
    def __init__(
        self,
        succession: Succession,
        gather: Callable[[JobRequest], Awaitable[Gathered]],
        pem: str,
        restart: str | None,
        *,
        to_new: bool,
    ) -> None:
        self._succession = succession
        self._gather = gather
        self._pem = pem
        self._restart = restart
        self._to_new = to_new
        self.left: dict[str, str] = {}  # Why each was not moved.

    async def run(self, minions: Collection[str]) -> None:
        survey = _call("slsutil.renderer", string=_SURVEY, default_renderer="jinja|json")
        alike: dict[Setup, list[str]] = {}
        for minion, answer in (await self._ask(minions, survey)).items():
            if (setup := _setup_in(answer)) is None:
                self.left[minion] = "its answer about its configuration makes no sense"
            elif setup.has_others:
                self.left[minion] = "it has several masters, which must share one key"
            elif setup.finger and not self._restart:
                self.left[minion] = "it is pinned by master_finger; give --restart"
            else:
                alike.setdefault(setup, []).append(minion)
        for setup, some in alike.items():
            ready = await self._deliver(setup, some)
            await (self._switch_pinned(setup, ready) if setup.finger else self._switch(setup, ready))

    async def _deliver(self, setup: Setup, minions: list[str]) -> list[str]:
        """Beside the key in use, and read back: half a key would shut the minion out."""
        written = await self._ask(minions, _call("file.write", path=self._draft(setup), args=[self._pem]))
        read = await self._ask(written, _call("file.read", path=self._draft(setup)))
        whole = [minion for minion, text in read.items() if str(text).strip() == self._pem]
        self.left |= dict.fromkeys(read.keys() - whole, "the key that it wrote is not the one that was sent")
        return whole

    async def _switch(self, setup: Setup, minions: list[str]) -> None:
        await self._succession.announce_move(dict.fromkeys(minions, setup.verifies), to_new=self._to_new)
        moved = await self._ask(minions, self._replacement(setup))
        self._succession.doubt()
        await self._ask(moved, _call("pillar.ls"))  # It has the minion sign in, and returns no value.

    async def _switch_pinned(self, setup: Setup, minions: list[str]) -> None:
        """A minion reads its pin at start, and exits if the key differs. So one job changes both, and restarts it."""
        pin, folder = re.escape(setup.finger), setup.conf_file.rpartition("/")[0]
        new_pin = fingerprint(self._pem, setup.hash_type)
        search = _call("file.find", path=folder, type="f", maxdepth=2, grep=f"{pin}|{new_pin}")
        by_files: dict[tuple[str, ...], list[str]] = {}
        for minion, files in (await self._ask(minions, search)).items():
            if isinstance(files, list) and 0 < len(files) <= _MAX_FILES:
                by_files.setdefault(tuple(map(str, files)), []).append(minion)
            else:
                self.left[minion] = "the file that sets its master_finger was not found"
        for files, some in by_files.items():
            edit = {"pattern": pin, "repl": new_pin, "backup": False, "show_changes": False}
            for file in files:  # An edit that would fail must show itself before anything has changed.
                some = list(await self._ask(some, _call("file.replace", path=file, dry_run=True, **edit)))
                may_write = await self._ask(some, _call("file.access", path=file, mode="w"))
                some = [minion for minion, may in may_write.items() if may is True]
                self.left |= dict.fromkeys(
                    may_write.keys() - some, "it cannot write the file that sets its master_finger"
                )
            await self._succession.announce_move(dict.fromkeys(some, setup.verifies), to_new=self._to_new)
            calls = [_call("file.replace", path=file, **edit) for file in files]
            calls += [self._replacement(setup), _call("cmd.run_bg", cmd=self._restart, python_shell=True)]
            if some:
                functions, arguments = map(list, zip(*calls, strict=True))
                found = await self._gather(JobRequest(Target(some, "list"), functions, arguments))
                failed = (minion for minion, answer in found.returns.items() if retcode_of(answer))
                self.left |= dict.fromkeys(failed, f"a step failed, so its pin and key may differ; see job {found.jid}")

    def _draft(self, setup: Setup) -> str:
        return setup.path(f".master-{fingerprint(self._pem, 'sha256').replace(':', '')[:16]}.pub")

    def _replacement(self, setup: Setup) -> Call:
        return _call("file.move", src=self._draft(setup), dst=setup.path("minion_master.pub"))

    async def _ask(self, minions: Collection[str], call: Call) -> dict[str, Any]:
        if not minions:
            return {}
        found, answers = await self._gather(JobRequest(Target(sorted(minions), "list"), *call)), {}
        self.left |= dict.fromkeys(found.silent, "it does not answer") | dict.fromkeys(found.away, "it is away")
        for minion, answer in found.returns.items():
            self.left.pop(minion, None)
            if retcode_of(answer):
                self.left[minion] = f"{call[0]} failed; see job {found.jid}"
            else:
                answers[minion] = answer.get("return")
        return answers


def _call(function: str, /, **keywords: Any) -> Call:
    return function, with_keywords((), keywords)


def _setup_in(answer: object) -> Setup | None:
    if not isinstance(answer, dict) or len(json.dumps(answer, default=str)) > 4096:
        return None
    is_sound = all(isinstance(answer.get(name), kind) for name, kind in Setup.__annotations__.items())
    return Setup(*(answer[name] for name in Setup._fields)) if is_sound and answer["hash_type"] in _HASHES else None
