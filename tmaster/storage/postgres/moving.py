"""`tmaster store import` and `export`."""

import contextlib

from tmaster.config.model import Config
from tmaster.errors import StorageError
from tmaster.storage.record.copying import copy_record
from tmaster.storage.record.sqlite import SqliteRecord

from .feed import ChangeFeed
from .record import SharedRecord
from .records import RecordKind
from .store import SharedStore
from .transfer import Progress, download_held, download_jobs, upload_jobs, upload_state


def fetch_first_copy(config: Config) -> None:
    """Afterwards the key pair is in `pki_dir`, and a key that is put there counts and is not set aside."""
    store = SharedStore(config)
    with contextlib.closing(store.database):
        if not (feed := ChangeFeed(store)).has_joined_before():
            feed.join()


def import_store(config: Config) -> Progress:
    """It only reads the files, so a master may be running on them, and others on the database."""
    store = SharedStore(config)
    if not config.process.pki_dir.is_dir():
        raise StorageError(f"there is nothing to import: {config.process.pki_dir} does not exist")
    with contextlib.closing(store.database):
        with store.database.starting():
            store.records.open()
            store.master_keys.download()
            yield from upload_state(store)
            store.master_keys.upload()
        yield from upload_jobs(store)
        if (config.process.state_dir / "record.sqlite").exists():
            with contextlib.closing(SqliteRecord(config.process.state_dir)) as record:
                yield "job summaries", copy_record(record, SharedRecord(store.database))


def require_unused(config: Config) -> None:
    store = SharedStore(config)
    with contextlib.closing(store.database), store.database.starting():
        store.records.open()
        if store.master_keys.is_stored():
            raise StorageError("the database is in use: it has a master's key. Restore into a new one")


def export_fleet(config: Config) -> None:
    """Only the keys, the tokens and the minions' data."""
    store = SharedStore(config)
    with contextlib.closing(store.database):
        _join_used(store)


def export_store(config: Config) -> Progress:
    store = SharedStore(config)
    with contextlib.closing(store.database):
        yield "keys", 0
        _join_used(store)
        yield "keys", len(store.key_replica.known)
        yield "tokens", len(store.token_replica.known)
        yield "minion data", store.records.count(RecordKind.MINION)
        yield from download_held(store)
        store.job_files.open()
        with contextlib.closing(store.job_files):
            yield from download_jobs(store)
        with contextlib.closing(SqliteRecord(config.process.state_dir)) as record:
            yield "job summaries", copy_record(SharedRecord(store.database), record)


def _join_used(store: SharedStore) -> None:
    with store.database.starting():
        store.records.open()
        if not store.master_keys.is_stored():
            raise StorageError("there is nothing to export: no master has used this database")
    ChangeFeed(store).join()
