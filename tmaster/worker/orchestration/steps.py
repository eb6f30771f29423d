"""What a step does on the master's own machine: its slots, its conditions, and any state that is not `salt.*`."""

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.arguments import parse_arguments
from tmaster.sansio.runs.highdata import Low
from tmaster.sansio.runs.judging import Result, result_of
from tmaster.sansio.runs.ordering import arguments_of

from ..context import Context, NeedsSalt
from ..render.errors import LeftToSalt
from ..render.lookup import traverse
from ..render.scope import RenderScope
from . import host_states, test_states
from .compiling import master_scope

STATES: Mapping[str, Callable[..., Result]] = {**test_states.STATES, **host_states.STATES}
_SLOT = re.compile(r"__slot__:salt:([\w.]+)\((.*)\)(?:\.([^~]+?))?\s*(?:~\s*(.*))?$", re.DOTALL)
_OF_COMMANDS = ("cwd", "runas", "env", "timeout", "success_retcodes", "shell", "prepend_path", "umask", "root")
_ONLY_IN_SALT = ("check_cmd", "provider", "no_log", "runas_password")


@contextlib.contextmanager
def _naming_the_cause() -> Iterator[None]:
    """The operator reads it in the step's comment."""
    try:
        yield
    except (TmasterError, MemoryError):
        raise
    except Exception as error:  # noqa: BLE001 (it may be the site's code, or the disk)
        raise TmasterError(f"{type(error).__name__}: {error}") from None


@_naming_the_cause()
def prepare_step(context: Context, order: dict[str, Any]) -> dict[str, Any]:
    """The `low` with its slots filled, or the `result` of a step that a condition skips."""
    scope = master_scope(context, order, order["pillar"])
    low = order["low"]
    verdicts = [_CONDITIONS[name](scope, low) for name in _CONDITIONS if name in low]
    if any(skips for skips, _ in verdicts):
        return {"result": result_of(True, "\n".join(text for _, text in verdicts)) | {"skip_watch": True}}
    return {"low": _filled(scope, low)}


@_naming_the_cause()
def run_state(context: Context, order: dict[str, Any]) -> Result:
    """`watched` is None unless a step that it watches has changes, and names those under `watch` itself."""
    scope, low = master_scope(context, order, order["pillar"]), order["low"]
    result = _call(scope, low, low["fun"], {})
    if order["watched"] is None or result["changes"]:
        return result
    reaction = _call(scope, low, "mod_watch", {"sfun": low["fun"], "__watched__": order["watched"]})
    return reaction | {"ran_twice": True} if reaction else result


@_naming_the_cause()
def call_functions(context: Context, order: dict[str, Any]) -> list[bool]:
    """For `fail_function`: whether it is content with each of the `values`."""
    function = master_scope(context, order, order["pillar"]).salt[order["function"]]
    return [bool(function(value)) for value in order["values"]]


def _call(scope: RenderScope, low: Low, fun: str, more: dict[str, Any]) -> Result:
    """Empty for a `mod_watch` that the module lacks."""
    name, arguments = f"{low['state']}.{fun}", arguments_of(low) | more
    cause = "tmaster has no such state"
    if name in STATES and not _is_replaced(scope, low["state"]):
        try:
            if foreign := [each for each in _ONLY_IN_SALT if each in low]:
                raise LeftToSalt(f"tmaster's version lacks `{foreign[0]}`")
            try:
                call = inspect.signature(STATES[name]).bind(scope, low["name"], **arguments)
            except TypeError as error:
                raise LeftToSalt(f"tmaster's version: {error}") from None
            return STATES[name](*call.args, **call.kwargs)
        except LeftToSalt as error:
            cause = str(error)
    given = {key: value for key, value in low.items() if key.startswith("__") or key in ("state", "name")}
    with scope.dunders():
        in_salt = scope.engine.modules.helper.proxy("state", name, cause)
        return dict(in_salt({**given, **arguments, "fun": fun}, scope.opts["test"]) or {})


def _is_replaced(scope: RenderScope, module: str) -> bool:
    return os.path.exists(f"{scope.opts['extension_modules']}/states/{module}.py")


def _tried(scope: RenderScope, low: Low, keyword: str) -> Iterator[bool]:
    """Whether each command or function succeeds, as far as it is asked."""
    excluded = _listed(low.get("cmd_opts_exclude", []))
    options = {name: low[name] for name in _OF_COMMANDS if low.get(name) and name not in excluded}
    for test in _listed(low[keyword]):
        if isinstance(test, dict) and "fun" in test:
            given = {name: value for name, value in test.items() if name not in ("fun", "args", "get_return")}
            value = scope.salt[test["fun"]](*_filled(scope, test.get("args", [])), **_filled(scope, given))
            yield bool(traverse(value, test["get_return"], None) if test.get("get_return") else value)
        elif isinstance(test, str):
            yield _succeeds(scope, test, options)
        else:  # Salt would run the step regardless.
            raise TmasterError(f"`{keyword}` takes commands, or maps with a `fun`, and not {test!r}")


def _succeeds(scope: RenderScope, command: str, options: Mapping[str, Any]) -> bool:
    try:
        return bool(scope.salt["cmd.retcode"](command, python_shell=True, **options) == 0)
    except NeedsSalt:
        raise
    except TmasterError:  # As in Salt, one that takes too long or cannot start has failed.
        return False


def _onlyif(scope: RenderScope, low: Low) -> tuple[bool, str]:
    holds = all(_tried(scope, low, "onlyif"))
    return not holds, f"onlyif condition is {str(holds).lower()}"


def _unless(scope: RenderScope, low: Low) -> tuple[bool, str]:
    holds = all(_tried(scope, low, "unless")) and bool(low["unless"])
    return holds, f"unless condition is {str(holds).lower()}"


def _creates(scope: RenderScope, low: Low) -> tuple[bool, str]:
    if not all(os.path.exists(str(path)) for path in _listed(low["creates"])):
        return False, "Creates files not found"
    return True, "All files in creates exist" if isinstance(low["creates"], list) else f"{low['creates']} exists"


_CONDITIONS = {"onlyif": _onlyif, "unless": _unless, "creates": _creates}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _filled(scope: RenderScope, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _CONDITIONS else _filled(scope, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(scope, item) for item in value]
    if not isinstance(value, str) or not (slot := _SLOT.match(value)):
        return value
    args, kwargs = parse_arguments([word.strip() for word in slot[2].split(",") if word.strip()])
    found = scope.salt[slot[1]](*args, **kwargs)
    found = traverse(found, slot[3].split("."), None) if slot[3] else found
    return found + slot[4].strip("\"'") if slot[4] and isinstance(found, str) else found
