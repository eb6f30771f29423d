import shutil
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tmaster.storage.record.sqlite import SqliteRecord

from ..support import scratch_folder
from .contracts.record import RecordContract


class SqliteTests(RecordContract, SynchronousTestCase):
    def make_database(self):
        folder = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, folder)
        return SqliteRecord(folder)
