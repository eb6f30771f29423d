"""Each native runner, wheel function and API client beside Salt's own, on all three lines.

Every line has one salt-api, with Salt's functions inside it (`comparisons/stock_api.py`). It and the master's own API
get the same requests, generated from Salt's signature and `comparisons/call_cases.py`, and spelled in any of the ways
that salt-api takes. Whatever Salt answers without failing, tmaster must answer too.

TMASTER_CALLS=10 makes ten times as many calls, TMASTER_SEED others, and TMASTER_ONLY=jobs. only of those functions.
"""

import ast
import http.client
import json
import os
import random
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from suites.harness import Failure, GitRepository, Group, Lab, Site, Skip, equal, write_tree
from suites.harness.stock import LINES
from suites.interop.comparisons import call_cases
from suites.interop.comparisons.call_cases import CASES, ELSEWHERE, LOGIN, OWN, TARGETS, VALUES, Cases
from tests.ports import LOOPBACK, free_port, listening

TIMES, SEED = int(os.environ.get("TMASTER_CALLS", "1")), os.environ.get("TMASTER_SEED", "")
ONLY = os.environ.get("TMASTER_ONLY", "")
CLIENTS = [name.removeprefix("client ") for name in CASES if name.startswith("client ")]
MARKERS = {"<Constant.NOT_SET>": "'__unset__'"}  # For "not given": that of 3006 and 3007, and that of saltext.vault.
STREAM = {"client": "runner", "fun": "test.stream", "full_return": True}
KEYS = {
    "minions": ["old"],
    "minions_pre": ["new1", "new2"],
    "minions_rejected": ["refused"],
    "minions_denied": ["copy"],
}
NOTE = """
    import json, os

    def keep(text, key=None, timeout=None):
        with open(__opts__["note_file"] + ".new", "w") as file:
            json.dump([text, key, timeout], file)
        os.rename(file.name, __opts__["note_file"])
        return text
"""

Parameter = tuple[str, str, str | None]  # Its name, its kind, and the repr of its default.


class Api:
    def __init__(self, port: int, config_dir: Any) -> None:
        self.port, self.config_dir, self.token = port, config_dir, ""

    def request(self, path: str, body: Any = None) -> tuple[int, Any]:
        """Text goes as a form."""
        media = "application/x-www-form-urlencoded" if isinstance(body, str) else "application/json"
        headers = {"Content-Type": media, "Accept": "application/json", "X-Auth-Token": self.token}
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=120)
        try:
            text = body if body is None or isinstance(body, str) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, text, headers)
            response = connection.getresponse()
            return response.status, json.load(response) if response.status == 200 else response.read()[-400:]
        finally:
            connection.close()

    def log_in(self) -> str:
        self.token = self.request("/login", LOGIN)[1]["return"][0]["token"]
        return self.token

    def runner(self, fun: str, /, **kwarg: Any) -> Any:
        return self.request("/", {"client": "runner", "fun": fun, "kwarg": kwarg})[1]["return"][0]


class Comparison(Site):
    def __init__(self, lab: Lab) -> None:
        if lab.options.master_command is None:
            raise Skip("it compares tmaster with Salt")
        write_tree(lab.dir, {"passwords": "admin:open-sesame\n", "custom/note.py": NOTE, "qa/motd.sls": "qa: true"})
        remote, port = GitRepository(lab, "remote"), free_port()
        remote.commit({"top.sls": {"base": {"db": ["from_git"]}}, "from_git.sls": "from_git: true"})
        super().__init__(
            lab,
            auto_accept=True,
            rotate_aes_key=False,
            runner_returns=False,
            external_auth={"file": {"^filename": lab.dir / "passwords", "admin": [".*", "@runner", "@wheel"]}},
            netapi_enable_clients=CLIENTS,
            nodegroups={"back": "G@role:db"},
            reactor=[{"never/*": ["/absent.sls"]}],
            ext_pillar=[{"git": [{f"main {remote.url}": [{"env": "base"}]}]}],
            **dict.fromkeys(("runner_dirs", "wheel_dirs"), (lab.dir / "custom",)),
            note_file=lab.dir / "note",
            tmaster={"web": {"port": port}},
        )
        master, qa = self.master, {"qa": [lab.dir / "qa"]}
        master.configure(**{name: master.config[name] | qa for name in ("file_roots", "pillar_roots")})
        write_tree(master.states, {"motd.sls": "motd: test.nop", "app/é.txt": "café"})
        (master.states / "app/empty").mkdir()
        (master.states / "app/logo.bin").write_bytes(b"\0\xff")
        (master.states / "alias.sls").symlink_to("motd.sls")
        write_tree(master.pillars, {"top.sls": {"base": {"*": ["zone"]}}, "zone.sls": "zone: zone-{{ grains.role }}"})
        master.start()
        self.user, self.ours = master.config["user"], Api(port, master.config_dir)
        self.stock = {line: self._start_stock(line) for line in LINES}
        options = {"mine_functions": {"grains.get": ["role"], "test.ping": []}, "multiprocessing": False}
        roles = {"web": "3008", "db": "3006"}
        self.enrol(*(self.minion(id, line, grains={"role": id}, **options) for id, line in roles.items()))
        for api in (self.ours, *self.stock.values()):
            lab.eventually(lambda api=api: equal(listening(api.port), True, "whether an API listens"))
            api.log_in()
        self._streamed = ThreadPoolExecutor(1).submit(self.ours.request, "/", STREAM)  # It takes ten seconds.
        self.signatures = {line: json.loads((lab.dir / f"{line}.json").read_text()) for line in LINES}
        lab.eventually(lambda: equal(len(self.ours.runner("mine.get", tgt="*", fun="grains.get")), 2, "mines"))
        job = {"tgt": ["web", "db"], "tgt_type": "list", "full_return": True, "metadata": {"ticket": 7, "team": "ops"}}
        self.jid = self.ours.runner("salt.execute", fun="state.single", arg=["test.nop", "x"], **job)["db"]["jid"]
        self._cache = {path: path.read_bytes() for path in self._cache_files()}
        self._cached = self.observe("cache", self.ours)

    def _start_stock(self, line: str) -> Api:
        """With a copy of the configuration, since Salt's `config.apply` empties its file."""
        api = Api(free_port(), write_tree(self.lab.dir / line, {"master": self.master.config}))
        script = os.path.join(os.path.dirname(call_cases.__file__), "stock_api.py")
        signatures = self.lab.dir / f"{line}.json"
        self.lab.spawn(
            [self.lab.stock("python", line), "-I", script, api.config_dir / "master", str(api.port), signatures]
        )
        return api

    def new_token(self) -> str:
        return Api(self.ours.port, None).log_in()

    def send(self, api: Api, body: Any) -> tuple[int, Any]:
        is_stream = api is self.ours and "test.stream" in str(body)
        return self._streamed.result() if is_stream else api.request("/", body)

    def reset(self, what: str, api: Api) -> None:
        pki, pem = self.master.pki_dir, self.minions["db"].public_key
        if what == "keys":
            for path in (*pki.glob("minions*/*"), *pki.glob("made.*"), *pki.glob("*_signature")):
                if path.name not in self.minions:
                    path.unlink()
            write_tree(pki, {f"{folder}/{id}": pem for folder, ids in KEYS.items() for id in ids})
        elif what == "cache":
            for path, content in self._cache.items():
                if path.exists() and path.read_bytes() == content:
                    continue
                path.parent.mkdir(exist_ok=True)
                (self.lab.dir / "restored").write_bytes(content)
                (self.lab.dir / "restored").replace(path)
            self.lab.eventually(lambda: equal(self.observe("cache", api), self._cached, "what is cached"))
            # Until the master has marked both layouts as agreeing, a deletion in one is undone from the other.
            self.lab.eventually(lambda: equal(len({each.stat().st_mtime_ns % 10**6 for each in self._cache}), 1))
        elif what == "trees":
            for root in (self.master.states, self.master.pillars, self.lab.dir / "qa"):
                shutil.rmtree(root / "new", ignore_errors=True)
                (root / "new.txt").unlink(missing_ok=True)
        elif what == "config":
            shutil.rmtree(api.config_dir / "master.d", ignore_errors=True)
            write_tree(api.config_dir, {"master": self.master.config})
        elif what == "reactor":
            self.ours.runner("reactor.delete", event="new/*")
            self.ours.runner("reactor.add", event="never/*", reactors="/absent.sls")
            self.ours.runner("reactor.set_leader")
        elif what == "note":
            (self.lab.dir / "note").unlink(missing_ok=True)

    def observe(self, what: str, api: Api) -> Any:
        if what == "keys":
            paths = (*self.master.pki_dir.glob("m[ia]*/*"), *self.master.pki_dir.glob("ma*"))
            return sorted(str(path.relative_to(self.master.pki_dir)) for path in paths)
        if what == "cache":
            kinds = ("grains", "pillar", "mine")
            return [{id: len(data) for id, data in self.ours.runner(f"cache.{kind}").items()} for kind in kinds]
        if what == "trees":
            roots = (self.master.states, self.master.pillars, self.lab.dir / "qa")
            return {path: path.read_text() for root in roots for path in (*root.glob("new/*"), *root.glob("new.*"))}
        if what == "config":
            return [path.read_text() for path in api.config_dir.glob("master.d/site.conf")]
        if what == "reactor":
            return self.ours.runner("reactor.list"), self.ours.runner("reactor.is_leader")
        if what == "note":  # An asynchronous call may still be at work.
            self.lab.eventually(lambda: equal((self.lab.dir / "note").exists(), True, "whether the note is kept"))
            return (self.lab.dir / "note").read_text()
        return None

    def _cache_files(self) -> Iterator[Any]:
        for bank in ("minions/*", "grains", "pillar", "mine"):
            yield from self.master.cache_dir.glob(f"{bank}/*.p")


group = Group("calls", Comparison)


def native_signatures(site: Comparison) -> dict[str, str]:
    found = site.ours.runner("master.functions")
    return {f"{kind} {name}": signature for kind, own in found.items() for name, signature in own.items()}


@group.scenario()
def every_native_function_has_cases(site: Comparison) -> None:
    clients = [f"client {name}" for name in site.ours.request("/")[1]["clients"]]
    in_salt = {name for signatures in site.signatures.values() for name in signatures}
    natives = {name for name in native_signatures(site) if not re.fullmatch(ELSEWHERE, name)}
    equal({*natives, *clients} ^ {*CASES, *OWN}, set(), "what is not both native and in call_cases.py")
    equal((OWN & in_salt, CASES.keys() - in_salt), (set(), set()), "what is on the wrong side of CASES and OWN")
    for line, api in site.stock.items():
        theirs = {name for name in api.request("/")[1]["clients"] if name != "destroy"}  # 3008 lists that by mistake.
        equal(theirs, {*CLIENTS, "ssh"}, f"the clients of {line}")


@group.scenario()
def signatures_take_whatever_salts_take(site: Comparison) -> None:
    wrong = []
    for name, signature in native_signatures(site).items():
        own = ast.parse(f"def _{signature}: pass").body[0].args
        defaults = [None] * (len(own.args) - len(own.defaults)) + [ast.unparse(each) for each in own.defaults]
        for line, signatures in site.signatures.items():
            kinds = {kind for _, kind, _ in signatures.get(name, ())}
            named = [(each, default) for each, kind, default in signatures.get(name, ()) if "VAR" not in kind]
            pairs = list(zip(named, own.args, defaults, strict=False))
            is_alike = len(pairs) == len(named) and all(
                each == mine.arg and MARKERS.get(default, default) in (None, my_default)
                for (each, default), mine, my_default in pairs
            )
            lacks = ("VAR_POSITIONAL" in kinds and not own.vararg) or ("VAR_KEYWORD" in kinds and not own.kwarg)
            if name in signatures and (not is_alike or lacks or None in defaults[len(named) :]):
                wrong.append(f"{name}{signature}, where {line} has {signatures[name]}")
    equal(wrong, [], "the signatures that differ")


def chosen_values(name: str, parameters: list[Parameter], cases: Cases, chance: random.Random) -> dict[str, Any]:
    """In the order of the signature. `*` and `**` stand for further arguments."""
    pools, chosen = {"tgt": TARGETS, **VALUES, **cases.values}, {}
    target = chance.choice(pools["tgt"])
    for parameter, kind, default in parameters:
        key = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(kind, parameter)
        if key not in pools and key != "tgt_type":
            raise Failure(f"call_cases.py has no values for the parameter {key!r} of {name}")
        is_given = default is None or key in cases.always or chance.random() < 0.6
        if key == "tgt_type":
            chosen |= {key: target[key]} if key in target and "tgt" in chosen else {}
        elif is_given:
            chosen[key] = target[key] if key == "tgt" else chance.choice(pools[key])
    return chosen


def spelled(name: str, parameters: list[Parameter], values: dict[str, Any], chance: random.Random) -> Any:
    """A chunk or a form, with each value in one of the places where salt-api takes it."""
    kind, fun = name.split()
    keywords = {key: value for key, value in values.items() if key not in ("*", "**")} | values.get("**", {})
    if kind == "client":
        chunk = {"client": fun, **keywords}
    elif kind == "wheel" and chance.random() < 0.5:
        chunk = {"client": kind, "fun": fun, "match": "*", **keywords}
    else:
        chunk = {"client": kind, "fun": fun, "arg": [], "kwarg": keywords.pop("kwarg", {}) if "mk_token" in fun else {}}
        for parameter, *_ in parameters:
            if parameter not in keywords or (chance.random() < 0.4 and "*" not in values):
                break
            value = keywords.pop(parameter)
            chunk["arg"].append(json.dumps(value) if kind == "runner" and isinstance(value, str) else value)
        chunk["arg"] += values.get("*", [])
        for key, value in keywords.items():
            place = chance.choice(["kwarg", "word", "map", "loose"]) if kind == "runner" else "kwarg"
            if place == "loose" and key not in (
                "fun",
                "arg",
                "kwarg",
                "token",
                "key",
                "timeout",
                "full_return",
                "self",
            ):
                chunk[key] = value
            elif place in ("word", "map"):
                chunk["arg"].append(
                    f"{key}={json.dumps(value)}" if place == "word" else {key: value, "__kwarg__": True}
                )
            else:
                chunk["kwarg"][key] = value
        chunk |= {"full_return": True} | ({} if "**" in values or chance.random() < 0.5 else {"stray": "*"})
    is_text = all(isinstance(value, str) or key in ("arg", "kwarg", "full_return") for key, value in chunk.items())
    if is_text and chunk.get("full_return", True) and "kwarg" in chunk and chance.random() < 0.5:
        arg = chunk.pop("arg", [])
        words = [
            each if isinstance(each, str) else json.dumps(each) for each in (arg if isinstance(arg, list) else [arg])
        ]
        return urlencode({**chunk, "kwarg": json.dumps(chunk["kwarg"] or {}), "arg": words or [""]}, doseq=True)
    return chunk


def answer(site: Comparison, api: Api, name: str, parameters: list[Parameter], seed: str) -> tuple[Any, bool, Any]:
    """The request, whether it worked, and its result."""
    cases, chance = CASES[name], random.Random(seed)
    site.reset(cases.changes, api)
    values = chosen_values(name, parameters, cases, chance)
    values = {key: value(site) if callable(value) else value for key, value in values.items()}
    body = spelled(name, parameters, values, chance)
    status, reply = site.send(api, body)
    if status != 200:
        return body, False, (status, reply)
    result = reply["return"] if name.startswith("client") else reply["return"][0]["data"]["return"]
    if isinstance(result, str) and result.lstrip().startswith(("Exception occurred in", "Passed invalid arguments")):
        return body, False, result
    return body, True, cases.view(result)


def compare_one(site: Comparison, line: str, name: str, seed: str) -> bool:
    """False if Salt fails the call, since tmaster may then do better."""
    asked, changes, stock = (name, site.signatures[line][name], seed), CASES[name].changes, site.stock[line]
    _, _, ours = answer(site, site.ours, *asked)
    our_changes = site.observe(changes, site.ours)
    body, has_worked, theirs = answer(site, stock, *asked)
    if has_worked:
        equal(ours, theirs, f"the answer to {body}")
        # The master notices Salt's changes to its files a moment later.
        site.lab.eventually(lambda: equal(our_changes, site.observe(changes, stock), f"the {changes} after {body}"), 10)
    site.reset("config" if changes == "config" else "", stock)
    return has_worked


def compare(site: Comparison, kind: str) -> None:
    differences = []
    for name, cases in CASES.items():
        for line in cases.lines if name.startswith(kind) and ONLY in name else ():
            if name in site.signatures[line]:
                wanted = cases.calls * TIMES
                calls = (compare_one(site, line, name, f"{SEED} {line} {name} {each}") for each in range(4 * wanted))
                try:
                    equal(any(list(islice(filter(None, calls), wanted))), True, "whether Salt took any call")
                except Failure as failure:
                    differences.append(f"{name} in {line}: {failure}")
                site.reset(cases.changes, site.ours)
    if differences:
        raise Failure("\n  ".join(["", *differences]))


@group.scenario()
def runners_answer_alike(site: Comparison) -> None:
    compare(site, "runner")


@group.scenario()
def api_clients_answer_alike(site: Comparison) -> None:
    compare(site, "client")


@group.scenario()
def wheel_functions_answer_alike(site: Comparison) -> None:
    """Last, since it leaves keys of minions that never answer."""
    compare(site, "wheel")
