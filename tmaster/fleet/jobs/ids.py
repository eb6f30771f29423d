"""Job ids, which are the time in UTC as twenty digits."""

import datetime
import re

_TIMED = re.compile(r"(\d{4})(0[1-9]|1[0-2])(\d\d)(\d\d)(\d\d)(\d\d)(\d{6})(_.+)?")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def jid_at(microseconds: int) -> str:
    seconds, fraction = divmod(microseconds, 1_000_000)
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y%m%d%H%M%S}{fraction:06}"


def time_of(jid: str) -> str:
    """As Salt shows `StartTime` and `EndTime`. Empty for a jid that a caller made up."""
    match = _TIMED.fullmatch(jid)
    if match is None:
        return ""
    year, month, day, hour, minute, second, fraction, _ = match.groups()
    return f"{year}, {_MONTHS[int(month) - 1]} {day} {hour}:{minute}:{second}.{fraction}"
