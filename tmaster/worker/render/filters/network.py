"""Filters on network addresses."""

import ipaddress
from collections.abc import Callable, Mapping
from types import GeneratorType
from typing import Any

_MANY = (list, tuple, GeneratorType)
_PROPERTIES = {
    **dict.fromkeys(("link-local", "linklocal", "link_local", "ll"), "is_link_local"),
    **dict.fromkeys(("site-local", "site_local", "sl"), "is_site_local"),
    **dict.fromkeys(("loopback", "lo"), "is_loopback"),
    **{name: f"is_{name}" for name in ("multicast", "private", "reserved", "unspecified")},
}


def _has(address: Any, option: str) -> bool:
    if option in ("global", "public"):
        return not address.is_private
    return option not in _PROPERTIES or getattr(address, _PROPERTIES[option], False)


def _address(value: Any, version: int | None, options: str | None) -> str | None:
    """In its usual spelling, if it is an address or interface of that version with those properties."""
    try:
        address = ipaddress.ip_interface(value) if "/" in str(value) else ipaddress.ip_address(value)
    except ValueError:
        return None
    wanted = version in (None, address.version) and all(_has(address, o.strip()) for o in (options or "").split(","))
    return str(address) if wanted else None


def select_addresses(value: Any, options: str | None = None, version: int | None = None) -> Any:
    if not isinstance(value, _MANY):
        return _address(value, version, options) if isinstance(value, str | bytes) else None
    items = list(value)
    found = (_address(item, each, options) for each in ([version] if version else [4, 6]) for item in items)
    return [address for address in found if address]


def _for_each(convert: Callable[[str], Any]) -> Callable[..., Any]:
    def apply(value: Any, options: str | None = None, version: int | None = None) -> Any:
        selected = select_addresses(value, options, version)
        if not selected:
            return None
        return [convert(item) for item in selected] if isinstance(selected, list) else convert(selected)

    return apply


def _ipwrap(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_ipwrap(item) for item in data]
    return f"[{ipaddress.ip_address(data)}]" if _address(data, 6, None) else data


def _filter_by_networks(values: Any, networks: Any) -> Any:
    if networks is None:
        return values
    if isinstance(values, Mapping):
        return {name: _filter_by_networks(addresses, networks) for name, addresses in values.items()}
    return [ip for ip in values for network in networks if ipaddress.ip_address(ip) in ipaddress.ip_network(network)]


def _mac_bytes(mac_str: str) -> bytes:
    address = bytes.fromhex(mac_str.replace(mac_str[2], "") if len(mac_str) == 17 else mac_str)
    if len(address) != 6:
        raise ValueError("not a MAC address")
    return address


FILTERS: dict[str, Callable[..., Any]] = {
    "filter_by_networks": _filter_by_networks,
    "ip_host": _for_each(lambda address: str(ipaddress.ip_interface(address))),
    "ipaddr": lambda value, options=None: select_addresses(value, options),
    "ipv4": lambda value, options=None: select_addresses(value, options, 4),
    "ipv6": lambda value, options=None: select_addresses(value, options, 6),
    "ipwrap": _ipwrap,
    "is_ip": lambda value, options=None: _address(value, None, options) is not None,
    "is_ipv4": lambda value, options=None: _address(value, 4, options) is not None,
    "is_ipv6": lambda value, options=None: _address(value, 6, options) is not None,
    "mac_str_to_bytes": _mac_bytes,
    "network_hosts": _for_each(lambda network: [str(host) for host in ipaddress.ip_network(network, False).hosts()]),
    "network_size": _for_each(lambda network: ipaddress.ip_network(network, False).num_addresses),
}
