"""Salt's access lists: who may call which function, on which minions, with which arguments.

    - test.ping                  this function, on any target
    - 'G@role:web and web*':     these functions, if the job's minions all lie within this compound target
        - pkg.install: {args: [nginx, null], kwargs: {version: '1.*'}}
    - '@runner'                  every runner; likewise '@wheel'
    - '@jobs'                    every function of the runner or wheel module "jobs"
    - '@runner': [manage.up]     by whole name
    - '@key': [list_all]         by the name within the module

Every pattern is a regular expression anchored at the start only. An entry that cannot be understood allows nothing,
as in Salt, and leaves a warning.
"""

import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

ANY_TARGET = "*"

# A minion takes such a string for a keyword argument, so the ACL must too. One of several lines it does not.
_KEYWORD = re.compile(r"([^\d\W][\w.-]*)=(?!=)(.*)$")

Pattern = re.Pattern[str]


@dataclass(frozen=True, slots=True)
class Invocation:
    fun: str
    args: Sequence[Any] = ()
    kwargs: Mapping[Any, Any] = field(default_factory=dict)


def invocations(fun: str | Sequence[str], arg: Sequence[Any]) -> list[Invocation]:
    """A job's calls as a minion will make them. A job of several functions has one list of arguments for each."""
    if isinstance(fun, str):
        return [_invocation(fun, arg)]
    return [_invocation(name, own) for name, own in zip(fun, arg, strict=True)]


def _invocation(fun: str, arg: Iterable[Any]) -> Invocation:
    args, kwargs = [], {}
    for value in map(_as_received, arg):
        if isinstance(value, Mapping) and value.get("__kwarg__") is True:
            kwargs.update({name: item for name, item in value.items() if name != "__kwarg__"})
        elif isinstance(value, str) and (keyword := _KEYWORD.match(value)):
            kwargs[keyword[1]] = keyword[2]
        else:
            args.append(value)
    return Invocation(fun, args, kwargs)


def _as_received(value: Any) -> Any:
    """A minion reads bytes as text where it can, so a key in bytes replaces the same key in text."""
    if isinstance(value, Mapping):
        return {_text(name): _text(item) for name, item in value.items()}
    return _text(value)


def _text(value: Any) -> Any:
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


@dataclass(frozen=True, slots=True)
class _Arguments:
    """Each listed argument must be there, and None takes any value. Further arguments are free."""

    args: tuple[Pattern | None, ...] = ()
    kwargs: tuple[tuple[str, Pattern | None], ...] = ()

    def admit(self, call: Invocation) -> bool:
        if len(call.args) < len(self.args) or any(name not in call.kwargs for name, _ in self.kwargs):
            return False
        pairs = [*zip(self.args, call.args, strict=False), *((form, call.kwargs[name]) for name, form in self.kwargs)]
        return all(form is None or form.match(str(value)) for form, value in pairs)


@dataclass(frozen=True, slots=True)
class _Grant:
    scope: str  # A compound target; for runners and wheel functions, what follows the "@".
    function: Pattern
    alternatives: tuple[_Arguments, ...] = (_Arguments(),)

    def admits(self, name: str, call: Invocation) -> bool:
        return self.function.match(name) is not None and any(form.admit(call) for form in self.alternatives)


class Acl:
    def __init__(self, entries: Iterable[Any] = (), *, unlimited: bool = False) -> None:
        self.entries = tuple(entries)  # As written, for syndics and for the `perms` of a login.
        self.unlimited = unlimited
        self.warnings: list[str] = []
        self._on_minions: list[_Grant] = []
        self._on_master: list[_Grant] = []
        for entry in self.entries:
            self._add(entry)

    def __repr__(self) -> str:
        return "Acl(unlimited=True)" if self.unlimited else f"Acl({list(self.entries)!r})"

    def targets(self) -> set[str]:
        """Every compound target on which something is allowed."""
        return {ANY_TARGET} if self.unlimited else {grant.scope for grant in self._on_minions}

    def targets_for(self, call: Invocation) -> set[str]:
        """The compound targets on which this call is allowed."""
        if self.unlimited:
            return {ANY_TARGET}
        return {grant.scope for grant in self._on_minions if grant.admits(call.fun, call)}

    def allows_job(
        self,
        calls: Sequence[Invocation],
        minions: Collection[str],
        members: Mapping[str, Set[str]],
        *,
        expanded: bool = False,
    ) -> bool:
        """Each call needs one entry that covers all the minions, or with `expanded` several that do so together.

        `members` has the minions of each compound target.
        """

        def allowed(call: Invocation) -> bool:
            targets = self.targets_for(call)
            if ANY_TARGET in targets:
                return True
            covered = [members[target] for target in targets]
            if expanded:
                covered = [set().union(*covered)]
            # No known minion proves nothing: below a syndic the target could mean anybody.
            return bool(minions) and any(set(minions) <= each for each in covered)

        return all(map(allowed, calls))

    def allows_function(self, kind: str, call: Invocation) -> bool:
        """`kind` is "runner" or "wheel"."""
        module, _, name = call.fun.partition(".")
        return self.unlimited or any(
            (grant.scope in (kind, f"{kind}s") and grant.admits(call.fun, call))
            or (grant.scope == module and grant.admits(name, call))
            for grant in self._on_master
        )

    def _add(self, entry: Any) -> None:
        if isinstance(entry, str):
            scope, functions = (entry, "") if entry.startswith("@") else (ANY_TARGET, entry)
        elif isinstance(entry, Mapping) and len(entry) == 1:
            [(key, functions)] = entry.items()
            scope = str(key)
        else:
            self.warnings.append(f"{entry!r} allows nothing: an entry is text, or a map with one key")
            return
        grants = self._on_master if scope.startswith("@") else self._on_minions
        for function in _listed(functions):
            try:
                grants.append(_grant(scope.removeprefix("@"), function))
            except ValueError as error:
                self.warnings.append(f"{function!r} allows nothing: {error}")


def _grant(scope: str, function: Any) -> _Grant:
    if isinstance(function, str):
        return _Grant(scope, _pattern(function))
    if isinstance(function, Mapping) and len(function) == 1:
        [(name, forms)] = function.items()
        return _Grant(scope, _pattern(name), tuple(_arguments(form) for form in _listed(forms)))
    raise ValueError("a function is text, or a map with one key")


def _arguments(form: Any) -> _Arguments:
    if not isinstance(form, Mapping) or not set(form) <= {"args", "kwargs"}:
        raise ValueError("arguments are a map of `args` and `kwargs`")
    args, kwargs = form.get("args") or [], form.get("kwargs") or {}
    if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping):
        raise ValueError("`args` is a list and `kwargs` is a map")
    return _Arguments(
        tuple(None if value is None else _pattern(value) for value in args),
        tuple((str(name), None if value is None else _pattern(value)) for name, value in kwargs.items()),
    )


def _pattern(source: Any) -> Pattern:
    if not isinstance(source, str | int | float):
        raise ValueError("a pattern is text")
    try:
        return re.compile(str(source))
    except (re.error, OverflowError) as error:
        raise ValueError(f"{source!r} is not a regular expression ({error})") from None


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def name_matches(pattern: str, name: str) -> bool:
    """How `publisher_acl` and its blacklist match: as a glob, or as a regular expression over the whole name."""
    if pattern == name or fnmatch.fnmatchcase(name, pattern):
        return True
    try:
        return re.fullmatch(pattern, name) is not None
    except re.error:
        return False


def publisher_entries(table: Mapping[str, Sequence[Any]], account: str) -> list[Any]:
    return [entry for pattern, entries in table.items() if name_matches(pattern, account) for entry in entries]


def peer_entries(table: Mapping[str, Sequence[Any]], minion: str) -> list[Any]:
    return [entry for pattern, entries in table.items() if re.match(pattern, minion) for entry in entries]


def login_entries(
    table: Mapping[str, Sequence[Any]], name: str, groups: Collection[str], *, permissive: bool
) -> Iterator[Any]:
    """Names and groups compare literally. `*` is for those who are not named, or for all under `permissive_acl`."""
    named = name in table and name != "*" and not name.endswith("%")
    for key, entries in table.items():
        if key.endswith("%"):
            applies = key.rstrip("%") in groups
        else:
            applies = (permissive or not named) if key == "*" else key == name
        if applies:
            yield from entries


@dataclass(frozen=True, slots=True)
class Blacklist:
    users: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()

    def bars_user(self, name: str) -> bool:
        return any(name_matches(pattern, name) for pattern in self.users)

    def bars_function(self, name: str) -> bool:
        return any(name_matches(pattern, name) for pattern in self.modules)
