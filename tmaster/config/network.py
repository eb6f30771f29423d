"""Options of the request and publish ports."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .schema import (
    MIB,
    BadValue,
    anything,
    flag,
    integer,
    list_of,
    map_of,
    maybe,
    number,
    one_of,
    option,
    options_of,
    path,
    port,
    settings_of,
    text,
    within,
)

TRANSPORTS = ("zeromq", "tcp", "ws")
VERIFY_FLAGS = (
    "VERIFY_DEFAULT",
    "VERIFY_CRL_CHECK_LEAF",
    "VERIFY_CRL_CHECK_CHAIN",
    "VERIFY_X509_STRICT",
    "VERIFY_X509_PARTIAL_CHAIN",
    "VERIFY_X509_TRUSTED_FIRST",
    "VERIFY_ALLOW_PROXY_CERTS",
)


@dataclass(frozen=True)
class TlsConfig:
    certfile: Path | None = None
    keyfile: Path | None = None
    ca_files: tuple[Path, ...] = ()
    ca_folders: tuple[Path, ...] = ()
    ca_texts: tuple[str, ...] = ()
    cert_reqs: str = "CERT_REQUIRED"
    only_tls_1_2: bool = False
    ciphers: str | None = None
    verify_flags: tuple[str, ...] = ()


def _location(value: Any) -> Mapping[str, str]:
    found = map_of(text)(value) if isinstance(value, Mapping) else {"cafile": text(value)}
    return {within(one_of("cafile", "capath", "cadata"), kind.lower(), kind): place for kind, place in found.items()}


_TLS_KEYS: Mapping[str, Any] = {
    "certfile": path,
    "keyfile": path,
    "ca_certs": path,
    "cert_reqs": one_of("CERT_NONE", "CERT_OPTIONAL", "CERT_REQUIRED"),
    "ssl_version": one_of("PROTOCOL_TLS", "PROTOCOL_SSLv23", "PROTOCOL_TLS_SERVER", "PROTOCOL_TLSv1_2"),
    "ciphers": text,
    "verify_locations": list_of(_location),
    "verify_flags": list_of(lambda value: one_of(*VERIFY_FLAGS)(text(value).upper())),
}


def tls(value: Any) -> TlsConfig:
    given = settings_of(_TLS_KEYS)({key: item for key, item in map_of(anything)(value).items() if item is not None})
    if "certfile" not in given:
        raise BadValue("TLS needs a certfile")
    locations = list(given.get("verify_locations", ()))
    if "ca_certs" in given:
        locations.append({"cafile": given["ca_certs"]})
    # 3008 always defaults to CERT_REQUIRED, which admits nobody without an authority. 3006 defaults to CERT_NONE.
    cert_reqs = given.get("cert_reqs", "CERT_REQUIRED" if locations else "CERT_NONE")
    if cert_reqs != "CERT_NONE" and not locations:
        raise BadValue(f"{cert_reqs} needs ca_certs or verify_locations", "cert_reqs")
    return TlsConfig(
        certfile=given["certfile"],
        keyfile=given.get("keyfile"),
        ca_files=tuple(Path(place["cafile"]) for place in locations if "cafile" in place),
        ca_folders=tuple(Path(place["capath"]) for place in locations if "capath" in place),
        ca_texts=tuple(place["cadata"] for place in locations if "cadata" in place),
        cert_reqs=cert_reqs,
        only_tls_1_2=given.get("ssl_version") == "PROTOCOL_TLSv1_2",
        ciphers=given.get("ciphers"),
        verify_flags=given.get("verify_flags", ()),
    )


def _overrides(value: Any) -> Mapping[str, Any]:
    allowed = {
        name: declared.parse
        for name, declared in options_of(NetworkConfig)
        if declared.path == (name,) and not name.startswith("transport")
    }
    # Salt needs ports of its own between its processes for each transport. We have no such processes.
    internal = ("tcp_master_workers", "tcp_master_publish_pull", "tcp_master_pub_port", "tcp_master_pull_port")
    return settings_of(allowed)({key: item for key, item in map_of(anything)(value).items() if key not in internal})


def _transport_opts(value: Any) -> Mapping[str, Mapping[str, Any]]:
    return {within(one_of(*TRANSPORTS), name, name): found for name, found in map_of(_overrides)(value).items()}


@dataclass(frozen=True)
class NetworkConfig:
    """Network"""

    interface: str = option("0.0.0.0", text, "The address that both ports bind.")
    ipv6: bool | None = option(None, maybe(flag), "Bind `::`, for IPv6 and IPv4, where `interface` is 0.0.0.0.")
    ret_port: int = option(4506, port, "The request port.")
    publish_port: int = option(4505, port, "The publish port.")
    transport: str = option("zeromq", one_of(*TRANSPORTS), "`zeromq`, `tcp` or `ws`.")
    transport_opts: Mapping[str, Mapping[str, Any]] = option(
        {}, _transport_opts, "Further transports, each with its own values for Salt's options in this table."
    )
    ssl: TlsConfig | None = option(None, maybe(tls), "TLS on both ports of `tcp` and `ws`. See [network](network.md).")
    pub_hwm: int = option(
        50_000, integer(), "Jobs kept for a ZeroMQ subscriber that does not read; 0 for any number. It misses the rest."
    )
    zmq_heartbeat_ivl: int = option(
        10_000, integer(0, 2**31 - 1), "Milliseconds between heartbeats to a ZeroMQ subscriber; 0 for none."
    )
    zmq_heartbeat_timeout: int = option(
        0,
        integer(0, 2**31 - 1),
        "Milliseconds after which a subscriber that answers no heartbeat is closed. With 0 that is left to TCP "
        "keepalive, so that a minion keeps its connection and its jobs through an outage.",
    )
    zmq_backlog: int = option(1000, integer(1), "Connections that wait to be accepted, on every transport.")
    zmq_filtering: bool = option(False, flag, "Send each job under its targets' topics. Minions must set it too.")
    tcp_keepalive: bool = option(True, flag, "Find dead connections with TCP keepalive.")
    tcp_keepalive_idle: int = option(
        300, integer(-1, 32767), "Idle seconds before the first probe; -1 for the system's."
    )
    tcp_keepalive_cnt: int = option(-1, integer(-1, 127), "Unanswered probes before giving up; -1 for the system's.")
    tcp_keepalive_intvl: int = option(-1, integer(-1, 32767), "Seconds between probes; -1 for the system's.")
    id_from_certificate: bool = option(
        False, flag, "A minion's id must be a name in its client certificate.", name="tmaster.tls.id_from_certificate"
    )
    signed_in_subscribers: bool = option(
        False,
        flag,
        "Close a ZeroMQ subscription from an address where no minion has authenticated. See [security](security.md).",
        name="tmaster.zeromq.signed_in_subscribers",
    )
    request_bytes: int = option(128 * MIB, integer(65536), "The largest request.", name="tmaster.limits.request_bytes")
    stranger_bytes: int = option(
        256 * 1024,
        integer(16384),
        "The largest request from an address where no minion has proven its id.",
        name="tmaster.limits.stranger_bytes",
    )
    stranger_connections: int = option(
        512, integer(1), "Open connections from one such address.", name="tmaster.limits.stranger_connections"
    )
    stranger_rate: float = option(
        200,
        number(0.1),
        "Requests a second from one such address, over ten seconds. A large or intricate one counts as several.",
        name="tmaster.limits.stranger_rate",
    )
    handshake_seconds: float = option(
        45,
        number(0.1),
        "Time for a subscriber to prove its id, and for a stranger to send its first request.",
        name="tmaster.limits.handshake_seconds",
    )
    subscriber_bytes: int = option(
        128 * MIB,
        integer(65536),
        "Jobs kept for a subscriber that does not read, before it is cut off.",
        name="tmaster.limits.subscriber_bytes",
    )

    def __post_init__(self) -> None:
        used = [(one.host, number) for one in self.listeners for number in (one.ret_port, one.publish_port) if number]
        if len(set(used)) < len(used):
            where = "transport_opts" if self.transport_opts else "publish_port"
            raise BadValue("each transport needs a ret_port and a publish_port of its own", where)
        if self.ssl and all(one.transport == "zeromq" for one in self.listeners):
            raise BadValue("ZeroMQ has no TLS: use the tcp or ws transport", "ssl")
        if self.id_from_certificate and not all(
            one.transport != "zeromq" and one.ssl and one.ssl.cert_reqs == "CERT_REQUIRED" for one in self.listeners
        ):
            message = "every transport must use TLS with cert_reqs: CERT_REQUIRED"
            raise BadValue(message, "tmaster", "tls", "id_from_certificate")

    @property
    def host(self) -> str:
        return "::" if self.ipv6 and self.interface == "0.0.0.0" else self.interface.strip("[]")

    @cached_property
    def listeners(self) -> tuple["NetworkConfig", ...]:
        """This section as each transport sees it. The one that stock tools use comes first."""
        views = []
        for name, overrides in {self.transport: {}, **self.transport_opts}.items():
            views.append(view := copy(self))  # Not `replace`, which would check each view as if it stood alone.
            vars(view).update(overrides, transport=name, transport_opts={})
        return tuple(views)
