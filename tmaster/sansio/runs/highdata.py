"""Salt's high data: the declarations of SLS files, merged, extended and cut into one chunk for each step.

Sites match on the errors, so they have Salt's words.
"""

import copy
import fnmatch
from collections.abc import Iterator
from typing import Any

from tmaster.errors import TmasterError

High = dict[str, Any]
Low = dict[str, Any]

REQUISITES = (
    *("require", "require_any", "watch", "watch_any", "onfail", "onfail_any", "onfail_all"),
    *("onchanges", "onchanges_any"),
)
REVERSED = ("require_in", "watch_in", "onfail_in", "onchanges_in")
# They make one step's run depend on how Salt's own engine treats another.
ONLY_IN_SALT = ("prereq", "prereq_in", "listen", "listen_in", "use", "use_in", "aggregate")
_JOINED = (*REQUISITES, *REVERSED, *ONLY_IN_SALT)


class BadStates(TmasterError):
    """Its arguments are the errors."""


def declarations(data: dict[Any, Any], sls: str, env: str, errors: list[str]) -> High:
    """One file's IDs, each as `{module: [arguments and the function]}`."""
    high: High = {}
    for id, body in data.items():
        if isinstance(body, str) and "." in body:
            body = {body: []}
        if not isinstance(body, dict):
            errors.append(f"ID {id} in SLS {sls} is not a dictionary")
            continue
        own = high[id] = {}
        for key, arguments in body.items():
            module, dot, function = str(key).partition(".")
            if not (dot and isinstance(arguments, list)):
                own[str(key)] = copy.deepcopy(arguments)
            elif module in own:
                errors.append(f"ID '{id}' in SLS '{sls}' contains multiple state declarations of the same type")
            else:
                own[module] = [*copy.deepcopy(arguments), function]  # A YAML alias may share them.
        own.setdefault("__sls__", sls)
        own.setdefault("__env__", env)
    return high


def states_of(body: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((module, arguments) for module, arguments in body.items() if not module.startswith("__"))


def merge(high: High, more: High, errors: list[str]) -> None:
    for id, body in more.items():
        if high.setdefault(id, body) != body:
            places = " and ".join(f"SLS '{one['__env__']}:{one['__sls__']}'" for one in (high[id], body))
            errors.append(
                "Detected conflicting IDs, SLS IDs need to be globally unique.\n"
                f"    The conflicting ID is '{id}' and is found in {places}"
            )


def chunks(high: High, extensions: list[High], excluded: list[Any]) -> list[Low]:
    """In the order of the data. Raises BadStates."""
    high = copy.deepcopy(high)
    _raise([error for each in (high, *extensions) for error in _mistakes(each, is_whole=each is high)])
    _raise([error for extension in extensions for id, body in extension.items() for error in _extend(high, id, body)])
    return [low for id, body in high.items() if not _is_excluded(id, body, excluded) for low in _lows(id, body)]


def _raise(errors: list[str]) -> None:
    if errors:
        raise BadStates(*errors)


def _mistakes(high: High, *, is_whole: bool) -> Iterator[str]:
    for id, body in high.items():
        where = f"'{id}' in SLS '{body['__sls__']}'"
        if not isinstance(id, str):
            yield f"ID {where} is not formed as a string, but is type {type(id).__name__}. It may need to be quoted."
        for module, arguments in states_of(body):
            if arguments is None:
                yield (
                    f"ID {where} contains a short declaration ({module}) with a trailing colon. "
                    "When not passing any arguments to a state, the colon must be omitted."
                )
            elif not isinstance(arguments, list):
                yield f"State {where} is not formed as a list"
            else:
                yield from _argument_mistakes(where, arguments)
                functions = [each for each in arguments if isinstance(each, str)]
                if len(functions) > 1:
                    choice = ", ".join(functions)
                    yield f"Too many functions declared in state {where}. Please choose one of the following: {choice}"
                elif is_whole and not functions:
                    yield f"No function declared in state {where}"


def _argument_mistakes(where: str, arguments: list[Any]) -> Iterator[str]:
    for argument in (each for each in arguments if isinstance(each, dict) and each):
        name, value = next(iter(argument.items()))
        if name == "names" and not isinstance(value, list):
            yield f"The 'names' argument in state {where} needs to be formed as a list"
        elif name in REQUISITES and not isinstance(value, list):
            yield f"The {name} statement in state {where} needs to be formed as a list"
        elif name in REQUISITES:
            for item in (each for each in value if not isinstance(each, str)):
                if not isinstance(item, dict) or len(item) != 1:
                    yield f"Requisite declaration {item} in state {where} is not formed as a single key dictionary"
        if len(argument) > 1 and name in REQUISITES:
            yield f"Multiple dictionaries defined in argument of state {where}"


def _extend(high: High, id: str, body: dict[str, Any]) -> Iterator[str]:
    module = next(states_of(body), ("", None))[0]
    named = [each for each, other in high.items() if {"name": id} in (other.get(module) or ())]
    target = high[id] if id in high else high[named[0]] if len(named) == 1 else None
    if target is None:
        sls, env = body["__sls__"], body["__env__"]
        yield (
            f"Cannot extend ID '{id}' in '{env}:{sls}'. It is not part of the high state.\n"
            "This is likely due to a missing include statement or an incorrectly typed ID.\n"
            f"Ensure that a state with an ID of '{id}' is available\nin environment '{env}' and to SLS '{sls}'"
        )
        return
    for module, added in states_of(body):
        arguments = target.setdefault(module, [])
        for argument in added:
            name = _name_of(argument)
            replaced = {name, "names"} if name == "name" else {name}
            old = [place for place, each in enumerate(arguments) if _name_of(each) in replaced]
            if not old:
                arguments.append(copy.deepcopy(argument))
            elif name in _JOINED:
                arguments[old[-1]] = {name: [*arguments[old[-1]][name], *argument[name]]}
            else:
                arguments[old[-1]] = argument


def _name_of(argument: Any) -> Any:
    """None stands for the function."""
    return next(iter(argument), "") if isinstance(argument, dict) else None


def _is_excluded(id: str, body: dict[str, Any], excluded: list[Any]) -> bool:
    rules = [each if isinstance(each, dict) else {"sls": each} for each in excluded]
    return any(
        rule.get("id") == id or fnmatch.fnmatchcase(body["__sls__"] or "", str(rule.get("sls"))) for rule in rules
    )


def _lows(id: str, body: dict[str, Any]) -> Iterator[Low]:
    for module, arguments in states_of(body):
        low: Low = {name: value for name, value in body.items() if name.startswith("__")}
        for argument in arguments:
            low |= argument if isinstance(argument, dict) else {"fun": argument} if isinstance(argument, str) else {}
        low |= {"state": module, "__id__": id, "name": low["name"] if isinstance(low.get("name"), str) else id}
        names = low.pop("names", None) or []
        if not names:
            yield low
        for place, entry in enumerate(each for place, each in enumerate(names) if each not in names[:place]):
            name, own = next(iter(entry.items())) if isinstance(entry, dict) and entry else (entry, None)
            given = {key: value for each in own or () if isinstance(each, dict) for key, value in each.items()}
            yield {**low, "name": name, **given, "name_order": place + 1}
