"""How two pillars of one minion differ, in a form that is fit to be shown."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from tmaster.sansio.secrecy import HIDDEN

from .lookup import MISSING
from .masking import masked, names_secret

Steps = tuple[Any, ...]  # The keys that lead to a value.


class Difference(NamedTuple):
    steps: Steps
    first: Any  # MISSING if only the second pillar has it.
    second: Any

    @property
    def key(self) -> str:
        return ":".join(map(str, self.steps))

    def shown(self, secrets: Collection[Any]) -> tuple[Any, Any]:
        """A value that takes the place of a secret is taken for one too."""
        hidden = any(map(names_secret, self.steps))
        pair = [value if value is MISSING else masked(value, secrets, hidden) for value in (self.first, self.second)]
        if HIDDEN in pair:
            pair = [value if value is MISSING else masked(value, (), hidden=True) for value in pair]
        return pair[0], pair[1]


def differences(first: Any, second: Any, steps: Steps = ()) -> Iterator[Difference]:
    """The order of keys does not count. The type of a value does, so 1 is neither true nor 1.0."""
    if isinstance(first, dict) and isinstance(second, dict):
        for key in {**first, **second}:
            yield from differences(first.get(key, MISSING), second.get(key, MISSING), (*steps, key))
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        for index, pair in enumerate(zip(first, second, strict=True)):
            yield from differences(*pair, (*steps, index))
    elif type(first) is not type(second) or (first != second and repr(first) != repr(second)):  # NaN is not itself.
        yield Difference(steps, first, second)


def unsteady(
    found: list[Difference], first: Any, second: Any, first_again: Callable[[], Any], second_again: Callable[[], Any]
) -> set[Steps]:
    """Those of the differences that only come from compiling twice, as with the time or a random number."""
    suspects = {one.steps for one in found if one.first is not MISSING and one.second is not MISSING}
    if suspects:
        suspects &= _places(first, new_first := first_again())
    if suspects:
        new_second = second_again()
        # A clock may have ticked just once, and then the two agree now.
        suspects -= _places(new_first, new_second) - _places(second, new_second)
    return suspects


def _places(first: Any, second: Any) -> set[Steps]:
    return {one.steps for one in differences(first, second)}


def take_errors(pillar: dict[Any, Any]) -> dict[str, str]:
    """Removes `_errors`. Each is listed under what failed, which stays the same however the cause is worded."""
    errors = pillar.pop("_errors", [])
    texts = map(str, errors if isinstance(errors, list) else [errors])
    return {re.split(r" failed|: |\n", text, maxsplit=1)[0]: text for text in texts}
