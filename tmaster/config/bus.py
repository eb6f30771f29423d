"""Options of the event sockets."""

from dataclasses import dataclass

from .schema import MIB, integer, one_of, option, port


@dataclass(frozen=True)
class BusConfig:
    """Event bus"""

    ipc_mode: str = option("ipc", one_of("ipc", "tcp"), "Unix sockets in `sock_dir`, or two ports on loopback.")
    tcp_master_pub_port: int = option(4512, port, "Where tools read events under `ipc_mode: tcp`.")
    tcp_master_pull_port: int = option(4513, port, "Where tools fire events under `ipc_mode: tcp`.")
    max_event_size: int = option(
        MIB, integer(1024), "Bytes. In a larger event, tools get `VALUE_TRIMMED` for the largest values."
    )
    framing: str = option(
        "auto",
        one_of("auto", "bare", "prefixed"),
        "How events are framed for tools. `auto` looks up each tool's release. Salt 3006.26 and later 3006 releases "
        "need `prefixed`, and all others `bare`.",
        name="tmaster.bus.framing",
    )
    backlog_bytes: int = option(
        256 * 2**20,
        integer(2**16),
        "Unread events after which a listener is disconnected. A sixteenth of it, if it has read nothing for a minute.",
        name="tmaster.limits.listener_backlog_bytes",
    )
