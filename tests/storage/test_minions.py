import shutil
import tempfile
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tmaster.storage.files.minions import FileMinionStore

from .contracts.minions import MinionStoreContract


class FileMinionStoreTests(MinionStoreContract, SynchronousTestCase):
    folder = None

    def make_store(self):
        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp())
            self.addCleanup(shutil.rmtree, self.folder)
        return FileMinionStore(self.folder, self.folder / "tmaster")
