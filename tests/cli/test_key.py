import hashlib
import io
import json

from twisted.trial.unittest import SynchronousTestCase

from tmaster.cli.main import main
from tmaster.cli.terminal import Terminal
from tmaster.storage.files.key_files import FileKeyStore
from tmaster.storage.key_store import KeyState

from ..client.scripted import ScriptedMaster, closed_port, folder_for, write_config
from .support import tmaster, unsafe_in


def pem(body):
    return f"-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----"


def fingerprint(body):
    return hashlib.sha256(f"{body}\n".encode()).digest().hex(":")


class StoppedMasterTests(SynchronousTestCase):
    def setUp(self):
        self.folder = folder_for(self)
        self.config = write_config(self.folder, closed_port(self))
        self.store = FileKeyStore(self.folder / "pki", self.folder / "cache/tmaster")
        self.store.prepare()
        self.store.write(KeyState.PENDING, "web1", pem("one"), "192.0.2.1")
        self.store.write(KeyState.PENDING, "web2", pem("two"))
        self.store.write(KeyState.ACCEPTED, "db", pem("db"))
        self.store.write(KeyState.DENIED, "db", pem("other"))
        self.before = self.states()

    def key(self, *words, **options):
        return tmaster("key", "-c", self.config, *words, **options)

    def states(self):
        return sorted((key.minion, key.state.name.lower()) for key in self.store.records())

    def test_the_list_says_where_and_when(self):
        status, out, err = self.key()
        self.assertEqual(status, 0)
        self.assertRegex(out.splitlines()[1], rf"^web1 +pending +192.0.2.1 +\d{{4}}-\S+ \S+ +{fingerprint('one')}$")
        self.assertIn("not running", err)
        listed = json.loads(self.key("list", "d*", "--state", "denied", "--out", "json").out)
        self.assertEqual([(key["id"], key["fingerprint"]) for key in listed], [("db", fingerprint("other"))])

    def test_a_key_saved_on_windows_has_the_same_fingerprint(self):
        (self.folder / "pki/master.pub").write_bytes(
            b"\xef\xbb\xbf" + pem("m").replace("\n", "\r\n").encode() + b"\r\n"
        )
        self.assertIn(fingerprint("m"), self.key("finger", "--master").out)

    def test_nothing_changes_without_a_yes(self):
        self.assertEqual([self.key("accept", "web*", typed=typed).status for typed in ("n\n", "\n", "")], [1, 1, 64])
        self.assertEqual(self.states(), self.before)

    def test_accept_reject_and_delete(self):
        self.assertIn(fingerprint("one"), self.key("accept", "web1", typed="y\n").out)
        self.assertEqual(self.key("reject", "-A", "-y").out, "Rejected web2\n")
        self.assertEqual(self.key("delete", "db", "-y").status, 0)
        self.assertEqual(self.states(), [("web1", "accepted"), ("web2", "rejected")])

    def test_only_the_whole_right_fingerprint_accepts(self):
        for wrong in (fingerprint("two"), fingerprint("one")[:47], "", ":"):
            self.assertNotEqual(self.key("accept", "web1", "--fingerprint", wrong).status, 0)
        self.assertEqual(self.states(), self.before)
        self.assertEqual(self.key("accept", "web*", "--fingerprint", fingerprint("one").upper()).out, "Accepted web1\n")

    def test_a_key_swapped_during_the_question_is_left_alone(self):
        store = self.store

        class SlowOperator(io.StringIO):
            def readline(self):
                store.write(KeyState.PENDING, "web1", pem("swapped"))
                return "y\n"

        status = main(
            ["key", "accept", "web*", "-c", self.config], Terminal(SlowOperator(), io.StringIO(), io.StringIO())
        )
        self.assertEqual((status, self.states()[2:]), (1, [("web1", "pending"), ("web2", "accepted")]))

    def test_other_states_have_to_be_named(self):
        self.assertIn("--state accepted would reject it", self.key("reject", "db", "-y").err)
        self.assertIn("choose one", self.key("reject", "db", "--state=accepted", "--state=denied", "-y").err)
        self.key("accept", "db", "--state", "denied", "-y")
        self.assertEqual(self.store.read(KeyState.ACCEPTED, "db")[0], pem("other").encode())

    def test_a_mistyped_id_stops_the_whole_command(self):
        self.assertEqual((self.key("delete", "web1", "wbe2", "-y").status, self.states()), (1, self.before))
        self.assertEqual(self.key("delete", "-y").status, 64)

    def test_an_id_cannot_reorder_the_screen(self):
        self.store.write(KeyState.PENDING, "a\u202eb", pem("x"))
        self.assertEqual(unsafe_in(self.key().out + self.key("finger").out + self.key("reject", "a*", "-y").out), [])

    def test_the_files_do_not_stand_in_for_a_login_or_a_database(self):
        self.assertEqual(self.key("accept", "-Ay", "-a", "pam", "--username=a", "--password=b").status, 69)
        write_config(self.folder, closed_port(self), tmaster={"database": "postgresql://"})
        self.assertEqual((self.key("accept", "-Ay").status, self.states()), (69, self.before))


class RunningMasterTests(SynchronousTestCase):
    def setUp(self):
        self.master = ScriptedMaster(self)
        self.listed = {"id": "web", "state": "minions_pre", "fingerprint": "aa:bb", "address": None, "first_seen": 0}
        self.master.functions["key.details"] = lambda match: [self.listed]

    def test_the_master_is_told_which_key_was_meant(self):
        calls = []
        self.master.functions["key.accept_dict"] = lambda **call: (
            calls.append(call) or self.listed.update(state="minions")
        )
        self.assertEqual(tmaster("key", "-c", self.master.config, "accept", "w*", "-y").out, "Accepted web\n")
        self.assertEqual(calls, [{"match": {"minions_pre": ["web"]}, "fingerprints": {"web": "aa:bb"}}])

    def test_a_change_that_did_not_happen_is_a_failure(self):
        self.master.functions["key.delete_dict"] = lambda **_: {}
        self.assertEqual(tmaster("key", "-c", self.master.config, "delete", "web", "-y")[:2], (1, ""))

    def test_a_refusal_does_not_lead_to_the_files(self):
        self.master.refusals = {"wheel": "UserAuthenticationError"}
        self.assertEqual(tmaster("key", "-c", self.master.config).status, 77)
