"""Tokens and peer records in Salt's folders."""

import os
import stat

from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.wire.codec import pack, unpack
from tmaster.storage.files.peers import FilePeerStore
from tmaster.storage.files.tokens import FileTokenStore

from ..config.support import folder_with
from ..storage.contracts.tokens import FIRST, SECOND, PeerStoreContract, TokenStoreContract


class FilePeerStoreTests(PeerStoreContract, SynchronousTestCase):
    def setUp(self):
        self.store = FilePeerStore(folder_with(self, {}))


class FileTokenStoreTests(TokenStoreContract, SynchronousTestCase):
    def setUp(self):
        self.folder = folder_with(self, {}) / "tokens"
        self.store = FileTokenStore(self.folder.parent)

    def test_both_layouts_for_the_owner_alone(self):
        self.addCleanup(os.umask, os.umask(0))
        self.store.put(SECOND)
        for name in (SECOND.token, f"{SECOND.token}.p"):
            self.assertLessEqual(SECOND.to_wire().items(), unpack((self.folder / name).read_bytes()).items())
            self.assertEqual(stat.S_IMODE((self.folder / name).stat().st_mode), 0o600)

    def test_a_stock_logout_of_either_line_revokes(self):
        for suffix in ("", ".p"):
            self.store.put(SECOND)
            (self.folder / f"{SECOND.token}{suffix}").unlink()
            self.assertIsNone(self.store.get(SECOND.token))
            self.store.expire(100)
            self.assertEqual(os.listdir(self.folder), [])

    def test_tokens_of_salt_master_are_inherited(self):
        self.folder.mkdir()
        (self.folder / FIRST.token).write_bytes(pack(FIRST.to_wire()))
        (self.folder / f"{SECOND.token}.p").write_bytes(pack({"data": SECOND.to_wire(), "_expires": 200}))
        self.assertEqual(self.store.expire(99), 0)
        self.assertEqual([self.store.get(token.token) for token in (FIRST, SECOND)], [FIRST, SECOND])

    def test_damaged_files_are_no_tokens_and_are_swept(self):
        self.folder.mkdir()
        for letter, content in zip("abc", (b"", b"\xc1", pack({"name": "ada"})), strict=True):
            (self.folder / (letter * 64)).write_bytes(content)
            self.assertIsNone(self.store.get(letter * 64))
        (self.folder / ("d" * 64)).mkdir()
        self.assertEqual(self.store.expire(0), 3)
