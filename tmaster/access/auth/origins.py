"""Where tools may connect from. Their commands travel in clear, on the port that minions use."""

import contextlib
import ipaddress
import re
from pathlib import Path

from twisted.application.service import Service

from tmaster.config.access import AccessConfig

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_LOOPBACK = frozenset({ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1")})
_LOCAL_ROUTE = re.compile(r"-- ([\d.]+)\n(?:\s+/.*\n)*?\s+/32 host LOCAL")


def parse_address(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


class Origins(Service):
    name = "own-addresses"

    def __init__(self, config: AccessConfig) -> None:
        self._allowed = config.allow_from
        self._own = _LOOPBACK

    def startService(self) -> None:
        super().startService()
        self.scan()

    def reconfigure(self, config: AccessConfig) -> None:
        self._allowed = config.allow_from

    def admit(self, text: str) -> bool:
        address = parse_address(text)
        return address is not None and (address in self._own or any(address in network for network in self._allowed))

    def is_own(self, text: str) -> bool:
        return parse_address(text) in self._own

    def scan(self) -> None:
        """Reads the addresses of this host's interfaces. It blocks."""
        own = set(_LOOPBACK)
        with contextlib.suppress(OSError):
            own.update(map(ipaddress.IPv4Address, _LOCAL_ROUTE.findall(Path("/proc/net/fib_trie").read_text())))
        with contextlib.suppress(OSError):
            for line in Path("/proc/net/if_inet6").read_text().splitlines():
                own.add(ipaddress.IPv6Address(bytes.fromhex(line[:32])))
        self._own = frozenset(own)
