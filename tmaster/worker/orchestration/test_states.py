"""Salt's `test.*` states, with its comments."""

import random
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.runs.judging import Result, result_of

from ..render.lookup import MISSING, traverse
from ..render.scope import RenderScope

_PRETENDED = {"testing": {"old": "Unchanged", "new": "Something pretended to change"}}
_TYPES = {"boolean": bool, "integer": int, "string": (str,), "listing": list, "dictionary": dict}


def _pretend(succeeds: bool, changes: bool, scope: RenderScope, name: Any, /, **given: Any) -> Result:
    if scope.opts["test"] and changes:
        would_be = "successful" if succeeds else "failed"
        return result_of(None, f"If we weren't testing, this would be {would_be} with changes", _PRETENDED)
    if scope.opts["test"] and not succeeds:
        return result_of(False, "If we weren't testing, this would be a failure!")
    return result_of(succeeds, given.get("comment", "Success!" if succeeds else "Failure!"), changes and _PRETENDED)


def _configurable(
    scope: RenderScope,
    name: Any,
    /,
    changes: Any = True,
    result: Any = True,
    comment: Any = "",
    warnings: Any = None,
    allow_test_mode_failure: Any = False,
) -> Result:
    found = result_of(_chosen("result", result), comment, _chosen("changes", changes) and _PRETENDED)
    if scope.opts["test"]:
        foreseen = False if allow_test_mode_failure and result is False else True if changes is False else None
        found |= {"result": foreseen, "comment": comment or "This is a test"}
    return found | ({} if warnings is None else {"warnings": warnings if isinstance(warnings, list) else [warnings]})


def _chosen(option: str, value: Any) -> bool:
    if not isinstance(value, bool) and str(value).lower() != "random":
        raise TmasterError(f"`{option}` must be True, False or Random")
    return value if isinstance(value, bool) else random.choice((True, False))


def _notify(scope: RenderScope, name: Any, /, text: Any = None, **ignored: Any) -> Result:
    if not text:
        raise TmasterError("Missing required argument text.")
    return result_of(True, text)


def _check_pillar(scope: RenderScope, name: Any, /, verbose: Any = False, **wanted: Any) -> Result:
    if not any(wanted.values()) or wanted.keys() - {"present", *_TYPES}:
        raise TmasterError(f"it takes keys under present, {', '.join(_TYPES)}")
    faults, fine = {}, {}
    for option, kind in {"present": None, **_TYPES}.items():
        for key in [wanted[option]] if isinstance(wanted.get(option), str) else wanted.get(option) or ():
            if (value := traverse(scope.pillar, key, MISSING)) is MISSING:
                faults[key] = "is missing"
            elif kind and not isinstance(value, kind):  # type: ignore[arg-type]
                faults[key] = f"is not {kind}"
            else:
                fine[key] = kind
    comment = "".join(f'Pillar key "{key}" {fault}.\n' for key, fault in faults.items())
    if verbose and fine:
        comment += "Those keys passed the check:\n" + "".join(f"- {key} ({kind})\n" for key, kind in fine.items())
    return result_of(not faults, comment)


def _watch(scope: RenderScope, name: Any, /, **given: Any) -> Result:
    changes = given.get("changes", {"Requisites with changes": given["__watched__"]})
    return result_of(given.get("result", True), given.get("comment", "Watch statement fired.")) | {"changes": changes}


STATES: Mapping[str, Callable[..., Result]] = {
    "test.nop": lambda scope, name, /, **ignored: result_of(True, "Success!"),
    "test.succeed_without_changes": partial(_pretend, True, False),
    "test.succeed_with_changes": partial(_pretend, True, True),
    "test.fail_without_changes": partial(_pretend, False, False),
    "test.fail_with_changes": partial(_pretend, False, True),
    "test.configurable_test_state": _configurable,
    "test.show_notification": _notify,
    "test.check_pillar": _check_pillar,
    "test.mod_watch": _watch,
}
