"""Held jobs, a private file for each."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.job import Job
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.held import StoredHeldJob, UnreadJob

from .disk import make_folder, read_regular, sync_folder, write_atomically

_FORMAT = 1
_MAX_BYTES = 512 * 1024 * 1024


class FileHeldStore:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "held"

    def load(self) -> tuple[list[StoredHeldJob], list[str]]:
        jobs, problems = [], []
        for file in self._folder.iterdir() if self._folder.is_dir() else ():
            if not is_jid(file.name):
                continue
            try:
                stored = unpack(read_regular(file, _MAX_BYTES))
                if stored["format"] != _FORMAT:
                    raise BadMessage(f"format {stored['format']} is from a newer tmaster")
                jobs.append(
                    StoredHeldJob(Job.from_wire(stored["job"]), stored["held_at"], stored["expires"], stored["owed"])
                )
            except (OSError, BadMessage, LimitExceeded, KeyError, TypeError, ValueError) as error:
                problems.append(f"{file} is unreadable: {error}")
        return sorted(jobs, key=lambda held: held.held_at), problems

    def save(self, jobs: Sequence[StoredHeldJob]) -> Sequence[StoredHeldJob]:
        make_folder(self._folder.parent, 0o700)
        make_folder(self._folder, 0o700)
        for held in jobs:
            if not is_jid(held.job.jid):
                raise BadMessage(f"{held.job.jid!r:.80} is not a job id")
            file = self._folder / held.job.jid
            if held.owed:
                stored = {
                    "job": held.job.to_wire(),
                    "held_at": held.held_at,
                    "expires": held.expires,
                    "owed": held.owed,
                }
                write_atomically(file, pack({"format": _FORMAT, **stored}), sync=True)
            else:
                with contextlib.suppress(FileNotFoundError):
                    file.unlink()
        sync_folder(self._folder)
        return jobs


class FileUnreadStore:
    """One file, in which each job stands once, followed by its minions."""

    def __init__(self, state_dir: Path) -> None:
        self._file = state_dir / "unread"

    def save(self, jobs: Sequence[UnreadJob]) -> None:
        groups: dict[tuple[str, float], list[Any]] = {}
        for one in jobs:
            group = [one.job.to_wire(), [one.epoch, one.sent_at, one.expires, one.repeatable]]
            groups.setdefault((one.job.jid, one.sent_at), group).append([one.minion, one.fingerprint, one.handed_epoch])
        write_atomically(self._file, pack({"format": _FORMAT, "jobs": list(groups.values())}), sync=True)

    def take(self) -> list[UnreadJob]:
        try:
            packed = read_regular(self._file, _MAX_BYTES)
        except FileNotFoundError:
            return []
        self._file.unlink()
        sync_folder(self._file.parent)
        try:
            stored = unpack(packed)
            groups = stored["jobs"] if stored["format"] == _FORMAT else []
            return [UnreadJob(Job.from_wire(job), *facts, *one) for job, facts, *minions in groups for one in minions]
        except (BadMessage, KeyError, TypeError, ValueError):
            return []  # They matter for two minutes at most, which is no reason not to start.
