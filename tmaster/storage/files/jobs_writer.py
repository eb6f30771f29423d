"""Applies writes to the job folders, without syncing.

Applying a write again changes nothing, except that it mends a damaged file. That is all that recovery needs.
A return is the hottest path of the master, so its system calls are counted: two if another minion gave the same short
answer, and five if not.
"""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tmaster.sansio.wire.codec import pack
from tmaster.storage.jobs import JobWrite, MinionsWrite, ReturnWrite, Write

from . import jobs_layout as layout
from .disk import make_folder, write_all, write_atomically

_FOLDER_MODE, _FILE_MODE = 0o755, 0o644
_MAX_OPEN_JOBS = 512
_RECHECK_SECONDS = 30
_MAX_SHARED_BYTES = 256
_MAX_SHARED_FILES = 8


@dataclass(slots=True)
class _OpenJob:
    folder: str
    checked: float
    nocache: bool
    shared: dict[bytes, str] = field(default_factory=dict)  # A file that holds this content, to link to.


class JobWriter:
    def __init__(self, jobs: layout.JobLayout, syndics: Path, now: Callable[[], float]) -> None:
        self._layout = jobs
        self._syndics_folder = syndics
        self._now = now
        self._open: dict[str, _OpenJob] = {}
        self._umask_interferes = True

    def prepare(self) -> None:
        make_folder(self._layout.root, _FOLDER_MODE)
        make_folder(self._syndics_folder, _FOLDER_MODE)
        # Reading the umask by setting it would disturb other threads.
        with contextlib.suppress(OSError, IndexError, ValueError):
            umask = int(Path("/proc/self/status").read_bytes().split(b"\nUmask:")[1].split()[0], 8)
            self._umask_interferes = bool(umask & _FOLDER_MODE)

    def apply(self, write: Write) -> bool:
        if isinstance(write, ReturnWrite):
            try:
                return self._add_return(write)
            except FileNotFoundError:  # The job expired, or someone removed it.
                self._open.pop(write.jid, None)
                return self._add_return(write)
        if isinstance(write, JobWrite):
            self._add_job(write)
        else:
            self._add_syndic_minions(write)
        return True

    def _add_job(self, write: JobWrite) -> None:
        self._open.pop(write.jid, None)
        folder = self._claim(write.jid)
        if write.nocache:
            write_atomically(f"{folder}/{layout.NOCACHE}", b"", mode=_FILE_MODE)
        if write.replace or layout.read_load(folder) is None:
            _add_minions(f"{folder}/{layout.MINIONS}", write.minions)
            write_atomically(f"{folder}/{layout.LOAD}", write.load, mode=_FILE_MODE)

    def _add_syndic_minions(self, write: MinionsWrite) -> None:
        _add_minions(f"{self._claim(write.jid)}/.minions.{write.syndic}.p", write.minions)

    def _add_return(self, write: ReturnWrite) -> bool:
        job = self._open.get(write.jid)
        if job is None or not 0 <= self._now() - job.checked < _RECHECK_SECONDS:
            job = self._open_job(write)
        if write.syndic:
            self._mark_syndic(write.syndic)
        if job.nocache:
            return True
        # Without job_cache_store_endtime there is no such file, and stock tools can read that minion too.
        collides = write.minion in (layout.JID, layout.NOCACHE) or (write.minion == layout.ENDTIME and write.endtime)
        folder = f"{job.folder}/{layout.COLLIDING if collides else ''}{write.minion}"
        try:
            os.mkdir(folder, _FOLDER_MODE)
        except FileExistsError:
            return self._mend_return(folder, write)
        if self._umask_interferes:
            os.chmod(folder, _FOLDER_MODE)
        if write.out:
            self._create(job, f"{folder}/{layout.OUT}", pack(write.out))
        self._create(job, f"{folder}/{layout.RETURN}", write.result)
        if write.endtime:
            with contextlib.suppress(IsADirectoryError):  # That minion returned before the option was set.
                write_atomically(f"{job.folder}/{layout.ENDTIME}", write.endtime.encode(), mode=_FILE_MODE)
        return True

    def _mend_return(self, folder: str, write: ReturnWrite) -> bool:
        missing = layout.read_result(folder) is None
        if missing:
            os.chmod(folder, _FOLDER_MODE)
        if write.out and (missing or layout.read_packed(f"{folder}/{layout.OUT}") is None):
            write_atomically(f"{folder}/{layout.OUT}", pack(write.out), mode=_FILE_MODE)
        if missing:
            write_atomically(f"{folder}/{layout.RETURN}", write.result, mode=_FILE_MODE)
        return missing

    def _create(self, job: _OpenJob, path: str, content: bytes) -> None:
        """In a folder that was just made. Nobody rewrites these files in place, so equal ones can be one file."""
        is_short = len(content) <= _MAX_SHARED_BYTES
        if is_short and content in job.shared:
            try:
                os.link(job.shared[content], path)
            except OSError:  # Too many links, or a file system without them.
                del job.shared[content]
            else:
                return
        descriptor = os.open(path + "~", os.O_WRONLY | os.O_CREAT | os.O_EXCL, _FILE_MODE)
        try:
            if self._umask_interferes:
                os.fchmod(descriptor, _FILE_MODE)
            write_all(descriptor, content)
        except OSError:
            os.unlink(path + "~")
            raise
        finally:
            os.close(descriptor)
        os.rename(path + "~", path)
        if is_short and len(job.shared) < _MAX_SHARED_FILES:
            job.shared[content] = path

    def _open_job(self, write: ReturnWrite) -> _OpenJob:
        self._add_job(JobWrite(write.jid, write.load, [write.minion], replace=False))
        folder = self._layout.folder(write.jid)
        if len(self._open) >= _MAX_OPEN_JOBS:
            del self._open[next(iter(self._open))]
        job = self._open[write.jid] = _OpenJob(folder, self._now(), os.path.isfile(f"{folder}/{layout.NOCACHE}"))
        return job

    def _claim(self, jid: str) -> str:
        """Both masters expire a job by the age of its `jid` file."""
        folder = self._layout.folder(jid)
        make_folder(Path(folder), _FOLDER_MODE)
        marker = f"{folder}/{layout.JID}"
        if layout.read_bytes(marker) != jid.encode():
            write_atomically(marker, jid.encode(), mode=_FILE_MODE)
        os.utime(marker, (self._now(), self._now()))
        return folder

    def _mark_syndic(self, syndic: str) -> None:
        """Tells `salt` not to expect a return from the syndic itself."""
        marker = f"{self._syndics_folder}/{syndic}"
        if not os.path.exists(marker):
            make_folder(self._syndics_folder, _FOLDER_MODE)
            write_atomically(marker, layout.SYNDIC_RECORD, mode=_FILE_MODE)


def _add_minions(path: str, minions: Sequence[str]) -> None:
    write_atomically(path, pack(sorted({*layout.read_minions(path), *minions})), mode=_FILE_MODE)
