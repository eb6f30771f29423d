"""Which events a minion may fire. The rules apply to the tag as listeners would get it, whatever the request's form."""

import re
from collections.abc import Callable

from tmaster.sansio.wire.fields import Load

MAX_TAG_LENGTH = 4096

# On the event sockets two line feeds end the tag, and the rest would pass for the data. A state's name may hold one.
_UNFRAMABLE = re.compile(r"\n\n|\n\Z|\x00")
_MASTERS = re.compile(
    r"(salt/(job|run|wheel|batch|auth|key|cloud|cluster|presence|fileserver|stats|reactors|event_listen|netapi)"
    r"|salt/event/exit|minion/refresh|resource/refresh|tmaster|syndic)(/|$)|key$|\d{20}",
    re.MULTILINE,
)
_OWN_JOB_NEWS = re.compile(r"salt/job/[^/]+/(?:start/([^/]+)|prog/([^/]+)/\d+)")
_NAMES_A_MINION = re.compile(r"salt/(?:minion|syndic)/(.*)/start|salt/beacon/([^/]*)/.*", re.DOTALL)
_BARE_JID = re.compile(r"\d{20}(_\d+)?")
# `salt` acts on these in any event that it takes for its job's.
_READ_BY_TOOLS = frozenset({"return", "minions", "error"})


def may_fire(tag: str, data: Load, sender: str, is_syndic: bool, speaks_for: Callable[[object], bool]) -> bool:
    if not 0 < len(tag) <= MAX_TAG_LENGTH or _UNFRAMABLE.search(tag):
        return False
    about = data.get("id", sender)
    if is_syndic and (tag.startswith(f"syndic/{sender}/") or _BARE_JID.fullmatch(tag)):
        return "return" not in data or speaks_for(about)
    if match := _OWN_JOB_NEWS.fullmatch(tag):
        return speaks_for(match[1] or match[2]) and speaks_for(about) and _READ_BY_TOOLS.isdisjoint(data)
    if match := _NAMES_A_MINION.fullmatch(tag):
        return speaks_for(match[2]) if match[1] is None else speaks_for(match[1]) and speaks_for(about)
    if tag in ("minion_start", "syndic_start"):
        return speaks_for(about)
    if tag == "salt/fileserver/gitfs/update":  # The push hook in Salt's manual.
        return "backend" not in data  # With it, the event would pass for the report of a fetch.
    return _MASTERS.match(tag) is None
