from tmaster.sansio.crypto.rsa import PublicKey
from tmaster.storage.files.master_keys import replace_master_key

from ...cli.support import tmaster
from ...cli.test_with_master import MasterCase


class Host:
    """A minion with the functions and the files of a stock one."""

    def __init__(self, master, id, **setup):
        self.minion = minion = master.enrol(id)
        self.files = {}
        setup = {"pki_dir": "/pki", "conf_file": "/etc/minion", "finger": "", "hash_type": "sha256"} | setup
        minion.functions |= {
            "slsutil.renderer": lambda **_: {"verifies": True, "has_others": False} | setup,
            "file.write": lambda path, args: self.files.update({path: args[0] + "\n"}),
            "file.read": lambda path: self.files[path],
            "file.move": self.move,
            "pillar.ls": lambda: minion.refresh_pillar().addCallback(list),
        }

    def move(self, src, dst):
        self.minion._session.master_key = PublicKey.from_pem(self.files.pop(src).encode())


class RekeyTests(MasterCase):
    def setUp(self):
        super().setUp()
        self.command("key", "delete", "web", "-y")
        self.hosts = {id: Host(self.master, id) for id in "ab"}
        self.process = self.master.service.config.process
        self.old = self.stored_key()
        self.command("rekey", "begin")

    def stored_key(self):
        (key,) = {PublicKey.from_pem(file.read_bytes()) for file in self.process.pki_dir.glob("*.pub")}
        return key

    def rekey(self, *words):
        return tmaster("-c", str(self.folder), "rekey", *words)

    def assert_all_are_served(self):
        jid = self.master.publish(list(self.hosts), "pillar.ls", tgt_type="list")
        self.master.advance(12)
        self.assertEqual(self.master.returns(jid), {id: [] for id in self.hosts})
        for host in self.hosts.values():
            self.assertEqual([job["jid"] for job in host.minion.jobs].count(jid), 1)

    def test_both_keys_are_served_until_the_end_and_across_a_restart(self):
        self.assertRegex(self.command("rekey", "move", "a"), "new key, 1 minion: a\nTrust the old, 1 minion: b")
        self.assert_all_are_served()
        self.master.restart()
        self.assert_all_are_served()
        self.assertIn("would be shut out, such as b", self.rekey("finish").err)
        self.command("rekey", "move")
        self.command("rekey", "finish")
        self.assertNotEqual(self.stored_key(), self.old)
        self.assert_all_are_served()
        self.master.restart()
        self.assert_all_are_served()
        self.assertEqual({host.minion.master_key for host in self.hosts.values()}, {self.stored_key()})

    def test_it_is_abandoned_only_when_all_are_back(self):
        self.command("rekey", "move")
        working = self.hosts["b"].minion.functions.pop("file.write")
        status, out, _ = self.rekey("abandon")
        self.assertEqual((status, "since file.write failed" in out), (1, True))
        self.assert_all_are_served()
        self.hosts["b"].minion.functions["file.write"] = working
        self.command("rekey", "abandon")
        self.assertEqual({host.minion.master_key for host in self.hosts.values()}, {self.old})
        self.assertFalse((self.process.pki_dir / ".tmaster-rekey").exists())
        self.assert_all_are_served()

    def test_those_that_a_move_would_harm_are_left_and_served(self):
        self.hosts |= {
            "pinned": Host(self.master, "pinned", finger="aa"),
            "two": Host(self.master, "two", has_others=True),
        }
        self.hosts["odd"] = Host(self.master, "odd", pki_dir=7)
        self.hosts["b"].minion.functions["file.read"] = lambda path: "half"
        self.master.wait(self.master.enrol("away").close())
        status, out, _ = self.rekey("move")
        for line in ("--restart: pinned", "one key: two", "no sense: odd", "was sent: b", "is away: away"):
            self.assertIn(line, out)
        self.assertEqual(status, 1)
        self.assert_all_are_served()

    def test_a_pin_that_cannot_be_written_keeps_the_old_key(self):
        self.hosts["pinned"] = pinned = Host(self.master, "pinned", finger="aa")
        pinned.minion.functions |= {
            "file.find": lambda **_: ["/etc/minion"],
            "file.replace": lambda **_: True,
            "file.access": lambda **_: False,
        }
        self.assertIn("cannot write the file", self.rekey("move", "pinned", "--restart", "true").out)
        self.assertEqual(pinned.minion.master_key, self.old)

    def test_a_minion_that_is_moved_by_hand_gets_jobs_with_the_new_signature(self):
        minion = self.hosts["a"].minion
        minion._session.master_key = PublicKey.from_pem((self.process.pki_dir / ".tmaster-rekey/next.pub").read_bytes())
        self.master.wait(minion.sign_in())
        self.assertEqual(self.master.parts.keys.succession.need_new_signature(None), {"a"})

    def test_a_crash_while_it_finishes(self):
        self.command("rekey", "move")
        self.master.stop()
        replace_master_key(self.process, self.process.pki_dir / ".tmaster-rekey/next.pem")
        self.master.start()
        self.assertIn("No rekey is under way", self.rekey().err)
        self.assert_all_are_served()
