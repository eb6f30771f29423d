"""Options: logging. They apply to the daemon; an application that embeds the master sets up its own log."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .paths import is_url
from .schema import BadValue, Parser, anything, integer, map_of, maybe, one_of, option, path, text, within

LEVELS = {
    "all": 0,
    "garbage": 1,
    "trace": 5,
    "debug": 10,
    "profile": 15,
    "info": 20,
    "warning": 30,
    "warn": 30,
    "error": 40,
    "critical": 50,
    "quiet": 1000,
}
_FACILITIES = (
    *("kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp"),
    *(f"local{number}" for number in range(8)),
)
_TEXT_FIELDS = "asctime filename funcName levelname message module name pathname processName threadName jid minion_id"
_SALT_FIELDS = "bracketlevel bracketname bracketprocess colorlevel colormsg colorname colorprocess"
_NUMBER_FIELDS = "created levelno lineno msecs process relativeCreated thread"


class Syslog(NamedTuple):
    scheme: str  # file, udp or tcp
    address: str | tuple[str, int]
    facility: str


def level(value: Any) -> int:
    return LEVELS[one_of(*LEVELS)(text(value).lower())]


def destination(value: Any) -> Path | Syslog:
    if not is_url(text(value)):
        return path(value)
    from urllib.parse import urlsplit

    try:
        url = urlsplit(value)
        host, port = url.hostname, url.port
    except ValueError:
        raise BadValue("not a valid URL") from None
    location, _, last = url.path.rpartition("/")
    named = last.upper().startswith("LOG_")
    facility = one_of(*_FACILITIES)(last[4:].lower()) if named else "user"
    if url.scheme == "file" and (socket := location if named else url.path):
        return Syslog("file", socket, facility)
    if url.scheme in ("udp", "tcp") and host and not location and (named or not last):
        return Syslog(url.scheme, (host, port or 514), facility)
    raise BadValue("expected a path, file:///SOCKET, udp://HOST:PORT or tcp://HOST:PORT, and perhaps /LOG_FACILITY")


def _format_of(text_fields: str, number_fields: str = "") -> Parser[str]:
    def parse(value: Any) -> str:
        try:
            text(value) % (dict.fromkeys(text_fields.split(), "") | dict.fromkeys(number_fields.split(), 0))
        except KeyError as error:
            raise BadValue(f"there is no field {error}") from None
        except (ValueError, TypeError, OverflowError, MemoryError) as error:
            raise BadValue(f"not a valid format: {error}") from None
        return text(value)

    return parse


line_format = _format_of(f"{_TEXT_FIELDS} {_SALT_FIELDS}", _NUMBER_FIELDS)


def _handler_settings(value: Any) -> Mapping[str, Any]:
    settings = map_of(anything)(value)
    within(maybe(level), settings.get("log_level"), "log_level")
    return settings


def _handler(module: str) -> Mapping[str, Any]:
    return option({}, _handler_settings, f"The settings of Salt's log handler `{module}`.", secret=True)


@dataclass(frozen=True)
class LogConfig:
    """Logging"""

    log_file: Path | Syslog = option(
        "/var/log/salt/master",
        destination,
        "A file, or syslog as `file:///dev/log`, `udp://HOST:PORT` or `tcp://HOST:PORT`, with an optional"
        " `/LOG_DAEMON` or other facility at the end. A file that is moved away is opened anew.",
    )
    log_level: int = option(
        "warning", level, "For the console: `debug`, `info`, `warning`, `error`, `critical` or `quiet`.", live=True
    )
    log_level_logfile: int | None = option(None, maybe(level), "For `log_file`, if not `log_level`.", live=True)
    log_granular_levels: Mapping[str, int] = option(
        {},
        map_of(level),
        "Quietens [parts](#logs) by name, such as `tmaster.keys`. `salt` stands for `tmaster`.",
        live=True,
    )
    log_fmt_console: str = option(
        "[%(levelname)-8s] %(message)s", line_format, "In the format of Python's `logging`.", live=True
    )
    log_fmt_logfile: str = option(
        "%(asctime)s,%(msecs)03d [%(name)-17s:%(lineno)-4d][%(levelname)-8s][%(process)d] %(message)s",
        line_format,
        "The same for `log_file`. Colour fields have no colour, and `lineno` is 0.",
        live=True,
    )
    log_fmt_jid: str = option(
        "[JID: %(jid)s]", _format_of("jid"), "What `%(jid)s` stands for in a line about a job.", live=True
    )
    log_fmt_minion_id: str = option(
        "[%(minion_id)s]",
        _format_of("minion_id"),
        "What `%(minion_id)s` stands for in a line about a minion.",
        live=True,
    )
    log_datefmt: str = option("%H:%M:%S", text, "How the console shows `asctime`.", live=True)
    log_datefmt_logfile: str = option("%Y-%m-%d %H:%M:%S", text, "How `log_file` shows it.", live=True)
    log_rotate_max_bytes: int = option(0, integer(), "The size at which `log_file` is rotated. 0 is never.")
    log_rotate_backup_count: int = option(0, integer(), "How many rotated files are kept. 0 turns rotation off.")
    logstash_udp_handler: Mapping[str, Any] = _handler("logstash")
    logstash_zmq_handler: Mapping[str, Any] = _handler("logstash")
    fluent_handler: Mapping[str, Any] = _handler("fluent")
    sentry_handler: Mapping[str, Any] = _handler("sentry")
    log4mongo_handler: Mapping[str, Any] = _handler("log4mongo")

    @property
    def salt_handlers(self) -> dict[str, Mapping[str, Any]]:
        """The settings of those of Salt's handlers that are configured, by the option's name."""
        return {name: settings for name, settings in vars(self).items() if name.endswith("_handler") and settings}

    @property
    def lowest_level(self) -> int:
        """Nobody takes a line below this."""
        asked = (maybe(level)(settings.get("log_level")) for settings in self.salt_handlers.values())
        return min(each for each in (self.log_level, self.log_level_logfile, *asked) if each is not None)
