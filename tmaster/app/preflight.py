"""What would stop a start, found before anything is bound or written. These checks change nothing."""

import errno
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tmaster.app.accounts import Account, acting_as
from tmaster.config.model import Config
from tmaster.errors import ConfigError, Problem
from tmaster.storage.files.master_keys import check_master_keys, require_known_keys
from tmaster.storage.key_store import KeyState

_EVERY_ADDRESS = {"0.0.0.0", "::"}
_MAX_SOCKET_PATH = 107  # Linux's sun_path, less the NUL.


class Listener(NamedTuple):
    option: str
    host: str
    port: int


def problems(config: Config, account: Account | None = None, *, ports: bool = True) -> list[Problem]:
    """`account` is the one that the master will switch to after it has bound its ports."""
    found = list(port_problems(config)) if ports else []
    return [*found, *file_problems(config, account), *(_installation_problems(account) if account else ())]


def listeners(config: Config) -> Iterator[Listener]:
    for transport in config.network.listeners:
        yield Listener("publish_port", transport.host, transport.publish_port)
        yield Listener("ret_port", transport.host, transport.ret_port)
    if config.web.port is not None:
        yield Listener("tmaster.web.port", config.web.host, config.web.port)
    if config.bus.ipc_mode == "tcp":
        yield Listener("tcp_master_pub_port", "127.0.0.1", config.bus.tcp_master_pub_port)
        yield Listener("tcp_master_pull_port", "127.0.0.1", config.bus.tcp_master_pull_port)


def port_problems(config: Config) -> Iterator[Problem]:
    taken: dict[int, Listener] = {}
    for listener in listeners(config):
        option, host, port = listener
        if port == 0:  # The kernel picks one.
            continue
        if (other := taken.setdefault(port, listener)) is not listener and (
            other.host == host or {other.host, host} & _EVERY_ADDRESS
        ):
            yield Problem(f"{option}: port {port} is also given to {other.option}")
        elif reason := _why_not_bound(host, port):
            yield Problem(f"{option}: cannot listen on {host} port {port}: {reason}")


def file_problems(config: Config, account: Account | None = None) -> Iterator[Problem]:
    process = config.process
    handed_over = account is not None and process.verify_env
    for option in ("pki_dir", "cachedir", "sock_dir"):
        folder: Path = getattr(process, option)
        with acting_as(None if handed_over else account):
            reason = why_not_writable(folder)
        with acting_as(account):
            reason = reason or _why_not_reached(folder)
        if reason:
            yield Problem(f"{option}: {reason}" + (f" (as {account.name})" if account else ""))
    socket_path = os.fsencode(process.sock_dir / "master_event_pull.ipc")
    if config.bus.ipc_mode == "ipc" and len(socket_path) > _MAX_SOCKET_PATH:
        yield Problem(f"sock_dir: {process.sock_dir} is too long for a Unix socket; shorten it, or root_dir")
    with acting_as(None if handed_over else account):
        unusable = _key_problems(config)
    yield from unusable
    yield from _certificate_problems(config)


def log_problems(log_file: Path) -> Iterator[Problem]:
    """The log is opened before the account changes."""
    if os.path.isdir(log_file):
        yield Problem(f"log_file: {log_file} is a folder")
    elif os.path.exists(log_file):
        if not _may(log_file, os.W_OK):
            yield Problem(f"log_file: {log_file} is not writable")
    elif reason := why_not_writable(log_file.parent):
        yield Problem(f"log_file: {reason}")


def why_not_writable(folder: Path) -> str | None:
    existing = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not os.path.isdir(existing):
        return f"{existing} is not a folder"
    if _may(existing, os.W_OK | os.X_OK):
        return None
    return f"{folder} is not writable" if existing == folder else f"cannot create {folder}: {existing} is not writable"


def _why_not_reached(folder: Path) -> str | None:
    closed = (place for place in reversed(folder.parents) if os.path.exists(place) and not _may(place, os.X_OK))
    return next((f"{folder} is out of reach: {place} cannot be entered" for place in closed), None)


def _key_problems(config: Config) -> list[Problem]:
    pki_dir = config.process.pki_dir
    folders = (pki_dir / state.value for state in KeyState)
    found = [Problem(f"pki_dir: {why}") for one in folders if os.path.lexists(one) and (why := why_not_writable(one))]
    try:
        if not config.cluster.database:  # A cluster's member gets a missing key from the database.
            require_known_keys(config.process, config.keys)
        check_master_keys(config.process, config.keys)
    except ConfigError as error:
        found += error.problems
    except OSError as error:
        found.append(Problem(f"pki_dir: cannot read {error.filename}: {error.strerror}"))
    return found


def _installation_problems(account: Account) -> list[Problem]:
    """Much is imported only when it is first used, and workers are started later still."""
    needed = (Path(sys.executable).resolve(), Path(os.__file__), Path(__file__))
    with acting_as(account):
        closed = [file for file in needed if not _may(file, os.R_OK)]
    return [Problem(f"user: {account.name} cannot read {file}; install where it can") for file in closed[:1]]


def _certificate_problems(config: Config) -> Iterator[Problem]:
    used = [one.ssl for one in config.network.listeners if one.transport != "zeromq"]
    for tls in dict.fromkeys(filter(None, [*used, config.web.tls if config.web.port is not None else None])):
        from tmaster.runtime.tls import make_context

        try:
            make_context(tls)
        except ConfigError as error:
            yield from error.problems


def _may(path: Path, mode: int) -> bool:
    return os.access(path, mode, effective_ids=True)


def _why_not_bound(host: str, port: int) -> str | None:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        hint = "; is another master running?" if error.errno == errno.EADDRINUSE else ""
        return f"{error.strerror}{hint}"
    except ValueError:
        return "not a valid address"
    return None
