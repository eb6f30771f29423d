"""Options: file server."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .schema import MIB, BadValue, flag, integer, list_of, map_of, maybe, number, one_of, option, path, regex, text

BACKEND_ALIASES = {"git": "gitfs", "minion": "minionfs", "hg": "hgfs", "svn": "svnfs"}
NATIVE_BACKENDS = ("roots", "gitfs", "minionfs")
SALTS_BACKENDS = ("s3fs", "svnfs", "hgfs", "azurefs")


@dataclass(frozen=True)
class EnvironmentRules:
    """Which environments each minion may read. Rules match the id, the one thing that a minion cannot choose."""

    rules: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def patterns(self, minion: str) -> tuple[str, ...] | None:
        """Globs of the environments, or None if there are no rules."""
        if not self.rules:
            return None
        return tuple(env for ids, envs in self.rules if fnmatch.fnmatchcase(minion, ids) for env in envs)

    def allows(self, minion: str, env: str) -> bool:
        patterns = self.patterns(minion)
        return patterns is None or any(fnmatch.fnmatchcase(env, pattern) for pattern in patterns)


@dataclass(frozen=True)
class NameList:
    """Salt's allow and deny lists, where each item counts both as a glob and as a regular expression."""

    expressions: tuple[re.Pattern[str], ...] = ()

    def matches(self, name: str) -> bool:
        return any(expression.fullmatch(name) for expression in self.expressions)


def is_exposed(name: str, allowed: NameList, denied: NameList) -> bool:
    return not denied.matches(name) and (not allowed.expressions or allowed.matches(name))


def words(value: Any) -> tuple[str, ...]:
    """A list, or text with commas."""
    if isinstance(value, str):
        return tuple(word.strip() for word in value.split(",") if word.strip())
    return list_of(text)(value)


def name_list(value: Any) -> NameList:
    expressions = []
    for item in words(value):
        expressions.append(re.compile(fnmatch.translate(item)))
        try:
            expressions.append(re.compile(item))
        except re.error:
            continue  # Such as `*-test`, which is only a glob.
    return NameList(tuple(expressions))


def inner_path(value: Any) -> str:
    """A folder within the served tree or within a repository. Empty for the top."""
    parts = [part for part in (maybe(text)(value) or "").removeprefix("salt://").split("/") if part not in ("", ".")]
    if ".." in parts:
        raise BadValue("expected a path without `..`")
    return "/".join(parts)


def _backends(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(BACKEND_ALIASES.get(name, name) for name in words(value)))


def _aggregation(value: Any) -> Any:
    try:
        return flag(value)
    except BadValue:
        return value


def _environment_rules(value: Any) -> EnvironmentRules:
    return EnvironmentRules(tuple(map_of(words)(value).items()))


@dataclass(frozen=True)
class FilesConfig:
    """File server"""

    fileserver_backend: tuple[str, ...] = option(
        ["roots"],
        _backends,
        "`roots`, `gitfs`, `minionfs`, or one that Salt runs. The first that has a file serves it.",
        live=True,
    )
    fileserver_dirs: tuple[Path, ...] = option([], list_of(path), "More folders of custom back ends.", live=True)
    file_roots: Mapping[str, tuple[str, ...]] = option(
        {"base": ["/srv/salt", "/srv/spm/salt"]},
        map_of(list_of(lambda value: str(path(value)))),
        "The folders of each environment, or globs of them. `__env__` stands for any other environment.",
        live=True,
    )
    file_buffer_size: int = option(MIB, integer(1, 64 * MIB), "Bytes in each chunk of a download.", live=True)
    file_ignore_glob: tuple[str, ...] = option([], list_of(text), "Paths to neither list nor serve.", live=True)
    file_ignore_regex: tuple[re.Pattern[str], ...] = option(
        [], list_of(regex), "The same, as regular expressions.", live=True
    )
    fileserver_followsymlinks: bool = option(True, flag, "Follow links that lead out of their root.", live=True)
    fileserver_ignoresymlinks: bool = option(False, flag, "Leave links out of the lists.", live=True)
    fileserver_events: bool = option(
        False, flag, "Fire `salt/fileserver/<backend>/update` at each rescan or fetch.", live=True
    )
    roots_update_interval: float = option(60, number(0.1), "Seconds between the rescans that back up the watcher.")
    file_recv: bool = option(False, flag, "Accept files from `cp.push`.", live=True)
    file_recv_max_size: float = option(100, number(), "The largest pushed file, in MiB.", live=True)
    pushed_bytes: int = option(
        4 << 30,
        integer(),
        "All that one minion may keep pushed. A file or folder counts as 4 KiB more. 0: no limit.",
        name="tmaster.limits.pushed_bytes",
        live=True,
    )
    minionfs_env: str = option("base", text, "The environment that serves pushed files.", live=True)
    minionfs_mountpoint: str = option("", inner_path, "The folder under which they appear.", live=True)
    minionfs_whitelist: NameList = option([], name_list, "Serve only these minions' files.", live=True)
    minionfs_blacklist: NameList = option([], name_list, "Never serve these minions' files.", live=True)
    environments: EnvironmentRules = option(
        {},
        _environment_rules,
        "Maps globs of minion ids to globs of the file and pillar environments that they may read. "
        "Once it is set, a minion that matches no entry reads none.",
        name="tmaster.environments",
        live=True,
    )

    top_file_merging_strategy: str = option(
        "merge", one_of("merge", "merge_all", "same"), "Sent to minions: how to combine top files.", live=True
    )
    env_order: tuple[str, ...] = option([], list_of(text), "Sent to minions: the order of top files.", live=True)
    default_top: str = option("base", text, "Sent to minions: the top file for environments without one.", live=True)
    state_top_saltenv: str | None = option(
        None, maybe(text), "Sent to minions: the only environment whose top file counts.", live=True
    )
    failhard: bool = option(False, flag, "Sent to minions: stop at the first failed state.", live=True)
    state_auto_order: bool = option(True, flag, "Sent to minions: run states in the order written.", live=True)
    state_events: bool = option(False, flag, "Sent to minions: fire an event for each state.", live=True)
    state_aggregate: Any = option(
        False, _aggregation, "Sent to minions: true, or the state modules to group.", live=True
    )
