"""The rules that accept or reject a key without an operator. They read files, so they run in a thread."""

import contextlib
import fnmatch
import hmac
import os
import stat
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import regex

from tmaster.config.pki import KeysConfig
from tmaster.errors import TmasterError
from tmaster.sansio.salt_yaml import decode_text
from tmaster.storage.files.disk import read_regular
from tmaster.storage.key_store import KeyState

_MAX_FILE_BYTES = 16 * 1024 * 1024
_REGEX_SECONDS = 0.1


class AutosignError(TmasterError):
    """A rule cannot be applied, so the key waits for an operator."""


class Autosign:
    def __init__(self, config: KeysConfig, pki_dir: Path) -> None:
        self._config = config
        self._markers = pki_dir / "minions_autosign"

    def judge(self, minion: str, grains: Mapping[Any, Any], address: str, now: float) -> KeyState:
        config = self._config
        if self._lists(config.autoreject_file, minion):
            return KeyState.REJECTED
        source = ip_address(address.partition("%")[0])
        if config.autosign_from and not any(source in network for network in config.autosign_from):
            return KeyState.PENDING
        signed = (
            config.auto_accept
            or self._take_marker(minion, now)
            or self._lists(config.autosign_file, minion)
            or self._grains_match(grains)
        )
        return KeyState.ACCEPTED if signed else KeyState.PENDING

    def expire_markers(self, now: float) -> None:
        with contextlib.suppress(FileNotFoundError):
            for marker in self._markers.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if self._expired(marker, now):
                        marker.unlink()

    def _take_marker(self, minion: str, now: float) -> bool:
        marker = self._markers / minion
        try:
            expired = self._expired(marker, now)
            marker.unlink()
        except FileNotFoundError:
            return False
        return not expired

    def _expired(self, marker: Path, now: float) -> bool:
        return 0 < 60 * self._config.autosign_timeout < now - marker.lstat().st_mtime

    def _lists(self, file: Path | None, minion: str) -> bool:
        return file is not None and any(_matches(minion, entry, file) for entry in self.entries(file))

    def _grains_match(self, grains: Mapping[Any, Any]) -> bool:
        folder = self._config.autosign_grains_dir
        if not grains or folder is None or not folder.is_dir():
            return False
        # The minion's names are only compared with the folder's, and never become a path.
        return any(
            hmac.compare_digest(str(grains[file.name]).encode(errors="replace"), entry.encode())
            for file in folder.iterdir()
            if file.name in grains
            for entry in self.entries(file)
        )

    def entries(self, file: Path) -> list[str]:
        try:
            self._require_private(file)
            lines = decode_text(read_regular(file, _MAX_FILE_BYTES)).splitlines()
        except FileNotFoundError:
            return []
        except (OSError, TmasterError) as error:
            raise AutosignError(f"{file}: {error}") from None
        return [entry for line in lines if (entry := line.strip()) and not entry.startswith("#")]

    def _require_private(self, file: Path) -> None:
        status = file.stat()
        if status.st_mode & stat.S_IWOTH:
            raise AutosignError("anyone may write it")
        ours = status.st_gid in (os.getegid(), *os.getgroups())
        if status.st_mode & stat.S_IWGRP and not (self._config.permissive_pki_access and ours):
            raise AutosignError("its group may write it, which needs permissive_pki_access and one of our groups")


def _matches(minion: str, entry: str, file: Path) -> bool:
    if fnmatch.fnmatchcase(minion, entry):
        return True
    try:
        return regex.fullmatch(entry, minion, timeout=_REGEX_SECONDS) is not None
    except regex.error:  # It is a glob.
        return False
    except TimeoutError:
        raise AutosignError(f"{file}: the pattern {entry!r} takes too long") from None
