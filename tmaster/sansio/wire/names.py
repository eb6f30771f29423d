"""Names from the wire that end up as one component of a path."""

import re
from typing import TypeGuard

MAX_NAME_BYTES = 240  # A file name has 255 bytes, and stores add suffixes.

# No leading dot, since stock tools skip such files and the job cache keeps its own under those names.
_MINION_ID = re.compile(r"(?!\.)[^/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_JID = re.compile(r"[0-9A-Za-z][0-9A-Za-z_.-]{0,127}")


def is_minion_id(value: object) -> TypeGuard[str]:
    return (
        isinstance(value, str)
        and len(value) <= MAX_NAME_BYTES
        and _MINION_ID.fullmatch(value) is not None
        and len(value.encode()) <= MAX_NAME_BYTES
    )


def is_jid(value: object) -> TypeGuard[str]:
    """Twenty digits by convention, but a caller may choose its own."""
    return isinstance(value, str) and _JID.fullmatch(value) is not None
