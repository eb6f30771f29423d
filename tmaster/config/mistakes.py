"""Mistakes that no option's parser can see: a misspelt, misplaced or unhonoured name, and digits that YAML changes."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from itertools import islice
from typing import Any

from tmaster.sansio.salt_yaml import Where

from .catalogue import Catalogue, Effect
from .schema import BadValue, Option, describe, suggestion
from .sources import Sources, find

OURS = "tmaster"
MAX_NUMBERS_CHECKED = 100  # Each parses its option twice.


def our_groups(declared: Iterable[Where]) -> set[Where]:
    """The maps that only hold options, such as `tmaster` and `tmaster.web`."""
    return {path[:length] for path in declared for length in range(1, len(path))}


def check_names(sources: Sources, given: Mapping[str, Any], declared: Collection[Where], catalogue: Catalogue) -> None:
    ours = [path for path in declared if path[0] == OURS]
    _check_our_names(sources, given.get(OURS), (OURS,), ours)
    honoured = {path[0] for path in declared}
    for name, value in given.items():
        effect = catalogue.effects.get(name)
        if name in honoured or effect is Effect.ELSEWHERE:
            continue
        if effect is None:
            _check_unknown_name(sources, name, value, ours, honoured | catalogue.effects.keys())
        elif catalogue.is_default(name, value):
            continue
        elif effect is Effect.NEEDLESS:
            sources.note("has no effect: it tunes a part of salt-master that tmaster does not have", (name,))
        elif effect is Effect.REFUSES:
            sources.error("tmaster does not honour this option, and will not start without its protection", (name,))
        else:
            sources.warn("tmaster does not honour this option", (name,))


def _check_our_names(sources: Sources, group: Any, where: Where, ours: Collection[Where]) -> None:
    if group is None or where in ours:
        return
    if not isinstance(group, dict):
        sources.error(f"expected a map, found {describe(group)}", where)
        return
    known = {path[len(where)] for path in ours if path[: len(where)] == where}
    for name, value in group.items():
        if name in known:
            _check_our_names(sources, value, (*where, name), ours)
        else:
            place = _place_of(name, ours)
            hint = suggestion(name, known) or (place and f"; did you mean {place}?")
            sources.error(f"no such option{hint or '; there are ' + ', '.join(sorted(known))}", (*where, name))


def _check_unknown_name(sources: Sources, name: Any, value: Any, ours: Collection[Where], known: Iterable[str]) -> None:
    """Unknown names are allowed: sites keep their own settings and profiles here."""
    if str(name).startswith(f"{OURS}."):
        sources.error(f"write this as nested maps under `{OURS}:`", (name,))
    elif str(name).startswith("\xa0"):  # Pasted from a web page, it has fallen out of the option above it.
        sources.error("this line is indented with no-break spaces; use plain ones", (name,))
    elif place := _place_outside(name, value, ours):
        sources.warn(f"has no effect here; did you mean {place}?", (name,))
    elif hint := suggestion(name, known, 0.85):
        sources.warn(f"not an option of Salt's or tmaster's{hint}", (name,))


def _place_of(name: object, ours: Iterable[Where]) -> str | None:
    """Where an option of this name belongs, for one that is indented wrongly."""
    return next((".".join(path) for path in ours if name in (path[-1], ".".join(path), ".".join(path[1:]))), None)


def _place_outside(name: object, value: Any, ours: Collection[Where]) -> str | None:
    """The same for the top of the file, where a plain word such as `port` is more likely the site's own."""
    if isinstance(value, dict) and any((OURS, name, inner) in ours for inner in value):
        return f"{OURS}.{name}"
    return _place_of(name, ours) if (OURS, name) in ours or not str(name).isalpha() else None


def check_digits(sources: Sources, declared: Mapping[Where, Option]) -> None:
    """A branch `1.10` is 1.1 to YAML, and a password `007` is 7. Salt agrees, so this only earns a warning."""
    for values, where, written in islice(sources.respelt(), MAX_NUMBERS_CHECKED):
        option = next((declared[where[:end]] for end in range(1, len(where) + 1) if where[:end] in declared), None)
        if option and (written is None or _matters(option, values, where, written)):
            message = "YAML reads a number here, and changes its digits; put it in quotes if they matter"
            sources.warn(message, option.path if option.secret else where)


def _matters(option: Option, values: Mapping[Any, Any], where: Where, written: str) -> bool:
    try:
        quoted = _replaced(values, where, written)
        return bool(option.parse(find(values, option.path)) != option.parse(find(quoted, option.path)))
    except (BadValue, LookupError, TypeError):  # Only a number will do, or the value is part of a merged map.
        return False


def _replaced(value: Any, where: Where, new: str) -> Any:
    if not where:
        return new
    changed = copy(value)
    changed[where[0]] = _replaced(value[where[0]], where[1:], new)
    return changed
