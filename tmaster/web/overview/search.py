"""The search of the fleet. Every word must match, and quotes keep blanks in one."""

import re
from collections.abc import Callable, Mapping

from tmaster.access import View
from tmaster.errors import BadMessage
from tmaster.fleet.minions.resolver import TargetResolver
from tmaster.sansio.targeting import Target
from tmaster.sansio.targeting.patterns import Glob, has_wildcard

MAX_WORDS, MAX_CHARACTERS = 8, 512
_WORD = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'])+""")
_QUOTED = re.compile(r"""(["'])(.*?)(?:\1|$)""")


async def search_fleet(text: str, addresses: Mapping[str, str], view: View, resolver: TargetResolver) -> list[str]:
    """Among the minions in `addresses`."""
    if len(text) > MAX_CHARACTERS or len(words := _WORD.findall(text)) > MAX_WORDS:
        raise BadMessage(f"a search has at most {MAX_WORDS} words and {MAX_CHARACTERS} characters")
    words, found = [_QUOTED.sub(r"\2", word) for word in words], list(addresses)
    while words:
        by_grain, taken = await _by_grain(words, view, resolver)
        matches = _matcher(words[0].lower())
        found = [each for each in found if each in by_grain or (taken == 1 and matches(each.lower(), addresses[each]))]
        del words[:taken]
    return found


async def _by_grain(words: list[str], view: View, resolver: TargetResolver) -> tuple[set[str], int]:
    """A value takes as many words as still match, so that `os:CentOS Stream` needs no quotes. Also gives how many."""
    sees_all = view.may_call("runner", "cache.grains")
    for taken in range(len(words), 0, -1) if ":" in words[0].strip(":") else ():
        resolved = await resolver.resolve(Target(" ".join(words[:taken]), "grain"), certain=True)
        if found := set(resolved.minions if sees_all else filter(view.sees_grains, resolved.minions)):
            return found, taken
    return set(), 1


def _matcher(word: str) -> Callable[[str, str], object]:
    """A part of the id, the start of the address, or a glob on either."""
    glob = Glob(word).match_short if has_wildcard(word) else lambda text: False
    return lambda minion, address: word in minion or address.startswith(word) or glob(minion) or glob(address)
