import shutil
from functools import cached_property
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tmaster.storage.files.held import FileHeldStore
from tmaster.storage.files.key_files import FileKeyStore
from tmaster.storage.files.secrets import FileSecretStore

from ..support import scratch_folder
from .contracts.held import HeldStoreContract
from .contracts.keys import KeyStoreContract, SecretStoreContract


class FolderCase(SynchronousTestCase):
    @cached_property
    def folder(self):
        folder = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, folder)
        return folder


class FileKeyStoreTests(KeyStoreContract, FolderCase):
    def make_store(self):
        return FileKeyStore(self.folder / "pki", self.folder / "state")


class FileSecretStoreTests(SecretStoreContract, FolderCase):
    def make_store(self):
        return FileSecretStore(self.folder, self.folder / "state")


class FileHeldStoreTests(HeldStoreContract, FolderCase):
    def make_store(self):
        return FileHeldStore(self.folder / "state")
