"""Where a master keeps its files: `root_dir`, and the folders that follow from others.

This module and those it imports are light, for commands that must start quickly.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from tmaster.errors import ConfigError

from .sources import Sources, main_file

DEFAULT_PATHS = {
    "root_dir": "/",
    "pki_dir": "/etc/salt/pki/master",
    "cachedir": "/var/cache/salt/master",
    "sock_dir": "/var/run/salt/master",
    "pidfile": "/var/run/salt-master.pid",
    "extension_modules": "/var/cache/salt/master/extmods",
    "sqlite_queue_dir": "/var/cache/salt/master/queues",
    "log_file": "/var/log/salt/master",
    "key_logfile": "/var/log/salt/key",
    "ssh_log_file": "/var/log/salt/ssh",
}
_LOG_FILES = ("log_file", "key_logfile", "ssh_log_file")
_UNDER_ROOT = (
    *(name for name in DEFAULT_PATHS if name != "root_dir"),
    *("token_dir", "syndic_dir", "autosign_file", "autoreject_file", "autosign_grains_dir"),
)


def read_opts(path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """The options as written, with includes merged and the folders final. Only the files' syntax is checked."""
    sources = Sources()
    sources.read(main_file(path))
    if sources.errors:
        raise ConfigError(sources.errors)
    return sources.values | derive_paths(sources.values)


def derive_paths(given: Mapping[str, Any]) -> dict[str, Any]:
    """The final value of each option that names a file or folder. One that is not text is left to its parser."""
    paths = DEFAULT_PATHS | {name: given[name] for name in ("root_dir", *_UNDER_ROOT) if _is_text(given.get(name))}
    if _is_text(given.get("log_dir")):
        paths["log_file"] = os.path.join(given["log_dir"], paths["log_file"] if given.get("log_file") else "master")
    # Every Salt release moves a long sock_dir, before root_dir is applied, and its tools look for the sockets there.
    if len(paths["sock_dir"]) > len(paths["cachedir"]) + 10:
        paths["sock_dir"] = os.path.join(paths["cachedir"], ".salt-unix")
    paths["token_dir"] = os.path.join(paths["cachedir"], "tokens")
    paths["syndic_dir"] = os.path.join(paths["cachedir"], "syndics")
    if "extension_modules" in given and not given["extension_modules"]:
        paths["extension_modules"] = os.path.join(paths["cachedir"], "extmods")
    root = os.path.abspath(paths.pop("root_dir"))
    final = {
        name: value if name in _LOG_FILES and is_url(value) else _under(root, value) for name, value in paths.items()
    }
    mistyped = {name: given[name] for name in DEFAULT_PATHS if given.get(name) and not _is_text(given[name])}
    return {"root_dir": root} | final | mistyped


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", location) is not None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _under(root: str, path: str) -> str:
    if path == root or path.startswith(root + "/"):
        return os.path.normpath(path)
    return os.path.normpath(os.path.join(root, path.lstrip("/")))
