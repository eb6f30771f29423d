"""Options: git."""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .files import NameList, inner_path, name_list, words
from .schema import (
    BadValue,
    Parser,
    describe,
    flag,
    integer,
    is_unset,
    list_of,
    maybe,
    number,
    one_of,
    option,
    suggestion,
    text,
    within,
)

ANY_ENV = "__env__"
_REFSPECS = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"]
_REF_TYPES = ["branch", "tag", "sha"]
_SCHEMES = ("file", "git", "http", "https", "ssh")

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class GitSource:
    """What to fetch, and how. Remotes with equal sources share one copy."""

    url: str = field(repr=False)
    refspecs: tuple[str, ...]
    provider: str
    ssl_verify: bool
    proxy: str = field(repr=False)
    user: str
    password: str = field(repr=False)
    pubkey: str
    privkey: str
    passphrase: str = field(repr=False)

    @property
    def scheme(self) -> str:
        scheme, separator, _ = self.url.partition("://")
        if not separator:
            return "file" if self.url.startswith("/") else "ssh"
        return "ssh" if "ssh" in scheme.lower() else scheme.lower()


@dataclass(frozen=True)
class Remote:
    """One entry of `gitfs_remotes` or of a git pillar, with the global options filled in."""

    id: str  # As written, but for credentials.
    source: GitSource
    update_interval: float
    base: str
    fallback: str
    root: str
    mountpoint: str
    ref_types: tuple[str, ...]
    name: str = ""
    all_saltenvs: str = ""
    # The file server's.
    saltenv: Mapping[str, Settings] = field(default_factory=dict)
    disable_saltenv_mapping: bool = False
    saltenv_whitelist: NameList = field(default_factory=NameList)
    saltenv_blacklist: NameList = field(default_factory=NameList)
    # Pillar's.
    branch: str = ""
    env: str = ""


# What follows the colon is no port, so it is a password.
_SLASH_IN_PASSWORD = re.compile(r"(://[^/\s:@\[]*):(?!\d*/)[^/\s@]*/\S*@")


def without_credentials(message: str) -> str:
    """A token may stand in either half of an HTTP address's `user:password@`."""
    message = re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", _SLASH_IN_PASSWORD.sub(r"\1@", message))
    return re.sub(r"(?i)(https?://)[^/\s]*@", r"\1", message)


def _word(value: Any) -> str:
    return maybe(text)(value) or ""


def _ref_types(value: Any) -> tuple[str, ...]:
    return list_of(one_of(*_REF_TYPES))([word.lower() for word in words(value)])


def _refspecs(value: Any) -> tuple[str, ...]:
    refspecs = words(value)
    if not refspecs or any(refspec.startswith("-") for refspec in refspecs):
        raise BadValue("expected refspecs such as +refs/heads/*:refs/remotes/origin/*")
    return refspecs


def _provider(value: Any) -> str:
    return one_of("", "pygit2", "gitpython", "gitcli")(_word(value).lower())


def _pairs(value: Any) -> list[tuple[tuple[str | int, ...], str, Any]]:
    """The place, key and value of each item in a map, or in Salt's list of one-key maps."""
    if isinstance(value, Mapping):
        return [((key,), text(key), item) for key, item in value.items()]
    if value is not None and not (isinstance(value, list) and all(isinstance(item, Mapping) for item in value)):
        raise BadValue("expected a list of `name: value` entries")
    return [((index, *where), key, item) for index, each in enumerate(value or []) for where, key, item in _pairs(each)]


def _settings(parsers: Mapping[str, Parser[Any]]) -> Parser[Settings]:
    def parse(value: Any) -> Settings:
        settings = {}
        for where, key, item in _pairs(value):
            if key not in parsers:
                hint = suggestion(key, parsers) or f"; there are {', '.join(sorted(parsers))}"
                raise BadValue(f"{without_credentials(key)!r} is not an option here{hint}", *where)
            if not is_unset(parsers[key], item):
                settings[key] = within(parsers[key], item, *where)
        return settings

    return parse


def _saltenvs(value: Any) -> Mapping[str, Settings]:
    parse = _settings({"ref": text, "root": inner_path, "mountpoint": inner_path})
    return {env: within(parse, item, *where) for where, env, item in _pairs(value)}


_SHARED: dict[str, Parser[Any]] = {
    **dict.fromkeys(("name", "all_saltenvs", "fallback", "proxy"), _word),
    **dict.fromkeys(("user", "password", "pubkey", "privkey", "passphrase"), _word),
    **dict.fromkeys(("ssl_verify", "insecure_auth", "disable_saltenv_mapping"), flag),
    **dict.fromkeys(("root", "mountpoint"), inner_path),
    "base": text,
    "refspecs": _refspecs,
    "ref_types": _ref_types,
    "depth": integer(),
}
_GITFS = {
    **_SHARED,
    "saltenv": _saltenvs,
    "saltenv_whitelist": name_list,
    "saltenv_blacklist": name_list,
    "update_interval": number(0.1),
}
_PILLAR = {**_SHARED, "env": _word}

Entry = tuple[str, Settings]


def _entries(parsers: Mapping[str, Parser[Any]]) -> Parser[tuple[Entry, ...]]:
    def parse(value: Any) -> Entry:
        if isinstance(value, str):
            return value.strip(), {}
        if not isinstance(value, Mapping) or len(value) != 1:
            raise BadValue(f"expected an address, alone or with a list of options; found {describe(value)}")
        [(address, settings)] = value.items()
        try:
            return text(address).strip(), _settings(parsers)(settings)
        except BadValue as error:
            # The place is part of the message, so an address with credentials must stay out of it.
            where = (address, *error.where) if without_credentials(str(address)) == address else ()
            raise BadValue(error.message, *where) from None

    return list_of(parse)


def _pillar_entries(value: Any) -> Mapping[int, tuple[Entry, ...]]:
    """By position in `ext_pillar`. The other entries are checked with the pillar's options."""
    entries = enumerate(value if isinstance(value, list) else [value])
    return {
        position: within(_entries(_PILLAR), entry["git"], position, "git")
        for position, entry in entries
        if isinstance(entry, Mapping) and "git" in entry
    }


def _check(source: GitSource, insecure_auth: bool) -> None:
    if source.scheme not in _SCHEMES or not re.match(r"/|\w[^\s:]*:[^:]", source.url) or "\0" in source.url:
        raise BadValue(f"expected an absolute path, user@host:path, or an address of {', '.join(_SCHEMES)}")
    if source.scheme in ("http", "https") and bool(source.user) != bool(source.password):
        raise BadValue("`user` and `password` go together")
    if _SLASH_IN_PASSWORD.search(source.url):
        raise BadValue("write a slash in the address's password as %2F, or use `user` and `password`")
    # As in Salt, a password in the address itself needs no consent.
    if source.scheme == "http" and source.password and not insecure_auth:
        raise BadValue("the password would travel in clear: use https, or set `insecure_auth`")
    if source.scheme == "ssh" and source.pubkey and not source.privkey:
        raise BadValue("`pubkey` needs `privkey`")


def _fields_of(kind: type[Any], settings: Settings) -> dict[str, Any]:
    return {each.name: settings[each.name] for each in dataclasses.fields(kind) if each.name in settings}


def _live(default: Any, parse: Parser[Any], doc: str, *, secret: bool = False) -> Any:
    return option(default, parse, doc, live=True, secret=secret)


@dataclass(frozen=True)
class GitConfig:
    """Git"""

    gitfs_remotes: tuple[Entry, ...] = _live(
        [], _entries(_GITFS), "Repositories to serve, each with its own options if it needs any.", secret=True
    )
    gitfs_provider: str = _live("", _provider, "`gitpython` or `gitcli` fetch with the `git` program.")
    gitfs_base: str = _live("master", text, "The branch, tag or commit of the environment `base`.")
    gitfs_fallback: str = _live("", _word, "The ref for an environment that has none.")
    gitfs_root: str = _live("", inner_path, "The folder of the repository to serve.")
    gitfs_mountpoint: str = _live("", inner_path, "The folder under which it appears.")
    gitfs_saltenv: Mapping[str, Settings] = _live([], _saltenvs, "`ref`, `root` and `mountpoint` by environment.")
    gitfs_disable_saltenv_mapping: bool = _live(False, flag, "Serve only `base` and the environments given a `ref`.")
    gitfs_saltenv_whitelist: NameList = _live([], name_list, "Serve only these environments.")
    gitfs_saltenv_blacklist: NameList = _live([], name_list, "Never serve these environments.")
    gitfs_ref_types: tuple[str, ...] = _live(_REF_TYPES, _ref_types, "What may be an environment, in order.")
    gitfs_refspecs: tuple[str, ...] = _live(_REFSPECS, _refspecs, "What to fetch.")
    gitfs_update_interval: float = _live(60, number(0.1), "Seconds between fetches.")
    gitfs_ssl_verify: bool = _live(True, flag, "Check the server's certificate.")
    gitfs_proxy: str = _live("", _word, "The proxy for HTTPS remotes.", secret=True)
    gitfs_user: str = _live("", _word, "The HTTPS user.")
    gitfs_password: str = _live("", _word, "The HTTPS password or token.", secret=True)
    gitfs_insecure_auth: bool = _live(False, flag, "Allow a password over plain HTTP.")
    gitfs_pubkey: str = _live("", _word, "The file of the public SSH key.")
    gitfs_privkey: str = _live("", _word, "The file of the private SSH key.")
    gitfs_passphrase: str = _live("", _word, "Its passphrase.", secret=True)

    git_pillar_entries: Mapping[int, tuple[Entry, ...]] = option(
        [], _pillar_entries, "Its `git` entries list the remotes.", name="ext_pillar", live=True, secret=True
    )
    git_pillar_provider: str = _live("", _provider, "As `gitfs_provider`.")
    git_pillar_base: str = _live("master", text, "The branch of the pillar environment `base`.")
    git_pillar_branch: str = _live("master", text, "The branch of a remote that names none.")
    git_pillar_env: str = _live("", _word, "The pillar environment, if it is not named after the branch.")
    git_pillar_fallback: str = _live("", _word, "The ref to use when the branch is missing.")
    git_pillar_root: str = _live("", inner_path, "The folder of the repository that holds the top file.")
    git_pillar_includes: bool = _live(True, flag, "Let a remote include from the others of its environment.")
    git_pillar_ref_types: tuple[str, ...] = _live(_REF_TYPES, _ref_types, "As `gitfs_ref_types`.")
    git_pillar_refspecs: tuple[str, ...] = _live(_REFSPECS, _refspecs, "As `gitfs_refspecs`.")
    git_pillar_update_interval: float = _live(60, number(0.1), "Seconds between fetches.")
    git_pillar_ssl_verify: bool = _live(True, flag, "As `gitfs_ssl_verify`.")
    git_pillar_proxy: str = _live("", _word, "As `gitfs_proxy`.", secret=True)
    git_pillar_user: str = _live("", _word, "As `gitfs_user`.")
    git_pillar_password: str = _live("", _word, "As `gitfs_password`.", secret=True)
    git_pillar_insecure_auth: bool = _live(False, flag, "As `gitfs_insecure_auth`.")
    git_pillar_pubkey: str = _live("", _word, "As `gitfs_pubkey`.")
    git_pillar_privkey: str = _live("", _word, "As `gitfs_privkey`.")
    git_pillar_passphrase: str = _live("", _word, "As `gitfs_passphrase`.", secret=True)

    fetch_seconds: float = option(
        600, number(1), "A git fetch that takes longer is ended.", name="tmaster.limits.git_fetch_seconds", live=True
    )

    def __post_init__(self) -> None:
        self.file_remotes()
        self.pillar_remotes()

    def file_remotes(self) -> tuple[Remote, ...]:
        entries = enumerate(self.gitfs_remotes)
        return tuple(within(self._file_remote, entry, "gitfs_remotes", index) for index, entry in entries)

    def pillar_remotes(self) -> dict[int, tuple[Remote, ...]]:
        """By the position of their entry in `ext_pillar`."""
        return {
            position: tuple(
                within(self._pillar_remote, entry, "ext_pillar", position, "git", index)
                for index, entry in enumerate(entries)
            )
            for position, entries in self.git_pillar_entries.items()
        }

    def with_depth(self) -> list[str]:
        """The remotes that ask for a shallow copy, which they do not get."""
        entries = [*self.gitfs_remotes, *(entry for group in self.git_pillar_entries.values() for entry in group)]
        return [without_credentials(address) for address, own in entries if own.get("depth")]

    def _file_remote(self, entry: Entry) -> Remote:
        url, own = entry
        own_envs = own.get("saltenv", {})
        saltenv = {
            env: {**self.gitfs_saltenv.get(env, {}), **own_envs.get(env, {})}
            for env in (*self.gitfs_saltenv, *own_envs)
        }
        settings = {**own, "url": url, "saltenv": saltenv}
        if "ref" in own_envs.get("base", {}):
            settings["base"] = own_envs["base"]["ref"]
        return self._remote("gitfs_", url, settings)

    def _pillar_remote(self, entry: Entry) -> Remote:
        written, own = entry
        *named, url = written.split(None, 1) or [""]
        branch = named[0] if named else self.git_pillar_branch
        if "base" in own and branch != ANY_ENV:
            raise BadValue(f"`base` is only for a remote whose branch is {ANY_ENV}")
        return self._remote("git_pillar_", written, {"mountpoint": "", **own, "url": url, "branch": branch})

    def _remote(self, prefix: str, written: str, own: Settings) -> Remote:
        shared = {name.removeprefix(prefix): value for name, value in vars(self).items() if name.startswith(prefix)}
        settings = {**shared, **own}
        for key in ("pubkey", "privkey"):
            settings[key] = os.path.expanduser(settings[key])
        source = GitSource(**_fields_of(GitSource, settings))
        _check(source, settings["insecure_auth"])
        return Remote(id=without_credentials(written), source=source, **_fields_of(Remote, settings))
