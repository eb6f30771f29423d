"""The master's default `id`. Stock tools work it out too, and 3008 names the key pair after it, so it must agree."""

import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_LOOPBACK_NAMES = ("localhost", "ip6-", "ipv6-", "127.", "0.0.0.0", "::1", "fe00::", "fe02::", "1.0.0.")


def master_id(given: Mapping[str, Any], root_dir: str) -> Any:
    name = given.get("id") or _cached_minion_id(given, root_dir) or _host_name(given)
    domain = given.get("append_domain")
    if isinstance(name, str) and isinstance(domain, str) and not name.endswith((domain, ".")):
        name = f"{name}.{domain}"
    return name if given.get("id") else f"{name}_master"


def _cached_minion_id(given: Mapping[str, Any], root_dir: str) -> str | None:
    """The name of a minion on the same host comes before the host's own."""
    if not given.get("minion_id_caching", True):
        return None
    name = next(_lines(Path(root_dir, "etc/salt/minion_id")), None)
    return None if name == "localhost" else name


def _host_name(given: Mapping[str, Any]) -> str:
    name = next((name for name in _host_names() if name and not name.startswith(_LOOPBACK_NAMES)), "localhost")
    if given.get("minion_id_lowercase"):
        name = name.lower()
    domain = given.get("minion_id_remove_domain")
    if domain is True:
        return name.partition(".")[0]
    return name[: -len(domain) - 1] if isinstance(domain, str) and name.lower().endswith(f".{domain.lower()}") else name


def _host_names() -> Iterator[str]:
    yield socket.getfqdn()
    yield socket.gethostname()
    yield from _lines(Path("/etc/hostname"))


def _lines(file: Path) -> Iterator[str]:
    try:
        return (line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines())
    except (OSError, ValueError):
        return iter(())
