"""Where one key of a pillar came from."""

from collections.abc import Collection
from typing import Any

from .lookup import MISSING, traverse
from .masking import masked, names_secret
from .merge import clone
from .top import Entry


class Explanation:
    """A Compiler's observer."""

    def __init__(self, key: str, merges: tuple[type, ...]) -> None:
        """`merges` are the types of value that the configuration merges instead of replacing."""
        self._key = key
        self._merges = merges
        self._steps: list[dict[str, Any]] = []

    def observe(self, source: str, data: Any, env: str | None, entry: Entry | None) -> None:
        step = self._step(data)
        if step is None:
            return
        step["source"] = source
        if entry:
            step["top"] = {"file": entry.file, "environment": env, "target": entry.target, "match": entry.kind}
        if self._steps[-1:] != [step]:  # Salt merges a plain include twice.
            self._steps.append(step)

    def report(self, pillar: dict[Any, Any], secrets: Collection[Any]) -> dict[str, Any]:
        hidden = names_secret(self._key)
        steps, before = [], MISSING
        for step in self._steps:
            value = step.get("value", MISSING)
            if value is MISSING:
                effect = "removed"
            elif before is MISSING:
                effect = "set"
            else:
                effect = (
                    "merged"
                    if any(isinstance(value, kind) and isinstance(before, kind) for kind in self._merges)
                    else "overrode"
                )
            if value is not MISSING or before is not MISSING:
                shown = {} if value is MISSING else {"value": masked(value, secrets, hidden)}
                steps.append({"effect": effect, **step, **shown})
            before = value
        final = traverse(pillar, self._key, MISSING)
        found = {} if final is MISSING else {"value": masked(final, secrets, hidden)}
        return {"key": self._key, **found, "steps": steps, "errors": pillar.get("_errors", [])}

    def _step(self, data: Any) -> dict[str, Any] | None:
        """Without a value if the source puts something in place of a map above the key, which takes the key away."""
        if (value := traverse(data, self._key, MISSING)) is not MISSING:
            return {"value": clone(value)}
        parts = self._key.split(":")
        above = (traverse(data, parts[:length], MISSING) for length in range(1, len(parts)))
        return None if all(value is MISSING or isinstance(value, self._merges) for value in above) else {}
