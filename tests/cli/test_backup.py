import io
import json
import stat
import tarfile

from tmaster.testing import MemoryMaster

from ..client.scripted import folder_for
from ..support import accepted, held
from .support import tmaster
from .test_with_master import MasterCase


class BackupTests(MasterCase):
    def setUp(self):
        super().setUp()
        self.jid = self.master.publish("web", "test.echo", "kept")
        self.master.wait(self.master.enrol("away").close())
        self.waiting = self.master.publish("away", "test.ping", metadata={"hold": 600})
        self.master.advance(3)
        self.archive = folder_for(self) / "backup.tar.gz"
        self.command("backup", str(self.archive))
        self.elsewhere = folder_for(self)
        self.other = MemoryMaster(self.elsewhere)
        (self.elsewhere / "master").write_text(json.dumps(self.other.config))

    def restore(self, *flags):
        return tmaster("-c", str(self.elsewhere), "restore", str(self.archive), *flags)

    def started(self):
        self.addCleanup(self.other.close)
        return self.other.start()

    def assert_refused(self, words):
        before = sorted(self.elsewhere.rglob("*"))
        status, _, err = self.restore()
        self.assertEqual((status, words in err, sorted(self.elsewhere.rglob("*"))), (1, True, before), err)

    def test_another_master_carries_on(self):
        self.assertEqual(stat.S_IMODE(self.archive.stat().st_mode), 0o600)
        self.assertIn("Held jobs and open runs were left out", self.restore().err)
        other = self.started()
        self.assertEqual((accepted(other), held(other)), (["away", "web"], {}))
        self.assertEqual(other.wait(other.service.runner("jobs.lookup_jid", self.jid)), {"web": "kept"})
        self.assertEqual(other.parts.keys.master_fingerprint(), self.master.parts.keys.master_fingerprint())
        self.assertNotEqual(other.parts.keys.fleet.current.key, self.master.parts.keys.fleet.current.key)
        self.assertIn(self.jid, other.service.config.audit_path.read_text())
        self.assertEqual(stat.S_IMODE(other.service.config.process.state_dir.stat().st_mode), 0o700)

    def test_a_folder_that_the_operator_chose_for_the_audit_log_is_left_alone(self):
        (shared := self.elsewhere / "shared").mkdir()
        config = self.other.config | {"tmaster": {"audit": {"file": str(shared / "audit.jsonl")}}}
        (self.elsewhere / "master").write_text(json.dumps(config))
        self.assertEqual((self.restore().status, list(shared.iterdir())), (0, []))
        self.assertEqual(len(list(self.elsewhere.rglob("audit-restored-*/audit.jsonl"))), 1)

    def test_an_open_batch_is_not_resumed(self):
        (self.master.service.config.process.cachedir / "batch_active.p").write_bytes(b"\x90")
        self.archive.unlink()
        self.command("backup", str(self.archive))
        self.assertEqual((self.restore().status, list(self.elsewhere.rglob("batch_active.p"))), (0, []))

    def test_held_jobs_on_request(self):
        self.assertEqual(self.restore("--resume").status, 0)
        self.assertEqual(held(self.started()), {self.waiting: ["away"]})

    def test_damage_anywhere_is_refused(self):
        whole = self.archive.read_bytes()
        for place in (0, 40, len(whole) // 2, len(whole) - 6):
            for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]):
                self.archive.write_bytes(damaged)
                self.assert_refused("is damaged")
                self.assertEqual(tmaster("backup", "--verify", str(self.archive)).status, 1)

    def test_a_name_that_leaves_its_folder_is_refused(self):
        for name, kind in (("cache/../x", tarfile.REGTYPE), ("/x", tarfile.REGTYPE), ("pki/x", tarfile.SYMTYPE)):
            with tarfile.open(self.archive, "w:gz") as tar:
                entry = tarfile.TarInfo(name)
                entry.type = kind
                tar.addfile(entry, io.BytesIO())
            self.assert_refused("has no place in it")

    def test_nothing_is_replaced(self):
        self.assertIn("exists already", tmaster("-c", str(self.folder), "backup", str(self.archive)).err)
        self.started().stop()
        self.assert_refused("is in use")
