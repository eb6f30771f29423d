"""The tasks that compile a minion's pillar in two ways. Only masked differences leave the worker."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.wire.codec import pack, unpack

from .context import Abandoned, Context
from .pillar_tasks import master_tops
from .render.compiler import Compiler
from .render.differences import Difference, Steps, differences, take_errors, unsteady
from .render.engine import RenderEngine
from .render.functions import SaltFunctions
from .render.lookup import MISSING
from .render.masking import masked
from .render.merge import clone
from .render.scope import RenderScope
from .render.settings import Subject


class _Compiles:
    """Of one minion. `secrets` gathers those of every compile."""

    def __init__(self, context: Context) -> None:
        self.engine = context.kept(RenderEngine)
        self.secrets: set[Any] = set()

    def pillar(self, subject: Subject, observe: Callable[..., object] | None = None) -> dict[Any, Any]:
        """As the minion would receive it. A template may change its grains, so each gets a copy."""
        scope = RenderScope(self.engine, dataclasses.replace(subject, grains=clone(subject.grains)), SaltFunctions)
        scope.secrets = self.secrets
        compiled = Compiler(scope, observe, for_operator=True).compile()
        try:
            packed = pack(compiled)
        except (TypeError, ValueError) as error:
            return {"_errors": [f"The pillar holds a value that cannot be sent: {error}"]}
        if len(packed) > self.engine.config.pillar_bytes:
            return {"_errors": ["The pillar is larger than tmaster.limits.pillar_bytes"]}
        return dict(unpack(packed))

    def pillar_or_errors(self, subject: Subject, observe: Callable[..., object] | None = None) -> dict[Any, Any]:
        try:
            return self.pillar(subject, observe)
        except (TmasterError, Abandoned) as error:
            return {"_errors": [f"The master could not compile the pillar: {error}"]}

    def shown(self, errors: dict[str, str], chosen: Callable[[str], bool]) -> list[str]:
        """Of what `take_errors` gave."""
        return [
            text if masked(text, self.secrets) == text else f"{what} failed, for a cause that may quote a secret"
            for what, text in errors.items()
            if chosen(what)
        ]


def diff_pillar(context: Context, payload: dict[str, Any]) -> dict[str, Any]:
    """`errors` that the `proposal` would bring, or else its `changes`, and the keys that are `unsteady`."""
    compiles, present = _Compiles(context), Subject(**payload["subject"])
    proposed = dataclasses.replace(present, **payload["proposal"])
    before, after = compiles.pillar(present), compiles.pillar_or_errors(proposed)
    old_errors, errors = take_errors(before), take_errors(after)
    if new := compiles.shown(errors, lambda what: what not in old_errors):
        return {"errors": new}
    found = list(differences(before, after))
    moving = unsteady(found, before, after, lambda: compiles.pillar(present), lambda: compiles.pillar(proposed))
    if mended := [what for what in old_errors if what not in errors]:
        found.append(Difference(("_errors",), mended, MISSING))
    changes = [_sides(one, ("before", "after"), compiles.secrets) for one in found if one.steps not in moving]
    still = compiles.shown(errors, bool)
    return {"changes": changes, "unsteady": _keys(found, moving), "failing": still}


def compare_with_salt(context: Context, payload: dict[str, Any]) -> dict[str, Any]:
    """`differences`, each with its `cause`; the keys that are `unsteady`; and what is `failing` under both."""
    compiles, subject = _Compiles(context), Subject(**payload["subject"])
    sources: list[tuple[str, Any]] = []

    def ours(observe: Callable[..., object] | None = None) -> dict[str, Any]:
        tops = master_tops(context, {"subject": {**payload["subject"], "grains": clone(subject.grains)}, "opts": {}})
        return {"pillar": compiles.pillar_or_errors(subject, observe), "tops": unpack(pack(tops))}

    def salts() -> dict[str, Any]:
        arguments = [subject.id, subject.grains, subject.saltenv, subject.pillarenv]
        return dict(context.ask("salt.call", {"kind": "compiler", "name": "Salt's compiler", "args": arguments}))

    first, second = ours(lambda source, data, *_: sources.append((source, clone(data)))), salts()
    our_errors, salts_errors = take_errors(first["pillar"]), take_errors(second["pillar"])
    # Salt's own text may quote the file.
    causes = [f"only tmaster: {text}" for text in compiles.shown(our_errors, lambda what: what not in salts_errors)]
    causes += [f"only Salt: {what} failed" for what in salts_errors if what not in our_errors]
    failing = compiles.shown(our_errors, salts_errors.__contains__)
    if causes:  # What is missing follows from these.
        return {"differences": [{"cause": cause} for cause in causes], "failing": failing}

    found = list(differences(first, second))
    moving = unsteady(found, first, second, ours, salts)
    # Only what tmaster has fetched or decrypted itself is known as a secret, and Salt may have got further.
    settings = compiles.engine.settings
    has_secrets = bool(compiles.secrets) or settings.has_vault or os.path.isdir(settings.gpg_keydir)
    listed = []
    for one in (one for one in found if one.steps not in moving):
        part, inner = one.steps[0], one._replace(steps=one.steps[1:])
        sides = _sides(inner, ("tmaster", "salt"), compiles.secrets)
        if has_secrets and part == "pillar" and "salt" in sides:
            sides["salt"] = masked(sides["salt"], (), hidden=True)
        listed.append({"cause": _source_of(inner.steps, sources) if part == "pillar" else "master_tops", **sides})
    return {
        "differences": listed,
        "unsteady": [key.partition(":")[2] for key in _keys(found, moving)],
        "failing": failing,
    }


def _sides(difference: Difference, names: tuple[str, str], secrets: set[Any]) -> dict[str, Any]:
    sides = zip(names, difference.shown(secrets), strict=True)
    return {"key": difference.key} | {name: value for name, value in sides if value is not MISSING}


def _keys(found: list[Difference], chosen: set[Steps]) -> list[str]:
    return [one.key for one in found if one.steps in chosen]


def _source_of(steps: Steps, sources: list[tuple[str, Any]]) -> str:
    """The last file or external pillar that set the key, or else the nearest map above it."""
    deepest, cause = 1, "keys that only Salt gives"
    for source, data in sources:
        depth = 0
        while depth < len(steps) and isinstance(data, dict) and steps[depth] in data:
            data, depth = data[steps[depth]], depth + 1
        if depth >= deepest:
            deepest, cause = depth, source
    return cause
