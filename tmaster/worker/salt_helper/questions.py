"""One question in JSON, from `config/installed_salt.py`, where there is no master to speak frames with."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from .calls import Helper
from .installed import Refusal, plain, salt


def answer_once(kind: str) -> None:
    question = json.load(sys.stdin)
    with open(os.dup(1), "w") as out:
        os.dup2(2, 1)  # A module may print.
        json.dump(QUESTIONS[kind](question), out, default=plain)


def _look_up_sdb(question: Mapping[str, Any]) -> dict[str, Any]:
    opts, answers = salt("config").apply_master_config(question["opts"]), {}
    for reference in question["references"]:
        try:
            answers[reference] = {"value": salt("utils.sdb").sdb_get(reference, opts, strict=True)}
        except Exception as error:  # noqa: BLE001 (its message may quote a secret)
            answers[reference] = {"error": f"its driver is missing or failed, with {type(error).__name__}"}
    return answers


def _why_absent(question: Mapping[str, Any]) -> dict[str, Any]:
    """For each kind and name, why this Salt cannot run it, or nothing. A name without a dot is a whole module's."""
    helper, loaders, reasons = Helper(question), {}, []
    for kind, name in question["names"]:
        try:
            if kind == "filter":
                helper.find({"kind": kind, "name": name}, {}, {})
            elif kind not in loaders:
                loaders[kind] = helper.loaders.make({"kind": kind}, {})
            reasons.append(_absence(loaders[kind], kind, name) if kind in loaders else "")
        except KeyError:
            reasons.append(f"{name!r} is not available.")
        except Refusal as refusal:
            reasons.append(refusal.args[1])
    return {"release": str(salt("version").__version__), "reasons": reasons}


def _absence(functions: Any, kind: str, name: str) -> str:
    if kind in ("pillar", "top", "renderer") or "." in name:
        Helper.key_in(functions, kind, name)
    elif not hasattr(functions, name):
        return str(functions.missing_fun_string(name))
    return ""


QUESTIONS: Mapping[str, Callable[[Mapping[str, Any]], object]] = {"sdb": _look_up_sdb, "absent": _why_absent}
