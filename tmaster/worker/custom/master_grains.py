"""The grains of the master's own machine, for reactions and for custom modules that serve no minion.

An installed Salt gives them all. Without one they are gathered here, in Salt's order: the common core grains, the file
`grains` beside the configuration, custom grains modules, and the option `grains`. Either way it can take seconds, so
it waits until a grain is read.
"""

import contextlib
import grp
import inspect
import ipaddress
import logging
import os
import platform
import pwd
import socket
from pathlib import Path
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.salt_yaml import load_yaml
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.worker.context import Context

from .modules import CustomModules

_log = logging.getLogger(__name__)

# By the ID of os-release, where the grain is not simply the NAME without "Linux".
_OS = {"rhel": "RedHat", "ol": "OEL", "sles": "SUSE", "opensuse-leap": "Leap", "photon": "VMware Photon OS"}
_FAMILIES = {"debian": "Debian", "suse": "Suse", "arch": "Arch"} | dict.fromkeys(("fedora", "rhel", "photon"), "RedHat")


def _after_filling(method: str) -> Any:
    return lambda self, *args: getattr(dict, method)(self.filled(), *args)


class MasterGrains(dict[str, Any]):
    """A dict, since JSON and msgpack take nothing else. Each is a copy of its own, which its user may change."""

    def __init__(self, context: Context) -> None:
        super().__init__(id=context.settings["opts"].get("id", ""))
        self._context: Context | None = context

    def filled(self) -> "MasterGrains":
        if self._context:
            self.update(unpack(self._context.kept(_gathered)))
            self._context = None
        return self

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    get, keys, values, items = map(_after_filling, ("get", "keys", "values", "items"))
    __contains__, __iter__, __len__ = map(_after_filling, ("__contains__", "__iter__", "__len__"))
    __repr__ = _after_filling("__repr__")


def _gathered(context: Context) -> bytes:
    modules, opts = context.kept(CustomModules), context.settings["opts"]
    if not modules.helper.why_absent:
        try:
            return pack(context.ask("salt.call", {"kind": "module", "name": "grains.items"}))
        except TmasterError as error:
            _log.error("Salt did not give the master's grains, so only the common ones are known: %s", error)
    grains = {"id": opts.get("id", ""), **os_grains(platform.freedesktop_os_release()), **_machine(), **_network()}
    file = Path(opts.get("conf_file") or "/etc/salt/master").with_name("grains")
    try:
        grains.update(load_yaml(file.read_bytes()) or {} if file.is_file() else {})
    except (OSError, TmasterError, TypeError, ValueError) as error:
        _log.error("%s is skipped, as it gives no map of grains: %s", file, error)
    with modules.bind(opts=unpack(pack(opts)), salt={}, grains={}, pillar={}):
        for name, function in modules.functions("grains"):
            try:
                found = function(**({"grains": grains} if "grains" in inspect.signature(function).parameters else {}))
                grains.update(found if isinstance(found, dict) else {})
            except Exception:  # noqa: BLE001 (as in Salt, the other grains still count)
                _log.exception("the grains function %s failed", name)
    return pack(grains | (opts.get("grains") or {}))


def os_grains(release: dict[str, str]) -> dict[str, Any]:
    """`release` is the content of /etc/os-release."""
    name = _OS.get(release["ID"]) or release["NAME"].replace("GNU/Linux", "").replace(" Linux", "").strip()
    kin = [release["ID"], *release.get("ID_LIKE", "").split()]
    version = release.get("VERSION_ID", "")
    parts = [int(part) if part.isdigit() else part for part in version.split(".")]
    finger = name if name in ("Debian", "AlmaLinux") else release["NAME"]
    return {
        "os": name,
        "os_family": next((_FAMILIES[each] for each in kin if each in _FAMILIES), name),
        "osfullname": release["NAME"],
        "oscodename": release.get("VERSION_CODENAME", ""),
        "osrelease": version,
        "osrelease_info": parts,
        "osmajorrelease": parts[0],
        "osfinger": f"{finger}-{version if name == 'Ubuntu' else parts[0]}",
    }


def _machine() -> dict[str, Any]:
    import psutil  # Few workers need it.

    host, machine_id = os.uname(), Path("/etc/machine-id")
    grains = {
        "kernel": host.sysname,
        "kernelrelease": host.release,
        "kernelversion": host.version,
        "nodename": host.nodename,
        "cpuarch": host.machine,
        "num_cpus": os.cpu_count(),
        "mem_total": psutil.virtual_memory().total >> 20,
        "swap_total": psutil.swap_memory().total >> 20,
        "uid": os.geteuid(),
        "gid": os.getegid(),
    }
    with contextlib.suppress(KeyError):  # A container may run under an id that has no name.
        grains.update(username=pwd.getpwuid(os.geteuid()).pw_name, groupname=grp.getgrgid(os.getegid()).gr_name)
    return grains | ({"machine_id": machine_id.read_text().strip()} if machine_id.exists() else {})


def _network() -> dict[str, Any]:
    import psutil

    interfaces, fqdn = psutil.net_if_addrs(), socket.gethostname()

    def by_interface(*families: int) -> dict[str, list[str]]:
        return {
            name: [one.address.partition("%")[0] for one in addresses if one.family in families]
            for name, addresses in interfaces.items()
        }

    fqdn = next((found[3] for found in _resolved(fqdn, socket.AF_UNSPEC) if found[3]), fqdn)
    grains = {
        "localhost": socket.gethostname(),
        "fqdn": fqdn,
        "host": fqdn.partition(".")[0],
        "domain": fqdn.partition(".")[2],
        "ip_interfaces": by_interface(socket.AF_INET, socket.AF_INET6),
        "hwaddr_interfaces": {name: found[0] for name, found in by_interface(psutil.AF_LINK).items() if found},
    }
    for version, family in ((4, socket.AF_INET), (6, socket.AF_INET6)):
        addresses = grains[f"ip{version}_interfaces"] = by_interface(family)
        grains[f"ipv{version}"] = sorted(set().union(*addresses.values()), key=ipaddress.ip_address)
        grains[f"fqdn_ip{version}"] = sorted({found[4][0] for found in _resolved(fqdn, family)})
    return grains


def _resolved(host: str, family: int) -> list[Any]:
    try:
        return socket.getaddrinfo(host, None, family, flags=socket.AI_CANONNAME)
    except (OSError, UnicodeError):
        return []
