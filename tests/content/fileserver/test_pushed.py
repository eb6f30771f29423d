"""`cp.push`, and `minionfs` which serves what was pushed."""

import os
import shutil

from tmaster.content.fileserver.quota import REMEASURE_SECONDS
from tmaster.errors import AuthorizationError, BadMessage, LimitExceeded, StorageError

from .site import SiteTestCase, write


class PushTestCase(SiteTestCase):
    def push(self, path, data=b"data", loc=0, **load):
        return self.ask("_file_recv", **{"path": path, "data": data, "loc": loc, "size": loc + len(data), **load})


class UploadTests(PushTestCase):
    def test_chunks_and_a_repeated_chunk(self):
        self.start(file_recv=True)
        self.addCleanup(os.umask, os.umask(0))
        for data, loc in ((b"an older, longer file", 0), (b"\xff1", 0), (b"23", 2), (b"23", 2), (b"4", 4)):
            self.assertTrue(self.push(["var", "log", "x"], data, loc))
        stored = self.dir / "cache/minions/web1/files/var/log/x"
        self.assertEqual(stored.read_bytes(), b"\xff1234")
        self.assertEqual([path.stat().st_mode & 0o777 for path in (stored, stored.parent)], [0o600, 0o700])

    def test_off_by_default(self):
        """CVE-2024-38824."""
        self.start()
        self.assertRaises(AuthorizationError, self.push, ["x"])
        self.assertFalse((self.dir / "cache/minions").exists())

    def test_refusals_write_nothing(self):
        """CVE-2024-38824."""
        self.start(file_recv=True, file_recv_max_size=1)
        for path in (["..", "x"], ["a/../../x"], ["/tmp", "x"], [], [""], ["a\0"], "x", [["x"]], ["a"] * 101):
            self.assertRaises(BadMessage, self.push, path)
        self.assertRaises(BadMessage, self.push, ["x"], loc=-1)
        self.assertRaises(LimitExceeded, self.push, ["x"], size=2**20 + 1)
        self.assertRaises(LimitExceeded, self.push, ["x"], loc=2**20 - 1, size=1)
        self.assertFalse((self.dir / "cache/minions").exists())

    def test_each_minion_has_a_quota(self):
        self.start(file_recv=True, tmaster={"limits": {"pushed_bytes": 100_000}})
        self.push(["a"], bytes(60_000))
        self.assertIn("pushed_bytes", str(self.assertRaises(LimitExceeded, self.push, ["b"], bytes(60_000))))
        self.assertRaises(LimitExceeded, self.push, ["a"], bytes(60_000), 60_000)
        self.assertRaises(LimitExceeded, self.push, ["deep"] * 20, b"")
        self.assertEqual(os.listdir(self.dir / "cache/minions/web1/files"), ["a"])
        self.assertTrue(self.push(["a"], bytes(70_000)))
        self.assertTrue(self.push(["b"], bytes(60_000), minion="web2"))
        (self.dir / "cache/minions/web1/files/a").unlink()
        self.clock.advance(REMEASURE_SECONDS)
        self.assertTrue(self.push(["b"], bytes(60_000)))

    def test_gap_is_refused(self):
        self.start(file_recv=True)
        self.push(["x"])
        self.assertRaises(BadMessage, self.push, ["x"], loc=5)

    def test_links_are_not_written_through(self):
        """CVE-2023-34049."""
        write(self.dir, {"outside/marker": "untouched", "cache/minions/web1/files/kept": ""})
        (self.dir / "cache/minions/web1/files/folder").symlink_to(self.dir / "outside")
        (self.dir / "cache/minions/web1/files/file").symlink_to(self.dir / "outside/marker")
        self.start(file_recv=True)
        self.assertRaises(StorageError, self.push, ["folder", "marker"])
        self.assertRaises(StorageError, self.push, ["file"], loc=1)
        self.push(["file"])
        self.assertEqual((self.dir / "outside/marker").read_text(), "untouched")


class MinionFsTests(PushTestCase):
    def start(self, **options):
        super().start(**{"file_recv": True, "fileserver_backend": ["minion"], **options})

    def test_pushed_files_come_and_go(self):
        (self.dir / "cache/minions/db1").mkdir(parents=True)
        self.settle()
        self.start(minionfs_mountpoint="salt://pushed/", minionfs_env="uploads")
        self.assertEqual((self.ask("_file_envs"), self.ask("_file_list", saltenv="uploads")), (["uploads"], []))
        self.push(["etc", "key"], minion="db1")
        self.assertEqual(self.ask("_file_list", saltenv="uploads"), ["pushed/db1/etc/key"])
        self.assertEqual(self.ask("_dir_list", saltenv="uploads"), ["pushed/db1/etc"])
        self.assertEqual(self.get("pushed/db1/etc/key", saltenv="uploads"), b"data")
        self.assertHidden("pushed/db1/etc/key")
        self.assertHidden("others/db1/etc/key", saltenv="uploads")
        shutil.rmtree(self.dir / "cache/minions/db1")
        self.assertHidden("pushed/db1/etc/key", saltenv="uploads")

    def test_allow_and_deny_lists(self):
        self.start(minionfs_whitelist=["web*", r"db\d"], minionfs_blacklist=["web2"])
        for minion in ("web1", "web2", "db1", "mail"):
            self.push(["x"], minion=minion)
        self.assertEqual(self.ask("_file_list"), ["db1/x", "web1/x"])
        self.assertHidden("web2/x")
        self.assertHidden("mail/x")

    def test_no_top_file_and_no_way_to_the_minions_data(self):
        self.start()
        self.push(["top.sls"])
        write(self.dir, {"cache/minions/web1/data.p": "pillar"})
        (self.dir / "cache/minions/web1/files/link").symlink_to("../data.p")
        self.assertIsNone(self.get("web1/top.sls"))
        self.assertHidden("web1/link")
        self.assertHidden("web1/../data.p")

    def test_minion_named_like_a_folder_of_code_cannot_plant_modules(self):
        self.start()
        self.push(["planted.py"], minion="_modules")
        self.assertHidden("_modules/planted.py")
