import hashlib
import os
import resource
import shutil
import signal
import stat
from pathlib import Path

from twisted.trial.unittest import TestCase

from tmaster.errors import StorageError
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.storage.files.jobs import FileJobStore

from ..support import scratch_folder
from .contracts.jobs import JobStoreContract, job_write, return_write


class FileJobStoreTests(JobStoreContract, TestCase):
    def setUp(self):
        self.cachedir = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, self.cachedir)
        self.addCleanup(os.umask, os.umask(0o077))
        self.journal = self.cachedir / "tmaster/journal"
        super().setUp()

    def make_store(self, now):
        return FileJobStore(self.cachedir, self.cachedir / "tmaster", "sha256", now)

    def folder(self, jid):
        digest = hashlib.sha256(jid.encode()).hexdigest()
        return self.cachedir / "jobs" / digest[:2] / digest[2:]

    def crash(self):
        """Starts again from the journal as it is now."""
        segments = {path: path.read_bytes() for path in self.journal.iterdir()}
        self.store.close()
        for path, content in segments.items():
            path.touch(0o600)
            path.write_bytes(content)
        self.store = self.open_store()

    def test_layout_and_modes_are_salts_under_any_umask(self):
        for umask in (0o077, 0):
            os.umask(umask)
            self.crash()
            jid = str(umask)
            self.store.write([job_write(jid), return_write(jid, "web", out="txt", syndic="relay")])
            folder = self.folder(jid)
            modes = {str(path.relative_to(folder)): stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}
            files = ["jid", ".load.p", ".minions.p", "web/return.p", "web/out.p"]
            self.assertEqual(modes, {"web": 0o755, **dict.fromkeys(files, 0o644)})
            self.assertEqual((folder / "jid").read_text(), jid)
            self.assertEqual(unpack((folder / "web/return.p").read_bytes()), {"retcode": 0, "return": True})
            self.assertEqual({stat.S_IMODE(path.stat().st_mode) for path in self.journal.iterdir()}, {0o600})
        self.assertEqual(os.listdir(self.cachedir / "syndics"), ["relay"])

    def test_power_cut_loses_nothing_acknowledged(self):
        minions = ["emptied", "zeroed", "torn", "gone", "whole"]
        self.store.write([job_write("1", minions), *(return_write("1", id, id, out="txt") for id in minions)])
        self.store.write([return_write("1", "gone", "a repeat"), return_write("2", "web")])
        before = self.store.job("1"), self.store.returns("1"), self.store.returns("2")
        folder = self.folder("1")
        for name in ("emptied/return.p", "emptied/out.p", ".load.p", ".minions.p", "jid"):
            (folder / name).write_bytes(b"")
        (folder / "zeroed/return.p").write_bytes(bytes(20))
        os.truncate(folder / "torn/return.p", 12)
        shutil.rmtree(folder / "gone")
        shutil.rmtree(self.folder("2"))
        self.crash()
        self.assertEqual((self.store.job("1"), self.store.returns("1"), self.store.returns("2")), before)
        self.assertEqual((folder / "jid").read_text(), "1")

    def test_journal_torn_at_any_byte_gives_the_batches_before_the_tear(self):
        self.store.write([return_write("1", "first")])
        (segment,) = self.journal.iterdir()
        first_end = segment.stat().st_size
        self.store.write([return_write("1", "second")])
        whole = segment.read_bytes()
        for size in range(len(whole)):
            for filling in (b"", bytes(len(whole) - size))[: 1 + (size % 16 == 0)]:
                shutil.rmtree(self.cachedir / "jobs")
                segment.write_bytes(whole[:size] + filling)
                self.assertEqual(list(self.open_store().returns("1")), ["first"] if size >= first_end else [])

    def test_checkpoint_empties_the_journal(self):
        self.store.write([job_write("1")])
        self.store.checkpoint()
        self.assertEqual(os.listdir(self.journal), [])
        self.store.write([job_write("2")])
        self.assertEqual(len(os.listdir(self.journal)), 1)

    def test_newer_journal_is_refused(self):
        (self.journal / "7").write_bytes(b"tmaster journal 2\n")
        self.assertIn("newer", str(self.assertRaises(StorageError, self.open_store)))

    def test_full_disk_acknowledges_nothing_and_heals(self):
        self.store.write([return_write("1", "before")])
        self.addCleanup(signal.signal, signal.SIGXFSZ, signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            for _ in range(3):
                self.assertRaises(StorageError, self.store.write, [return_write("1", "during", "x" * 2000)])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assertEqual(len(os.listdir(self.journal)), 1)
        self.assertEqual(self.store.write([return_write("1", "during", "again")]), [True])
        shutil.rmtree(self.folder("1"))
        self.crash()
        self.assertEqual(list(self.store.returns("1")), ["before", "during"])

    def test_what_cannot_be_recovered_yet_stays_in_the_journal(self):
        self.store.write([return_write("1", "web")])
        shard = self.folder("1").parent
        shutil.rmtree(shard)
        shard.touch()
        self.crash()
        for _ in range(2):
            self.assertRaises(StorageError, self.store.checkpoint)
        self.assertEqual(len(os.listdir(self.journal)), 1)
        shard.unlink()
        self.store.checkpoint()
        self.assertEqual(list(self.store.returns("1")), ["web"])

    def test_one_bad_folder_fails_only_its_own_write(self):
        self.folder("1").parent.touch()
        bad, good = self.store.write([return_write("1", "web"), return_write("2", "web")])
        self.assertIsInstance(bad, StorageError)
        self.assertIs(good, True)

    def test_return_that_a_crash_cut_short_is_taken_again(self):
        self.store.write([job_write("1")])
        (self.folder("1") / "web").mkdir()
        self.assertEqual(self.store.write([return_write("1", "web")]), [True])
        self.assertEqual(list(self.store.returns("1")), ["web"])

    def test_equal_returns_outlast_the_removal_of_the_first(self):
        self.store.write([return_write("1", "a"), return_write("1", "b")])
        shutil.rmtree(self.folder("1") / "a")
        self.store.write([return_write("1", "c")])
        self.assertEqual(self.store.returns("1"), {id: {"retcode": 0, "return": True} for id in "bc"})

    def test_minion_named_like_a_file_of_the_layout_harms_nobody(self):
        self.store.write([return_write("1", id) for id in ("nocache", "jid", "endtime")])
        self.crash()
        self.store.write([return_write("1", "web", endtime="then")])
        self.assertEqual(list(self.store.returns("1")), ["endtime", "jid", "nocache", "web"])
        visible = {path.parent.name for path in self.folder("1").glob("[!.]*/return.p")}
        self.assertEqual((visible, (self.folder("1") / "jid").read_text()), ({"endtime", "web"}, "1"))

    def test_sees_what_salt_run_adds_and_removes(self):
        self.assertEqual(self.jids(), [])
        self.folder("5").mkdir(parents=True)
        (self.folder("5") / "jid").write_text("5")
        self.assertEqual(self.jids(), [])
        (self.folder("5") / ".load.p").write_bytes(pack({"jid": "5", "fun": "runner.test.arg"}))
        self.assertEqual(self.jids(functions=["runner.*"]), ["5"])
        shutil.rmtree(self.folder("5").parent)
        self.assertEqual(self.jids(), [])

    def test_damaged_files_and_fifos_are_passed_over(self):
        """CVE-2025-22242."""
        self.store.write([job_write("1"), job_write("2"), return_write("2", "web"), return_write("2", "db", 1)])
        (self.folder("1") / ".load.p").write_bytes(b"\xc1")
        (self.folder("2") / "web/return.p").unlink()
        os.mkfifo(self.folder("2") / "web/return.p")
        (self.cachedir / "jobs/zz").touch()
        self.assertEqual((self.jids(), list(self.store.returns("2"))), (["2"], ["db"]))
        self.assertEqual(self.store.expire(self.now + 1, 10), 2)
