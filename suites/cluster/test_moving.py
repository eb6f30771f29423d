import io
import json
import os
import shutil

from tests.support import accepted
from tmaster.app import accounts
from tmaster.cli.main import main
from tmaster.cli.terminal import Terminal
from tmaster.testing import MemoryMaster, key_for

from .support import ClusterCase, in_files, server, sql


class MovingTests(ClusterCase):
    def store_command(self, action, master):
        return self.command(master, "store", action)

    def command(self, master, *words):
        file = self.folder / "master"
        file.write_text(json.dumps({"root_dir": str(master.folder), "tmaster": {"database": server().url()}}))
        out = io.StringIO()
        status = main([*words, "-c", str(file)], Terminal(io.StringIO(), out, out))
        return status, out.getvalue().splitlines()

    def test_a_site_moves_in_and_out_again(self):
        sql("DROP SCHEMA IF EXISTS tmaster CASCADE")
        old = MemoryMaster(self.folder / "old").start()
        self.addCleanup(old.close)
        old.enrol("web", grains={"role": "shop"})
        old.enrol("db", key=key_for("any"))
        before = old.publish("*", "test.echo", "before")
        old.advance(1)
        old.close()
        (folder,) = old.service.config.process.cachedir.glob("jobs/*/*/web")
        no_text = shutil.copytree(folder, folder.with_name(os.fsdecode(b"\xff")))
        counts = ["keys: 2", "tokens: 0", "minion data: 4", "held jobs: 0", "runs: 0", "jobs: 1", "job summaries: 1"]
        self.assertEqual(self.store_command("import", old), (0, counts))

        shutil.rmtree(no_text)
        (a,) = self.start(1)
        self.assertEqual(a.runner("jobs.lookup_jid", before), {"db": "before", "web": "before"})
        self.assertEqual(a.wait(a.parts.minions.data.grains("web"))["role"], "shop")
        a.delete_key("db")
        self.enrol(a, "new", key=key_for("successor"))
        self.assertEqual(self.store_command("import", old), (0, counts))
        after = a.publish("new", "test.ping")
        self.advance(1)
        self.assertEqual(a.keys(), ["new", "web"])

        for _ in range(2):
            self.assertEqual(self.store_command("export", old)[0], 0)
        old.start()
        self.assertEqual(accepted(old), ["new", "web"])
        cache = old.service.config.process.cachedir
        self.assertEqual([sorted(in_files(cache, jid)) for jid in (before, after)], [["db", "web"], ["new"]])

    def test_a_site_in_the_middle_of_a_rekey_is_not_imported(self):
        old = MemoryMaster(self.folder / "old").start()
        old.wait(old.service.runner("rekey.begin"))
        old.close()
        status, lines = self.store_command("import", old)
        self.assertEqual((status != 0, "a rekey is under way" in "".join(lines)), (True, True))

    def test_libpq_looks_for_the_password_in_the_home_of_the_master_s_user(self):
        self.patch(os, "environ", dict(os.environ))
        self.patch(accounts, "account_to_become", lambda user: accounts.Account("salt", 1, 1, "/home/salt"))
        self.patch(accounts, "become", lambda account: None)
        self.store_command("import", MemoryMaster(self.folder / "old"))
        self.assertEqual(os.environ["HOME"], "/home/salt")

    def test_an_empty_database_is_not_exported(self):
        status, (line,) = self.store_command("export", MemoryMaster(self.folder / "old"))
        self.assertNotEqual(status, 0)
        self.assertIn("nothing to export", line)

    def test_a_backup_of_a_running_cluster_fills_a_new_database(self):
        (a,) = self.start(1)
        self.enrol(a, "web", grains={"role": "shop"})
        jid, archive = a.publish("web", "test.echo", "kept"), str(self.folder / "backup.tar.gz")
        self.advance(3)
        fingerprint, new = a.parts.keys.master_fingerprint(), self.member("b")
        (a.pki / "salt-ssh.rsa").write_text("a key")
        self.assertEqual(self.command(a, "backup", archive)[0], 0)
        a.close()
        status, (line,) = self.command(new, "restore", archive)
        self.assertEqual((status, "the database is in use" in line, new.pki.exists()), (1, True, False))
        sql("DROP SCHEMA tmaster CASCADE")
        self.assertEqual(self.command(new, "restore", archive)[0], 0)
        self.assertEqual(sql("SELECT jid FROM record_returns"), [(jid,)])
        self.assertEqual((new.pki / "salt-ssh.rsa").read_text(), "a key")
        c = self.member("c").start()
        self.advance(2)
        self.assertEqual((c.keys(), c.parts.keys.master_fingerprint()), (["web"], fingerprint))
        self.assertEqual(c.runner("jobs.lookup_jid", jid), {"web": "kept"})
