"""Options of the REST API, the console and the metrics."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import schema
from .network import TlsConfig
from .schema import MIB, BadValue, Network, flag, integer, ip_network, list_of, maybe, number, option, path, text

MIN_TOKEN_LENGTH = 16
# SaltGUI has inline styles, and evaluates JSONPath expressions as code.
_APP_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'self'"
)


def _host(value: Any) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if value == "localhost" else text(value).strip("[]")))
    except ValueError:
        raise BadValue(f"expected an IP address, found {value!r}") from None


def _origin(value: Any) -> str:
    origin = text(value).lower().removesuffix("/")
    if not re.fullmatch(r"https?://[a-z0-9.:\[\]_-]+", origin):
        raise BadValue(f"expected an origin such as https://ops.example.com, found {value!r}")
    return origin


def _token(value: Any) -> str:
    if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token := text(value).strip()):
        raise BadValue(f"expected at least {MIN_TOKEN_LENGTH} ASCII characters, without blanks")
    return token


def _one_line(value: Any) -> str:
    return " ".join(text(value).split())


@dataclass(frozen=True)
class WebConfig:
    """REST API and console"""

    port: int | None = option(
        None, maybe(schema.port), "Turns on the REST API, the console and the metrics.", name="tmaster.web.port"
    )
    host: str = option(
        "127.0.0.1", _host, "Any address but loopback needs `ssl_crt` or `disable_ssl`.", name="tmaster.web.host"
    )
    ssl_crt: Path | None = option(
        None,
        maybe(path),
        "The certificate chain, in PEM. It is read again when it changes.",
        name="tmaster.web.ssl_crt",
    )
    ssl_key: Path | None = option(
        None, maybe(path), "Its private key, unless that is in the same file.", name="tmaster.web.ssl_key"
    )
    disable_ssl: bool = option(False, flag, "Allow plain HTTP on any address.", name="tmaster.web.disable_ssl")
    netapi_enable_clients: tuple[str, ...] = option(
        [], list_of(text), "The client types that the API runs, such as `local`, `runner` and `wheel`.", live=True
    )
    metrics_token: str | None = option(
        None,
        maybe(_token),
        "A bearer token that opens `/metrics` and nothing else.",
        name="tmaster.web.metrics_token",
        live=True,
        secret=True,
    )
    cors_origins: tuple[str, ...] = option(
        [], list_of(_origin), "Other sites whose pages may call the API.", name="tmaster.web.cors_origins", live=True
    )
    trusted_proxies: tuple[Network, ...] = option(
        [],
        list_of(ip_network),
        "Proxies whose `X-Forwarded-For` names the caller, for the audit log and the throttle on logins.",
        name="tmaster.web.trusted_proxies",
        live=True,
    )
    open_hooks: tuple[str, ...] = option(
        [],
        list_of(text),
        "Globs on the path after `/hook/`. These hooks need no login.",
        name="tmaster.web.open_hooks",
        live=True,
    )
    app: Path | None = option(
        None, maybe(path), "The page of an application such as SaltGUI, served at `/app`.", name="tmaster.web.app"
    )
    static: Path | None = option(
        None, maybe(path), "A folder to serve at `/static`, with no login.", name="tmaster.web.static"
    )
    app_policy: str = option(
        _APP_POLICY, _one_line, "The content security policy of `app` and `static`.", name="tmaster.web.app_policy"
    )
    body_bytes: int = option(
        MIB, integer(1024), "The largest body of an HTTP request.", name="tmaster.limits.http_body_bytes", live=True
    )
    request_seconds: float = option(
        30,
        number(1),
        "Time for a whole HTTP request to arrive, from the connection or the previous reply.",
        name="tmaster.limits.http_request_seconds",
        live=True,
    )
    connections: int = option(
        1000,
        integer(1),
        "Open HTTP connections, and also requests at work.",
        name="tmaster.limits.http_connections",
        live=True,
    )
    connections_per_address: int = option(
        100,
        integer(1),
        "Open HTTP connections from one address, other than loopback and `trusted_proxies`.",
        name="tmaster.limits.http_connections_per_address",
        live=True,
    )
    streams: int = option(100, integer(1), "Open `/events` streams.", name="tmaster.limits.http_streams", live=True)
    stream_backlog_bytes: int = option(
        8 * MIB,
        integer(2**16),
        "Unread events after which an `/events` stream is cut.",
        name="tmaster.limits.http_stream_backlog_bytes",
        live=True,
    )

    def __post_init__(self) -> None:
        if self.ssl_key and not self.ssl_crt:
            raise BadValue("needs ssl_crt", "tmaster", "web", "ssl_key")
        if self.ssl_crt and self.disable_ssl:
            raise BadValue("cannot be set together with ssl_crt", "tmaster", "web", "disable_ssl")
        is_exposed = self.port is not None and not ipaddress.ip_address(self.host).is_loopback
        if is_exposed and not (self.ssl_crt or self.disable_ssl):
            reason = "passwords would cross the network in clear; set ssl_crt and ssl_key, or disable_ssl: true"
            raise BadValue(reason, "tmaster", "web", "host")

    @property
    def tls(self) -> TlsConfig | None:
        return TlsConfig(self.ssl_crt, self.ssl_key, cert_reqs="CERT_NONE") if self.ssl_crt else None
