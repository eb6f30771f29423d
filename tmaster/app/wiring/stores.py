"""Where the master keeps its state. A single master's stores are files; `cluster.py` makes those in PostgreSQL."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tmaster.fleet.retention import OBSERVE_SECONDS, SAVE_SECONDS, Retention
from tmaster.runtime.clock import wall_time
from tmaster.runtime.damage import DamageLog
from tmaster.runtime.tasks import Chore
from tmaster.storage.files.disk import changed_at
from tmaster.storage.files.held import FileHeldStore
from tmaster.storage.files.jobs import FileJobStore
from tmaster.storage.files.jobs_batches import BatchFiles
from tmaster.storage.files.key_files import FileKeyStore
from tmaster.storage.files.minions import FileMinionStore
from tmaster.storage.files.peers import FilePeerStore
from tmaster.storage.files.runs import FileRunStore
from tmaster.storage.files.tokens import FileTokenStore
from tmaster.storage.held import HeldStore
from tmaster.storage.jobs import JobStore
from tmaster.storage.key_store import KeyStore
from tmaster.storage.minions import MinionStore
from tmaster.storage.peers import PeerStore
from tmaster.storage.record.sql import RecordDatabase
from tmaster.storage.record.sqlite import SqliteRecord
from tmaster.storage.runs import RunStore
from tmaster.storage.tokens import TokenStore

from .base import Area, Base


@dataclass(frozen=True, kw_only=True)
class Stores:
    keys: KeyStore
    minions: MinionStore
    jobs: JobStore
    batches: BatchFiles
    runs: RunStore
    record: RecordDatabase
    held: HeldStore
    tokens: TokenStore
    peers: PeerStore
    retention: Retention
    job_damage: DamageLog
    # Only a database has these.
    accepted_at: Callable[[str], int] | None = None  # See FleetKeys.
    jid_slot: Callable[[], int] | None = None  # See JobCache.


def file_stores(base: Base) -> Stores:
    process, damage = base.config.process, job_damage(base)
    cachedir, state_dir = process.cachedir, process.state_dir
    return Stores(
        keys=FileKeyStore(process.pki_dir, state_dir),
        minions=FileMinionStore(cachedir, state_dir),
        jobs=FileJobStore(cachedir, state_dir, process.hash_type, partial(wall_time, base.reactor), damage.note),
        batches=BatchFiles(cachedir, process.hash_type),
        runs=FileRunStore(state_dir),
        record=SqliteRecord(state_dir),
        held=FileHeldStore(state_dir),
        tokens=FileTokenStore(cachedir),
        peers=FilePeerStore(cachedir),
        retention=retention(base, partial(changed_at, cachedir / "jobs")),
        job_damage=damage,
    )


def job_damage(base: Base) -> DamageLog:
    return DamageLog(base.reactor, base.metrics.counter("job_cache_damaged_total", "Reads that met a damaged file."))


def retention(base: Base, last_written: Callable[[], float | None]) -> Retention:
    return Retention(base.reactor, base.config.process.state_dir / "uptime", last_written, base.disk)


def build_retention(stores: Stores) -> Area:
    return Area(
        services=[stores.retention],
        chores=[
            Chore("count-uptime", OBSERVE_SECONDS, stores.retention.observe),
            Chore("save-uptime", SAVE_SECONDS, stores.retention.save),
        ],
    )
