"""Minions' keys in Salt's `pki_dir`: a folder for each state, and a file for each id."""

import contextlib
import json
import os
from pathlib import Path

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.key_store import KeyChooser, KeyRecord, KeyState

from .disk import make_folder, read_regular, sync_folder, write_atomically

_MAX_FILE_BYTES = 64 * 1024
_ORIGIN_FORMAT = 1


class FileKeyStore:
    """Where and when a key was first seen has no place in Salt's layout, so it lies in `state_dir`."""

    def __init__(self, pki_dir: Path, state_dir: Path) -> None:
        self._pki_dir = pki_dir
        self._state_dir = state_dir
        self._origins = state_dir / "key-origins"

    def prepare(self) -> None:
        make_folder(self._pki_dir, 0o700)
        for name in (*(state.value for state in KeyState), "minions_autosign"):
            make_folder(self._pki_dir / name, 0o755)
        make_folder(self._state_dir, 0o700)
        make_folder(self._origins, 0o700)

    def folder(self, state: KeyState) -> Path:
        return self._pki_dir / state.value

    def stamps(self, state: KeyState) -> dict[str, int]:
        found = {}
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder(state)) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if is_minion_id(entry.name) and entry.is_file():
                        found[entry.name] = _stamp(entry.stat())
        return found

    def read(self, state: KeyState, minion: str) -> tuple[bytes, int] | None:
        path = self._path(state, minion)
        try:
            status = os.stat(path)
            return (read_regular(path, _MAX_FILE_BYTES), _stamp(status)) if os.path.isfile(path) else None
        except FileNotFoundError:
            return None
        except LimitExceeded:
            return b"", _stamp(status)

    def records(self, wanted: KeyChooser | None = None) -> list[KeyRecord]:
        records = []
        for state in KeyState:
            names = os.listdir(self.folder(state)) if self.folder(state).is_dir() else []
            for minion in sorted(name for name in names if wanted is None or wanted(state, name)):
                with contextlib.suppress(FileNotFoundError):
                    if found := is_minion_id(minion) and self.read(state, minion):
                        records.append(self._record(state, minion, found[0].decode(errors="replace")))
        return records

    def write(self, state: KeyState, minion: str, pem: str, address: str | None = None) -> None:
        path = self._path(state, minion)
        make_folder(self.folder(state), 0o755)
        write_atomically(path, pem.encode(), mode=0o644, sync=state is KeyState.ACCEPTED)
        if address is not None:
            origin = {"format": _ORIGIN_FORMAT, "pem": _gist(pem), "address": address, "time": os.stat(path).st_mtime}
            make_folder(self._origins, 0o700)
            write_atomically(self._origin_path(state, minion), json.dumps(origin).encode())

    def move(self, minion: str, source: KeyState, destination: KeyState) -> bool:
        make_folder(self.folder(destination), 0o755)
        try:
            os.replace(self._path(source, minion), self._path(destination, minion))
        except FileNotFoundError:
            return False
        sync_folder(self.folder(destination))
        with contextlib.suppress(FileNotFoundError):
            os.replace(self._origin_path(source, minion), self._origin_path(destination, minion))
        return True

    def remove(self, state: KeyState, minion: str) -> bool:
        try:
            os.unlink(self._path(state, minion))
        except FileNotFoundError:
            return False
        sync_folder(self.folder(state))
        return True

    def write_accepted_list(self, minions: list[str]) -> None:
        write_atomically(self.folder(KeyState.ACCEPTED) / ".key_cache", pack(minions), mode=0o644)

    def prune(self, unaccepted_before: float) -> None:
        for state in (KeyState.PENDING, KeyState.DENIED) if unaccepted_before else ():
            for minion in self.stamps(state):
                with contextlib.suppress(FileNotFoundError):
                    if os.stat(self._path(state, minion)).st_mtime < unaccepted_before:
                        os.unlink(self._path(state, minion))
        # Listed before the keys, so that a key which arrives meanwhile keeps its record.
        recorded = os.listdir(self._origins) if self._origins.is_dir() else []
        # Pending before the states that it moves to, for the same reason.
        order = (KeyState.DENIED, KeyState.PENDING, KeyState.ACCEPTED, KeyState.REJECTED)
        wanted = {_origin_name(state, minion) for state in order for minion in self.stamps(state)}
        for name in recorded:
            if name not in wanted and not name.startswith("."):
                (self._origins / name).unlink(missing_ok=True)

    def _record(self, state: KeyState, minion: str, pem: str) -> KeyRecord:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, LimitExceeded):
            origin = json.loads(read_regular(self._origin_path(state, minion), _MAX_FILE_BYTES))
            if origin["pem"] == _gist(pem):
                return KeyRecord(minion, state, pem, origin["time"], origin["address"])
        return KeyRecord(minion, state, pem, os.stat(self._path(state, minion)).st_mtime, None)

    def _path(self, state: KeyState, minion: str) -> str:
        if not is_minion_id(minion):
            raise BadMessage(f"{minion!r:.80} is not a valid minion id")
        return f"{self._pki_dir}/{state.value}/{minion}"

    def _origin_path(self, state: KeyState, minion: str) -> Path:
        return self._origins / _origin_name(state, minion)


def _origin_name(state: KeyState, minion: str) -> str:
    """A denied key stands beside the id's own key, which keeps one record through its other states."""
    return f"denied-{minion}" if state is KeyState.DENIED else f"key-{minion}"


def _gist(pem: str) -> str:
    return "".join(pem.split())


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_ctime_ns))
