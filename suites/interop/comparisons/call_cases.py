"""What to call each native runner, wheel function and API client with, and what of the answer must equal Salt's.

`groups/calls.py` fails for a native function that is in neither CASES nor OWN, and for a parameter of Salt's that has
no values here. A value that is callable is given the site, just before each call.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

LOGIN = {"eauth": "file", "username": "admin", "password": "open-sesame"}


@dataclass(frozen=True)
class Cases:
    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # By parameter, before those of VALUES.
    always: Sequence[str] = ()  # Parameters that every call has.
    view: Callable[[Any], Any] = lambda answer: answer  # Leaves out what may differ. Each use says why.
    changes: str = ""  # What the function changes: it is reset before each call, and compared afterwards.
    calls: int = 3
    lines: Sequence[str] = ("3006", "3007", "3008")  # Where the lines disagree, those that tmaster follows.


# Salt has none of these.
OWN = {
    *(f"runner record.{name}" for name in ("health", "job", "jobs", "minion", "minions", "states")),
    *(f"runner master.{name}" for name in ("functions", "minions", "preview", "reload", "status", "silent", "drain")),
    *(f"runner rekey.{name}" for name in ("status", "begin", "move", "finish", "abandon")),
    *(
        "runner held.cancel",
        "runner held.list",
        "runner pillar.diff",
        "runner pillar.show",
        "wheel key.details",
        "wheel key.preseed",
    ),
}

# These change what both masters would share here, or need a Vault. Groups of their own compare them.
ELSEWHERE = r"runner (saltutil\.sync_\w+|cache\.(store|fetch|list|flush)|(vault|state)\.\w+)"

BEFORE_3008 = ["3006", "3007"]
YES_NO = [True, False]
WORDS = ["007", "1.10", "no", "None", "~", "a b", "a: b", "[1, b]", "{a: 1}", "'7'", "1_000", "#x", "é", "x\ny", "a==b"]
ARGUMENTS = [*WORDS, "k=1.10", "k.l-m=[1]", "k=", "1k=2", 7, 2**53 + 1, 10**19, None, ["1"], {"a": "1"}]
# A target and its type go together, so they are one choice.
TARGETS = [
    {"tgt": "*"},
    {"tgt": "d?", "tgt_type": "glob"},
    {"tgt": ["web", "db"], "tgt_type": "list"},
    {"tgt": "db,web", "tgt_type": "list"},
    {"tgt": "role:web", "tgt_type": "grain"},
    {"tgt": "zone:zone-d*", "tgt_type": "pillar"},
    {"tgt": "G@role:db or w*", "tgt_type": "compound"},
    {"tgt": "back", "tgt_type": "nodegroup"},
    {"tgt": "w.b", "tgt_type": "pcre"},
]
VALUES: dict[str, Sequence[Any]] = {
    **dict.fromkeys(("display_progress", "output", "full_return", "test", "force", "auto_create"), YES_NO),
    **dict.fromkeys(("include_rejected", "include_denied", "include_accepted"), YES_NO),
    **dict.fromkeys(("timeout", "gather_job_timeout"), (30, "30")),
    "jid": [lambda site: site.jid, lambda site: int(site.jid), "20200101000000000000"],
    "ext_source": [None, "local_cache"],
    "saltenv": ["base", "base", "qa", "absent"],
    "backend": [None, "roots", ["roots"], "-git", "roots,git"],
    "remote": [None, "x"],
    "subset": [None, ["db"], ["web", "absent"]],
    "keysize": [2048],
    "hash_type": [None, "md5", "sha512"],
    "match": ["*", "new*", "new1,old", ["new2", "refused"], "absent", "[cr]*"],
    "*": [[]],
    "**": [{}, {"unknown": 1}],
}


def shape(value: Any) -> Any:
    """For what is random."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return type(value).__name__


def clean(value: Any) -> Any:
    """Without the call's own id, and Salt's advice on how to look it up."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if not key.startswith("__pub_")}
        return {key: shape(item) if key == "jid" else clean(item) for key, item in kept.items()}
    if isinstance(value, str) and value.startswith("Minion did not return"):
        return value.partition("\n")[0]
    return [clean(item) for item in value] if isinstance(value, list) else value


def ordered(value: Any) -> Any:
    """Salt has these in the order of a set, or of a folder."""
    if isinstance(value, dict):
        return {key: ordered(item) for key, item in value.items()}
    return sorted(map(ordered, value), key=repr) if isinstance(value, list) else value


def some_options(options: dict[str, Any]) -> Any:
    """tmaster masks secrets, and lacks the options that Salt keeps for itself."""
    return {name: options[name] for name in ("nodegroups", "file_roots", "ret_port", "hash_type", "timeout")}


def minion_versions(groups: dict[str, Any]) -> Any:
    """The master's version is that of the Salt beside it, so the groups differ with the line."""
    return {minion: version for name, group in groups.items() if name != "Master" for minion, version in group.items()}


def return_events(events: list[Any]) -> Any:
    return [[re.sub(r"\d+", "", each["tag"]), each["data"]["return"]] if "tag" in each else each for each in events]


def each(kind: str, module: str, names: str, cases: Cases) -> dict[str, Cases]:
    return {f"{kind} {module}.{name}": cases for name in names.split()}


SEARCH = {
    "outputter": [None, "nested"],
    **dict.fromkeys(("search_metadata", "metadata"), (None, {"ticket": 7}, {"ticket": 8, "team": "ops"})),
    **dict.fromkeys(("search_function", "function"), ("state.*", "test.echo,state.*", ["state.single"], "absent")),
    **dict.fromkeys(("search_target", "target"), ("d*", ["web"], "absent,*")),
    "start_time": ["Jan 1 2020", "2999-01-01"],
    "end_time": ["2020-01-01 10:00", "2999-01-01"],
}
JOB = {
    "fun": ["test.arg"],
    "arg": [[], "one", *([first, second] for first, second in zip(ARGUMENTS, ARGUMENTS[7:], strict=False))],
    "kwarg": [None, {}, [], {"k": "007"}, {"n": [1, {"a": None}]}],
    "ret": ["", None],
    "jid": [""],
    "**": [{}, {"unknown": 1}, {"metadata": {"by": "robot"}}],
}
MISSING = [*TARGETS, {"tgt": ["db", "typo"], "tgt_type": "list"}, {"tgt": "nobody"}]
BY_FOLDER = [{"minions_pre": ["new1"]}, {"minions_pre": ["new1", "new2"], "minions_rejected": ["refused"]}, {}]
PATHS = ["top.sls", "motd.sls", "app/é.txt", "app/logo.bin", "absent", "app"]
RUNNING = ("runner.jobs.master", "runner.test.stream")  # 3008 lists the call itself, and only tmaster runs the other.
PRESENCE = "present joined allowed alived reaped"
ERROR = Cases({"name": [None], "message": ["", "text"]})


def roots(module: str) -> dict[str, Cases]:
    writing = {"data": ["a: 1\n", "é"], "path": ["new/one.sls", "new.txt"], "saltenv": ["base", "qa"], "index": [0]}
    return {
        **each("wheel", module, "find read list_env list_roots", Cases({"path": PATHS})),
        f"wheel {module}.write": Cases(writing, changes="trees"),
    }


CASES: dict[str, Cases] = {
    # The first calls do not publish, so that there are few jobs to list.
    **each("runner", "jobs", "list_job print_job exit_success", Cases(view=ordered)),
    "runner jobs.lookup_jid": Cases({"returned": YES_NO, "missing": YES_NO}),
    "runner jobs.list_jobs": Cases(SEARCH, view=ordered, calls=8),
    # Given an outputter, Salt looks up the job with the id "outputter".
    "runner jobs.last_run": Cases(SEARCH | {"outputter": [None]}, view=ordered),
    "runner jobs.list_jobs_filter": Cases(SEARCH | {"count": [1, 2], "filter_find_job": YES_NO}, view=ordered),
    "runner jobs.master": Cases(view=lambda jobs: [job for job in jobs if job["fun"] not in RUNNING], calls=1),
    "runner jobs.active": Cases(calls=1),
    **each("runner", "manage", "status up", Cases(calls=2)),
    "runner manage.down": Cases({"removekeys": YES_NO}, calls=2),
    "runner manage.versions": Cases(view=minion_versions, calls=1),
    **each("runner", "manage", f"list_state {PRESENCE}", Cases({"show_ip": YES_NO}, calls=2)),
    **each(
        "runner", "manage", f"list_not_state not_{PRESENCE.replace(' ', ' not_')}", Cases({"show_ip": YES_NO}, calls=1)
    ),
    **each("runner", "cache", "grains pillar mine", Cases(always=["tgt"])),
    **each("runner", "cache", "clear_grains clear_pillar clear_mine clear_all", Cases(changes="cache", calls=2)),
    "runner cache.clear_mine_func": Cases(
        {"clear_mine_func_flag": ["grains.get", "absent"]}, ["tgt", "clear_mine_func_flag"], changes="cache", calls=2
    ),
    "runner cache.clear_git_lock": Cases({"role": ["gitfs", "git_pillar"], "**": [{}, {"type": "update"}]}),
    "runner mine.get": Cases({"fun": ["grains.get", "absent", ["grains.get"], "grains.get,test.ping"]}, calls=5),
    "runner mine.update": Cases({"clear": [False], "mine_functions": [None]}, calls=1),
    "runner pillar.show_pillar": Cases({"minion": ["web", "db"], "**": [{}, {"role": "other"}, {"pillarenv": "qa"}]}),
    "runner pillar.show_top": Cases({"minion": ["web", "db"], "saltenv": ["base"]}, calls=2),
    # Before 3008 these work on a cache of their own, and only with the option `pillar_cache`.
    "runner pillar.show_pillar_cache": Cases({"minion": ["*", "db"]}, lines=["3008"]),
    "runner pillar.clear_pillar_cache": Cases({"minion": ["*", "db"]}, changes="cache", calls=2, lines=["3008"]),
    **each("runner", "fileserver", "file_list dir_list empty_dir_list symlink_list", Cases()),
    "runner fileserver.envs": Cases({"sources": YES_NO}),
    "runner fileserver.update": Cases({"**": [{}]}),
    # Salt names the lists that it happened to have cached.
    "runner fileserver.clear_file_list_cache": Cases(view=lambda cleared: type(cleared).__name__),
    **each("runner", "fileserver", "clear_cache clear_lock lock", Cases(calls=2)),
    # Each side has a copy of its own, and says whether that was behind.
    "runner git_pillar.update": Cases({"branch": [None, "main"], "repo": [None]}, view=list, calls=2),
    "runner salt.execute": Cases(JOB | {"**": [*JOB["**"], {"full_return": True}]}, view=clean),
    "runner salt.cmd": Cases({"fun": ["test.echo"], "*": [[word] for word in WORDS], "**": [{}]}),
    "runner event.send": Cases({"tag": ["app/done", "é"], "data": [None, "", {"a": [1]}]}),
    "runner auth.mk_token": Cases({"**": [{"kwarg": LOGIN}, {"kwarg": LOGIN | {"unknown": 1}}]}, view=shape, calls=2),
    # 3008 looks for the token's file under its old name.
    "runner auth.del_token": Cases({"token": [lambda site: site.new_token(), "0" * 64]}, lines=BEFORE_3008),
    "runner config.get": Cases(
        {"key": ["nodegroups:back", "nodegroups", "absent", "reactor:0"], "default": [7], "delimiter": [":"]}, calls=5
    ),
    **each("runner", "reactor", "list is_leader", Cases(calls=1)),
    **each(
        "runner",
        "reactor",
        "add delete set_leader",
        Cases({"event": ["never/*", "new/*"], "reactors": ["/a.sls", ["/a.sls"]], "value": YES_NO}, changes="reactor"),
    ),
    **each(
        "runner",
        "test",
        "arg raw_arg",
        Cases({"*": [[each, "x"] for each in ARGUMENTS], "**": [{}, {"k": "1"}, {"self": 1, "call": 2}]}, calls=10),
    ),
    "runner test.metasyntactic": Cases({"locality": ["us", "uk", "fr"]}),
    "runner test.sleep": Cases({"s_time": [0, 0.01]}, ["s_time"], calls=1),
    **each("runner", "test", "stdout_print stream", Cases(calls=1)),
    "runner test.get_opts": Cases(view=some_options, calls=1),
    "runner error.error": ERROR,
    "wheel error.error": ERROR,
    "wheel minions.connected": Cases(view=sorted, calls=1),
    "wheel config.values": Cases(view=some_options, calls=1),
    "wheel config.apply": Cases({"key": ["note"], "value": [1, {"a": "b"}]}, changes="config", calls=1),
    "wheel config.update_config": Cases({"file_name": ["site"], "yaml_contents": [{"note": [1]}]}, changes="config"),
    **roots("file_roots"),
    **roots("pillar_roots"),
    "wheel key.list_all": Cases(changes="keys", calls=1),
    "wheel key.list": Cases({"match": ["acc", "pre", "unaccepted", "rejected", "denied", "all"]}, changes="keys"),
    **each("wheel", "key", "name_match glob_match print", Cases(changes="keys")),
    # 3008 hashes the whole file, which is not the fingerprint that a minion prints. It names the master's key by id.
    **each("wheel", "key", "finger finger_master master_key_str", Cases(changes="keys", lines=BEFORE_3008)),
    **each("wheel", "key", "accept reject delete", Cases({"match": VALUES["match"][1:]}, changes="keys", calls=4)),
    **each("wheel", "key", "accept_dict reject_dict delete_dict", Cases({"match": BY_FOLDER}, changes="keys")),
    "wheel key.gen": Cases({"id_": [None, "x"]}, view=shape, calls=1),
    "wheel key.gen_accept": Cases({"id_": ["fresh", "old"]}, view=shape, changes="keys", calls=2),
    # In 3008 this one fails after it has made the pair, and the next names its file by the master's id.
    "wheel key.gen_keys": Cases(
        {
            "keydir": [lambda site: str(site.master.pki_dir)],
            "keyname": ["made"],
            "user": [None, lambda site: site.user],
        },
        ["keydir", "keyname"],
        view=shape,
        changes="keys",
        calls=1,
        lines=BEFORE_3008,
    ),
    "wheel key.gen_signature": Cases(
        {
            "priv": [lambda site: str(site.master.pki_dir / "master.pem")],
            "pub": [lambda site: str(site.master.pki_dir / "master.pub")],
            "signature_path": [lambda site: str(site.master.pki_dir)],
        },
        changes="keys",
        calls=1,
        lines=BEFORE_3008,
    ),
    "client local": Cases(JOB | {"tgt": MISSING}, view=clean, calls=5),
    "client local_async": Cases(JOB | {"tgt": MISSING, "listen": [False]}, view=lambda sent: ordered(clean(sent))),
    "client local_batch": Cases(
        JOB | {"batch": [1, "2", "50%"], "**": [{}, {"full_return": True}, {"raw": True}, {"failhard": True}]},
        view=lambda results: ordered(clean(return_events(results))),
    ),
    # The choice of minions is random.
    "client local_subset": Cases(
        JOB | {"subset": [1, 2], "cli": [False], "progress": [False], "**": [{}, {"sub": 1}]},
        view=lambda results: [clean(list(result.values())) for result in results],
        calls=1,
    ),
    **{
        f"client {client}": Cases(
            {"fun": ["note.keep"], "**": [{"text": "a"}, {"text": 1, "key": "k"}, {"arg": ["text=007"], "tgt": "*"}]},
            view=shape,
            changes="note",
        )
        for client in ("runner", "runner_async")
    },
    **{
        f"client {client}": Cases(
            {"fun": ["note.keep"], "**": [{"text": "a", "match": "*"}, {"arg": ["007"], "kwarg": {}, "tgt": "*"}]},
            view=lambda results: [shape(result) for result in results],
            changes="note",
        )
        for client in ("wheel", "wheel_async")
    },
}
