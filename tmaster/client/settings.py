"""The part of the master's configuration that a client needs.

Only these options are checked, so that a mistake in another one does not lock the operator out of a running master.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tmaster.config import schema
from tmaster.config.paths import read_opts
from tmaster.errors import ConfigError, Problem
from tmaster.sansio.salt_yaml import YamlError, load_yaml

T = TypeVar("T")

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class ClientSettings(NamedTuple):
    host: str
    port: int
    transport: str
    ssl: Mapping[str, Any] | None
    user: str | None
    pki_dir: Path
    cachedir: Path
    event_address: Path | tuple[str, int]
    token_file: Path
    timeout: float
    gather_job_timeout: float
    publish_timeout: float
    syndic_wait: float | None  # None unless the master has syndics below it.
    opts: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"<Settings for {self.address}>"  # The options hold secrets.

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def load_settings(config: str | os.PathLike[str] | None = None) -> ClientSettings:
    """From the master's file, or the folder that holds it, with the user's `saltrc` on top."""
    return settings_from({**read_opts(None if config is None else Path(config)), **_read_saltrc()})


def read_option(opts: Mapping[str, Any], name: str, default: object, parse: schema.Parser[T]) -> T:
    try:
        return parse(default if opts.get(name) is None else opts[name])
    except schema.BadValue as error:
        raise ConfigError([Problem(f"{name}: {error.message}")]) from None


def settings_from(opts: Mapping[str, Any]) -> ClientSettings:
    def read(name: str, default: object, parse: schema.Parser[T]) -> T:
        return read_option(opts, name, default, parse)

    interface = read("interface", "0.0.0.0", schema.text).strip("[]")
    seconds = schema.number()
    event_address: Path | tuple[str, int] = read("sock_dir", None, schema.path) / "master_event_pub.ipc"
    if read("ipc_mode", "ipc", schema.text) == "tcp":
        loopback = "::1" if read("ipv6", False, schema.flag) else "127.0.0.1"
        event_address = (loopback, read("tcp_master_pub_port", 4512, schema.port))
    return ClientSettings(
        host=_LOOPBACK_FOR.get(interface, interface),
        port=read("ret_port", 4506, schema.port),
        transport=read("transport", "zeromq", schema.one_of("zeromq", "tcp", "ws")),
        ssl=read("ssl", None, schema.maybe(schema.map_of(schema.anything))),
        user=read("user", None, schema.maybe(schema.text)),
        pki_dir=read("pki_dir", None, schema.path),
        cachedir=read("cachedir", None, schema.path),
        event_address=event_address,
        token_file=Path(os.path.expanduser(read("token_file", str(_saltrc().with_name("salt_token")), schema.text))),
        timeout=read("timeout", 5, seconds),
        gather_job_timeout=read("gather_job_timeout", 10, seconds),
        publish_timeout=read("publish_timeout", 30, schema.number(0.1)),
        syndic_wait=read("syndic_wait", 5, seconds) if read("order_masters", False, schema.flag) else None,
        opts=opts,
    )


def _saltrc() -> Path:
    xdg = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "salt")
    return xdg / "saltrc" if os.path.isdir(xdg) else Path(os.path.expanduser("~/.saltrc"))


def _read_saltrc() -> dict[str, Any]:
    file = _saltrc()
    if not os.path.isfile(file):
        return {}
    try:
        overlay = load_yaml(file.read_bytes()) or {}
    except OSError as error:
        raise ConfigError([Problem(f"cannot be read: {error.strerror}", str(file))]) from None
    except YamlError as error:
        raise ConfigError([Problem(error.message, str(file), error.line)]) from None
    if not isinstance(overlay, dict):
        raise ConfigError([Problem("expected a map of options", str(file))])
    return overlay
