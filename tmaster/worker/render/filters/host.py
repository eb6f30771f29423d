"""Filters whose result depends on more than their arguments: on files, accounts, the clock or chance."""

import codecs
import contextlib
import datetime
import hashlib
import os
import pwd
import random
import secrets
import shutil
import string
from collections.abc import Callable
from typing import Any

from .text import digester

_CONTROLS = bytes(byte for byte in (*range(32), 127) if byte not in b"\b\t\n\f\r")
_BINARY_SHARE = 0.3
_SYSTEM_PATH = ["/sbin", "/bin", "/usr/sbin", "/usr/bin", "/usr/local/sbin", "/usr/local/bin"]


def _file_hashsum(path: str, form: str = "sha256", chunk_size: int = 0) -> str:
    """`chunk_size` changes no result."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, form).hexdigest()


def _looks_binary(path: str, sample_bytes: int) -> bool | None:
    """None if there is no such file to read."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        sample = file.read(sample_bytes)
    odd = sum(byte in _CONTROLS for byte in sample)
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        odd += sum(byte > 127 for byte in sample)
    return b"\0" in sample or odd > _BINARY_SHARE * len(sample)


def _list_files(directory: str) -> list[str]:
    below = (os.path.join(parent, name) for parent, folders, files in os.walk(directory) for name in folders + files)
    return [directory, *sorted(below)]


def _get_uid(user: str | None = None) -> int | None:
    try:
        return os.geteuid() if user is None else pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def _strftime(date: Any = None, format: str = "%Y-%m-%d") -> str:
    if date is None or date == "now":
        date = datetime.datetime.now()
    elif not isinstance(date, datetime.datetime):
        date = _moment(date)
    return str(date.strftime(format))


def _moment(date: Any) -> datetime.datetime:
    is_compact_date = isinstance(date, str) and len(date) == len("YYYYMMDD") and date.isdigit()
    if not is_compact_date:
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromtimestamp(float(date))
    from dateutil.parser import parse

    return parse(date)


def _random_hash(size: int = 9999999999, hash_type: str | None = None) -> str:
    return digester(hash_type or "md5")(str(secrets.randbelow(size + 1)))


def _random_str(size: int = 32) -> str:
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(size))


def _sample(value: Any, size: int, seed: Any = None) -> list[Any]:
    """The seed is Salt's, so that a minion keeps its choice of servers across the switch."""
    return random.Random(None if seed is None else digester("sha512")(seed)).sample(value, size)


FILTERS: dict[str, Callable[..., Any]] = {
    "date_format": _strftime,
    "file_hashsum": _file_hashsum,
    "gen_mac": lambda prefix="AC:DE:48": f"{prefix}:{secrets.token_bytes(3).hex(':').upper()}",
    "get_uid": _get_uid,
    "is_bin_file": lambda path: _looks_binary(path, 2048) is True,
    "is_empty": lambda filename: os.path.exists(filename) and os.path.getsize(filename) == 0,
    "is_text_file": lambda path, blocksize=512: _looks_binary(path, blocksize) is False,
    "list_files": _list_files,
    "rand_str": _random_hash,
    "random_hash": _random_hash,
    "random_sample": _sample,
    "random_shuffle": lambda value, seed=None: _sample(value, len(value), seed),
    "random_str": _random_str,
    "strftime": _strftime,
    "which": lambda exe=None: (
        shutil.which(exe, path=os.pathsep.join(os.get_exec_path() + _SYSTEM_PATH)) if exe else None
    ),
}
