"""Functions on addresses, names and URLs."""

import base64
import ipaddress
import json
import shutil
import socket
import subprocess
import sys
import urllib.parse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tmaster.errors import LimitExceeded, TmasterError

from ..filters.network import select_addresses
from ..scope import RenderScope

HTTP_TIMEOUT_SECONDS = 20
ROUTES = {"inet": Path("/proc/net/route"), "inet6": Path("/proc/net/ipv6_route")}

_ROUTE_FLAGS = {"U": 0x1, "G": 0x2}
_REJECTING_ROUTE = 0x200


def _ip_in_subnet(ip_addr: Any, cidr: str) -> bool:
    try:
        network = ipaddress.ip_network(cidr)
    except ValueError:
        return False
    return any(ipaddress.ip_address(each) in network for each in ([ip_addr] if isinstance(ip_addr, str) else ip_addr))


def default_routes(family: str, table: str) -> list[dict[str, str]]:
    """From the kernel's table of that family, as /proc prints it."""
    routes = []
    for row in map(str.split, table.splitlines()):
        if family == "inet" and row[1] == row[7] == "00000000":
            gateway: Any = ipaddress.IPv4Address(int(row[2], 16).to_bytes(4, sys.byteorder))
            destination, netmask, bits, interface = "0.0.0.0", "0.0.0.0", int(row[3], 16), row[0]
        elif family == "inet6" and row[1] == "00":
            gateway = ipaddress.IPv6Address(int(row[4], 16))
            destination, netmask, bits, interface = "::/0", "", int(row[8], 16), row[9]
        else:
            continue
        if not bits & _REJECTING_ROUTE:
            flags = "".join(letter for letter, bit in _ROUTE_FLAGS.items() if bits & bit)
            where = {"addr_family": family, "destination": destination, "gateway": str(gateway)}
            routes.append({**where, "netmask": netmask, "flags": flags, "interface": interface})
    return routes


def _default_route(family: str | None = None) -> list[dict[str, str]]:
    if family not in (None, *ROUTES):
        raise TmasterError(f"the address family {family!r} is not inet or inet6")
    tables = {name: path for name, path in ROUTES.items() if family in (None, name) and path.exists()}
    return [route for name, path in tables.items() for route in default_routes(name, path.read_text())]


def _resolver(record: str, family: socket.AddressFamily) -> Callable[..., Any]:
    def resolve(host: str, nameserver: str | None = None) -> Any:
        """As in Salt, `dig` answers where it is installed. It reads no hosts file, and gives a list in any case."""
        if shutil.which("dig"):
            command = ["dig", "+short", "-t", record, "-q", host, *([f"@{nameserver}"] if nameserver else [])]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
            return [line for line in done.stdout.splitlines() if select_addresses(line)]
        if nameserver:
            raise TmasterError("to ask a name server of your choice, install dig on the master")
        try:
            return [found[4][0] for found in socket.getaddrinfo(host, None, family, socket.SOCK_STREAM)]
        except socket.gaierror:
            return f"Unable to resolve {host}"

    return resolve


def _proxies(opts: Mapping[str, Any], host: str | None) -> dict[str, str] | None:
    """None leaves the choice to the environment."""
    if not (opts.get("proxy_host") and opts.get("proxy_port")) or host in (opts.get("no_proxy") or ()):
        return None
    login = [urllib.parse.quote(str(opts.get(name) or ""), "") for name in ("proxy_username", "proxy_password")]
    prefix = ":".join(login) + "@" if all(login) else ""
    return dict.fromkeys(("http", "https"), f"http://{prefix}{opts['proxy_host']}:{opts['proxy_port']}")


def fetch(
    scope: RenderScope,
    url: str,
    method: str = "GET",
    body: bytes | None = None,
    headers: dict[str, str] | None = None,
    *,
    login: tuple[str, str] | None = None,
    verify: bool = True,
    ca_bundle: str | None = None,
    timeout: float = HTTP_TIMEOUT_SECONDS,
) -> tuple[int, str, dict[str, str], bytes]:
    """The status, its reason, the headers and the body. Raises OSError if no server answers."""
    import ssl  # These two take 30 ms to import, and few sites need them.
    import urllib.request

    parts = urllib.parse.urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise TmasterError("only http and https addresses can be fetched")
    if parts.username:
        login = (urllib.parse.unquote(parts.username), urllib.parse.unquote(parts.password or ""))
    request = urllib.request.Request(
        parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), body, method=method
    )
    headers = dict(headers or {})
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(":".join(login).encode()).decode()
    for name, value in headers.items():
        request.add_unredirected_header(name, str(value))  # They may hold a token, which another host must not see.
    context = None
    if parts.scheme == "https":
        context = ssl.create_default_context(cafile=ca_bundle)
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    proxy = urllib.request.ProxyHandler(_proxies(scope.opts, parts.hostname))
    opener = urllib.request.build_opener(proxy, urllib.request.HTTPSHandler(context=context))
    limit = scope.engine.config.pillar_bytes
    try:
        response = opener.open(request, timeout=timeout)
    except urllib.request.HTTPError as refusal:
        response = refusal
    with response:
        content = response.read(limit + 1)
    if len(content) > limit:
        raise LimitExceeded(f"the answer of {parts.hostname} is larger than tmaster.limits.pillar_bytes ({limit})")
    return response.status, response.reason, dict(response.headers), content


def _http_query(
    scope: RenderScope,
    url: str,
    *,
    method: str = "GET",
    params: Any = None,
    data: Any = None,
    header_dict: dict[str, str] | None = None,
    header_list: list[str] | None = None,
    username: str | None = None,
    password: str | None = None,
    decode: bool = False,
    decode_type: str = "auto",
    status: bool = False,
    headers: bool = False,
    text: bool = False,
    verify_ssl: bool | None = None,
    ca_bundle: str | None = None,
    timeout: float = HTTP_TIMEOUT_SECONDS,
    backend: str | None = None,  # Salt's choice of library, which changes no result.
) -> dict[str, Any]:
    if params:
        url += ("&" if "?" in url else "?") + urllib.parse.urlencode(params)
    body = urllib.parse.urlencode(data) if isinstance(data, dict) else data
    listed = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in header_list or ())}
    try:
        code, reason, received, content = fetch(
            scope,
            url,
            method,
            body.encode() if isinstance(body, str) else body,
            (header_dict or {}) | listed,
            login=(username, password or "") if username else None,
            verify=verify_ssl is not False,
            ca_bundle=ca_bundle,
            timeout=timeout,
        )
    except OSError as error:
        return {"status": 0, "error": str(getattr(error, "reason", error))}
    answer = content.decode(errors="replace")
    if code >= 400:
        return {"status": code, "error": f"HTTP {code}: {reason}", "body": answer}
    asked = {"status": (status, code), "headers": (headers, received)}
    result = {"body": answer} | {name: value for name, (wanted, value) in asked.items() if wanted}
    return (
        result | (_decoded(scope, answer, decode_type, received) if decode else {}) | ({"text": answer} if text else {})
    )


def _decoded(scope: RenderScope, answer: str, kind: str, headers: dict[str, str]) -> dict[str, Any]:
    if kind == "auto":
        declared = next((value for name, value in headers.items() if name.lower() == "content-type"), "json")
        kind = next((name for name in ("xml", "json", "yaml") if name in declared), "plain")
    if kind == "plain":
        return {"text": answer}
    if kind not in ("json", "yaml"):
        raise TmasterError(f"http.query cannot decode {kind!r}")
    return {"dict": json.loads(answer) if kind == "json" else scope.engine.yaml.load(answer)}


PLAIN: dict[str, Callable[..., Any]] = {
    "dnsutil.A": _resolver("A", socket.AF_INET),
    "dnsutil.AAAA": _resolver("AAAA", socket.AF_INET6),
    "network.default_route": _default_route,
    "network.ip_in_subnet": _ip_in_subnet,
    "network.is_loopback": lambda ip_addr: ipaddress.ip_address(ip_addr).is_loopback,
    "network.is_private": lambda ip_addr: ipaddress.ip_address(ip_addr).is_private,
}

SCOPED: dict[str, Callable[..., Any]] = {"http.query": _http_query}
