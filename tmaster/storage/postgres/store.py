"""Every shared store of one master."""

import time
from collections.abc import Callable

from tmaster.config.model import Config
from tmaster.storage.files.jobs import FileJobStore
from tmaster.storage.files.key_files import FileKeyStore
from tmaster.storage.files.minions import FileMinionStore
from tmaster.storage.key_store import KeyState

from .batches import SharedBatchFiles
from .database import Database
from .held import SharedHeldStore
from .job_copies import SharedJobStore
from .jobs import PostgresJobStore
from .key_tables import KeyReplica, SharedKeyStore, key_name
from .log import Log
from .minions import SharedMinionStore
from .records import RecordKind, Records
from .runs import SharedRunStore
from .secrets import MasterKeyFiles, SharedSecretStore
from .tokens import SharedPeerStore, SharedTokenStore, TokenReplica


class SharedStore:
    def __init__(
        self, config: Config, now: Callable[[], float] = time.time, is_leader: Callable[[], bool] = lambda: False
    ) -> None:
        process = self.process = config.process
        self._preserves_minion_data = config.minions.preserve_minion_cache
        self.database = Database(config.cluster.database or "")
        self.records = Records(self.database, config.cluster.database_passphrase)
        self.log = Log(self.database)
        self.master_keys = MasterKeyFiles(self.records, process, config.keys)
        self.secrets = SharedSecretStore(self.records)

        self.key_files = FileKeyStore(process.pki_dir, process.state_dir)
        self.key_replica = KeyReplica(self.records, self.key_files, preserves_minion_data=self._preserves_minion_data)
        self.keys = SharedKeyStore(process.pki_dir, process.state_dir, self.key_replica)
        self.minion_files = FileMinionStore(process.cachedir, process.state_dir)
        self.minions = SharedMinionStore(self.records, self.minion_files, self._was_erased)
        self.job_files = FileJobStore(process.cachedir, process.state_dir, process.hash_type, now)
        self.job_rows = PostgresJobStore(self.database, now)
        self.jobs = SharedJobStore(self.job_rows, self.job_files)
        self.token_replica = TokenReplica(self.records, process.cachedir)
        self.tokens = SharedTokenStore(self.token_replica)
        self.peers = SharedPeerStore(self.records)
        self.held = SharedHeldStore(self.records)
        self.runs = SharedRunStore(self.records)
        self.batches = SharedBatchFiles(self.records, process.cachedir, process.hash_type, is_leader)

    def prune_records(self, jobs_before: float) -> None:
        self.records.forget_deletions()
        self.records.forget(RecordKind.BATCH, jobs_before)

    def _was_erased(self, minion: str) -> bool:
        """Whether the id has a new key. The old one's data then went in the same transaction as the old key."""
        self.key_replica.push([key_name(KeyState.ACCEPTED, minion)])
        return not self._preserves_minion_data and self.key_replica.accepted_at(minion) > 0
