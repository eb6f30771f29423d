"""The files through which `salt` hands a batch to the master, and from which `salt-run batch.*` reports."""

import threading
from pathlib import Path

from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.jobs import names_in

from .disk import make_folder, write_atomically
from .jobs_layout import JobLayout, read_packed


class BatchFiles:
    """Every method blocks, and raises OSError."""

    def __init__(self, cachedir: Path, hash_type: str) -> None:
        self._layout = JobLayout(cachedir / "jobs", hash_type)
        self._index = cachedir / "batch_active.p"
        self._index_lock = threading.Lock()

    def active(self) -> set[str]:
        return set(filter(is_jid, names_in(read_packed(str(self._index)))))

    def read(self, jid: str) -> Load | None:
        state = read_packed(f"{self._layout.folder(jid)}/.batch.p")
        return state if isinstance(state, dict) else None

    def write(self, jid: str, state: Load, *, is_active: bool, sync: bool) -> None:
        folder = Path(self._layout.folder(jid))
        make_folder(folder, 0o755)
        write_atomically(folder / ".batch.p", pack(state), mode=0o644, sync=sync)
        self.mark(jid, is_active=is_active)

    def mark(self, jid: str, *, is_active: bool) -> None:
        with self._index_lock:
            jids = self.active()
            if (jid in jids) != is_active:
                write_atomically(self._index, pack(sorted(jids ^ {jid})), mode=0o644, sync=True)
