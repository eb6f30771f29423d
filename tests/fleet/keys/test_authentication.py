import base64
import os

from tmaster.client.minion import KeyPending, KeyRefused, UntrustedMaster
from tmaster.client.minion.session import MinionSession
from tmaster.errors import ConfigError
from tmaster.sansio.crypto.rsa import PrivateKey, PublicKey
from tmaster.sansio.wire.codec import unpack
from tmaster.testing import key_for

from ...support import FleetCase


class SignInCase(FleetCase):
    def outcome(self, id, key=None, address="127.0.0.1"):
        minion = self.master.minion(id, key=key_for(key or "any"), address=address)
        try:
            self.master.wait(minion.sign_in())
        except KeyPending as error:
            return "full" if "full" in str(error) else "pending"
        except KeyRefused:
            return "refused"
        return "accepted"

    def raw(self, id="a", address="127.0.0.1", **fields):
        request = unpack(MinionSession("a", key_for("any")).sign_in_request("nonce"))
        request["load"] |= {"id": id, **fields}
        return self.master.send(request, address)

    def acts(self):
        return [(data["id"], data["act"], data["result"]) for data in self.master.fired("salt/auth")]


class LifecycleTests(SignInCase):
    def test_pending_then_accepted_by_a_moved_file(self):
        self.start()
        self.assertEqual(self.outcome("a", address="192.0.2.7"), "pending")
        (self.pki / "minions_pre/a").rename(self.pki / "minions/a")
        self.assertEqual(self.outcome("a"), "accepted")
        self.assertEqual(self.acts(), [("a", "pend", True), ("a", "accept", True)])
        (record,) = self.master.wait(self.parts.keys.directory.records())
        self.assertEqual((record.minion, record.state.value, record.address), ("a", "minions", "192.0.2.7"))

    def test_another_key_for_a_known_id_is_denied(self):
        self.start(auto_accept=True)
        self.assertEqual([self.outcome("a"), self.outcome("a", "clone", "192.0.2.9")], ["accepted", "refused"])
        self.assertEqual(PublicKey.from_pem((self.pki / "minions_denied/a").read_bytes()), key_for("clone").public)
        self.assertEqual(self.outcome("a"), "accepted")
        records = self.master.wait(self.parts.keys.directory.records())
        self.assertEqual([record.address for record in records], ["127.0.0.1", "192.0.2.9"])

    def test_a_key_deleted_while_it_signs_in_does_not_shut_out_its_successor(self):
        self.start()
        (self.pki / "minions/a").write_text(key_for("any").public.pem)
        queue = self.parts.gateway._sign_ins._queue
        submit = queue.submit

        def delete_and_submit(*args, **kwargs):
            (self.pki / "minions/a").unlink(missing_ok=True)
            return submit(*args, **kwargs)

        queue.submit = delete_and_submit
        self.assertEqual((self.outcome("a"), self.keys("minions_pre")), ("pending", []))
        self.assertEqual((self.outcome("a", "successor"), self.keys("minions_pre")), ("pending", ["a"]))

    def test_rejected_wins_over_accepted(self):
        self.start(auto_accept=True)
        self.outcome("a")
        (self.pki / "minions_rejected/a").write_text(key_for("any").public.pem)
        self.assertEqual(self.outcome("a"), "refused")
        self.assertEqual(self.acts()[-1], ("a", "reject", False))

    def test_open_mode_replaces_any_key(self):
        self.start(open_mode=True)
        (self.pki / "minions_rejected/a").write_text(key_for("any").public.pem)
        self.assertEqual([self.outcome("a"), self.outcome("a", "other")], ["accepted"] * 2)
        self.assertEqual(PublicKey.from_pem((self.pki / "minions/a").read_bytes()), key_for("other").public)

    def test_a_key_file_as_people_save_it(self):
        self.start()
        (self.pki / "minions/a").write_bytes(
            b"\xef\xbb\xbf" + key_for("any").public.pem.encode().replace(b"\n", b"\r\n")
        )
        self.assertEqual(self.outcome("a"), "accepted")

    def test_a_corrupt_key_file_is_reported_never_replaced_and_heals(self):
        self.start(auto_accept=True)
        (self.pki / "minions/a").write_text("not a key")
        self.master.advance(2)
        self.assertEqual((self.outcome("a"), (self.pki / "minions/a").read_text()), ("pending", "not a key"))
        self.assertIn("cannot read key 'a' in minions", self.log())
        (self.pki / "minions/a").write_text(key_for("any").public.pem)
        self.assertEqual(self.outcome("a"), "accepted")

    def test_an_id_with_a_corrupt_key_file_is_targeted_and_does_not_answer(self):
        self.start()
        self.master.enrol("web1")
        (self.pki / "minions/web2").write_text("not a key")
        self.master.advance(2)
        for target, kind, expected in (
            ("web*", "glob", ["web1", "web2"]),
            ("web2", "glob", ["web2"]),
            (["web1", "web2"], "list", ["web1", "web2"]),
            ("E@web and not web1 and not I@a:b", "compound", ["web2"]),
            ("*1", "glob", ["web1"]),
        ):
            fields = {"tgt": target, "tgt_type": kind, "fun": "test.ping", "arg": [], "ret": "", "jid": ""}
            load = self.master.command("publish", **fields)["load"]
            self.master.advance(1)
            self.assertEqual((load["minions"], load.get("missing") or []), (expected, []))
            self.assertEqual(set(self.master.returns(load["jid"])), set(expected) - {"web2"})
        (self.pki / "minions/web2").unlink()
        self.assertEqual(self.master.command("publish", **fields | {"tgt": "*"})["load"]["minions"], ["web1"])

    def test_the_data_of_a_corrupt_key_matches_until_the_file_goes(self):
        self.start()
        (self.master.pillars / "top.sls").write_text("base: {'*': [zone]}")
        (self.master.pillars / "zone.sls").write_text("zone: west")
        self.master.wait(self.master.enrol("web", grains={"os": "Debian"}).refresh_pillar())
        (self.pki / "minions/web").write_text("not a key")
        self.master.advance(2)
        self.master.restart()
        fields = {"tgt": "G@os:Debian and I@zone:west", "tgt_type": "compound", "fun": "test.ping", "arg": []}
        self.assertEqual(self.master.command("publish", **fields, ret="", jid="")["load"]["minions"], ["web"])
        (self.pki / "minions/web").unlink()
        self.master.reactor.advance(300)
        self.master.advance(1)
        self.assertEqual(list(self.master.service.config.process.cachedir.glob("pillar/*")), [])

    def test_automatic_acceptance_fires_no_key_event(self):
        self.start(auto_accept=True)
        self.assertEqual((self.outcome("a"), self.master.fired("salt/key")), ("accepted", []))

    def test_autosign_grains_are_in_the_events_of_the_named_acts(self):
        self.start(auth_events_autosign_grains=["pend"])
        self.raw(autosign_grains={"uuid": "u"})
        (self.pki / "minions_pre/a").rename(self.pki / "minions/a")
        self.raw(autosign_grains={"uuid": "u"})
        found = [(data["act"], data.get("autosign_grains")) for data in self.master.fired("salt/auth")]
        self.assertEqual(found, [("pend", {"uuid": "u"}), ("accept", None)])

    def test_rewriting_a_key_in_place_revokes_nothing(self):
        self.start()
        minion = self.master.enrol("a")
        (self.pki / "minions/a").write_text("")
        self.master.advance(0.2)
        (self.pki / "minions/a").write_text(minion.key.public.pem)
        self.master.advance(6)
        self.assertEqual((self.rotations(), minion.sign_ins), (0, 1))

    def test_a_replaced_folder_is_watched_anew(self):
        self.start()
        self.master.enrol("a")
        (self.pki / "minions").rename(self.pki / "aside")
        self.master.advance(0.1)
        self.assertEqual(set(self.parts.keys.directory.accepted()), set())
        (self.pki / "minions").mkdir()
        self.master.advance(1.1)
        (self.pki / "minions/b").write_text(key_for("any").public.pem)
        self.assertEqual(self.outcome("b"), "accepted")

    def test_bad_ids_create_nothing(self):
        """CVE-2024-22231"""
        self.start(auto_accept=True)
        before = sorted(self.master.folder.rglob("*"))
        for id in ("", ".", "..", "../a", "/tmp/a", "a\\b", "a\0", "a" * 300, 7, None, ["a"]):
            self.assertIs(unpack(self.raw(id)["load"])["ret"], False, id)
        self.assertIs(unpack(self.raw(pub="not a key")["load"])["ret"], False)
        self.assertEqual(sorted(self.master.folder.rglob("*")), before)

    def test_every_reply_is_signed_with_the_nonce(self):
        """CVE-2022-22935"""
        self.start(max_minions=1)
        (self.pki / "minions_rejected/rejected").write_text(key_for("any").public.pem)
        replies = [self.raw("pending"), self.raw("rejected")]
        self.master.enrol("a", key=key_for("any"))
        replies += [self.raw("a"), self.raw("excess")]
        bodies = [unpack(reply["load"]) for reply in replies]
        self.assertEqual(
            [(body.get("ret"), body["nonce"]) for body in bodies], [(r, "nonce") for r in (True, False, None, "full")]
        )
        for reply in replies:
            self.assertTrue(key_for("the master").public.verifies("PKCS1v15-SHA1", reply["load"], reply["sig"]))

    def test_unknown_algorithms(self):
        self.start()
        self.assertEqual(self.raw(enc_algo="ROT13")["load"], {"ret": "bad enc algo"})
        self.assertEqual(self.raw(sig_algo="ROT13")["load"], {"ret": "bad sig algo"})

    def test_a_minion_distrusts_another_master(self):
        self.start(auto_accept=True)
        minion = self.master.minion("a")
        minion._session.master_key = key_for("another master").public
        self.assertRaises(UntrustedMaster, self.master.wait, minion.sign_in())

    def test_a_repeat_gets_the_same_answer_and_one_event(self):
        self.start(auto_accept=True)
        self.assertEqual(self.raw(), self.raw())
        self.assertEqual(len(self.acts()), 1)

    def test_auth_events_can_be_turned_off(self):
        self.start(auth_events=False)
        self.assertEqual((self.outcome("a"), self.acts()), ("pending", []))

    def test_max_minions_counts_connections(self):
        self.start(max_minions=1, auto_accept=True)
        first = self.master.enrol("a", key=key_for("any"))
        self.assertEqual([self.outcome("b"), self.outcome("a")], ["full", "accepted"])
        self.master.wait(first.close())
        self.assertEqual([self.outcome("b"), self.outcome("c")], ["accepted", "full"])

    def test_key_cache(self):
        self.start(key_cache="sched", loop_interval=1)
        self.master.enrol("a")
        self.master.advance(1.1)
        self.assertEqual(unpack((self.pki / "minions/.key_cache").read_bytes()), ["a"])

    def test_revoking_its_own_key(self):
        for allowed in (True, False):
            self.start(allow_minion_key_revoke=allowed)
            result = self.master.wait(self.master.enrol("a").request("revoke_auth"))
            self.assertEqual((result is True, self.keys("minions")), (allowed, [] if allowed else ["a"]))


class CapTests(SignInCase):
    def test_the_pending_folder_stops_growing(self):
        self.start(tmaster={"limits": {"pending_keys": 2}})
        self.assertEqual([self.outcome(id) for id in "abc"], ["pending"] * 3)
        self.assertEqual(self.keys("minions_pre"), ["a", "b"])
        self.assertIn("tmaster.limits.pending_keys is reached", self.log())
        self.assertEqual(self.master.enrol("member").sign_ins, 1)

    def test_the_denied_folder_stops_growing(self):
        self.start(auto_accept=True, tmaster={"limits": {"pending_keys": 1}})
        self.assertEqual([self.outcome(id, key) for key in ("any", "clone") for id in "ab"][2:], ["refused"] * 2)
        self.assertEqual(self.keys("minions_denied"), ["a"])

    def test_one_address_cannot_fill_it(self):
        self.start(tmaster={"limits": {"pending_keys_per_address": 1}})
        for id, address in (("a", "192.0.2.1"), ("b", "192.0.2.1"), ("c", "192.0.2.2")):
            self.outcome(id, address=address)
        self.assertEqual(self.keys("minions_pre"), ["a", "c"])

    def test_pending_keys_can_expire(self):
        self.start(loop_interval=1, tmaster={"keys": {"pending_seconds": 100}})
        self.outcome("old"), self.outcome("new")
        os.utime(self.pki / "minions_pre/old", (0, 0))
        self.master.advance(1.1)
        self.assertEqual(
            (self.keys("minions_pre"), os.listdir(self.cache / "tmaster/key-origins")), (["new"], ["key-new"])
        )


class AutosignTests(SignInCase):
    def write(self, name, content, mode=0o600):
        file = self.master.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content)
        file.chmod(mode)

    def test_lists(self):
        self.start(autosign_file="sign", autoreject_file="reject")
        self.write("sign", "\ufeffweb-*  \r\n# db\r\n\r\nrack[0-9]+\\.lab\r\nbücher|x".encode())
        self.write("reject", b"web-banned")
        ids = ("web-1", "rack12.lab", "bücher", "web-banned", "db", "rack1.labs", "büchers")
        self.assertEqual([self.outcome(id) for id in ids], ["accepted"] * 3 + ["refused"] + ["pending"] * 3)
        self.assertEqual(self.keys("minions_rejected"), ["web-banned"])

    def test_a_pending_key_is_judged_again(self):
        self.start(autosign_file="sign")
        self.outcome("a")
        self.write("sign", b"a")
        self.assertEqual([self.outcome("a", "clone"), self.outcome("a")], ["refused", "accepted"])
        self.assertEqual(self.keys("minions_pre"), [])

    def test_a_list_that_others_may_write_accepts_nothing(self):
        for permissive, mode, outcome in (
            (False, 0o660, "pending"),
            (True, 0o660, "accepted"),
            (True, 0o606, "pending"),
        ):
            self.start(autosign_file="sign", permissive_pki_access=permissive)
            self.write("sign", b"*", mode)
            self.assertEqual(self.outcome("a"), outcome)

    def test_an_unreadable_reject_list_accepts_nothing(self):
        self.start(auto_accept=True, autoreject_file="reject")
        self.write("reject", b"a\xff\xfe")
        self.assertEqual(self.outcome("b"), "pending")
        self.assertIn("reject: ", self.log())

    def test_grains(self):
        self.start(autosign_grains_dir="grains")
        self.write("grains/uuid", b"# comment\n\n42\n")
        for id, grains in (
            ("a", {"uuid": 42}),
            ("b", {"uuid": ""}),
            ("c", {"../grains/uuid": 42}),
            ("d", {"uuid": 43}),
        ):
            self.raw(id, autosign_grains=grains)
        self.assertEqual(self.keys("minions"), ["a"])

    def test_a_marker_works_once_and_expires(self):
        self.start()
        for id in ("fresh", "stale"):
            (self.pki / "minions_autosign" / id).touch()
        os.utime(self.pki / "minions_autosign/stale", (0, 0))
        self.assertEqual([self.outcome("fresh"), self.outcome("stale")], ["accepted", "pending"])
        self.delete_key("fresh")
        self.assertEqual(self.outcome("fresh"), "pending")

    def test_source_ranges(self):
        self.start(auto_accept=True, tmaster={"keys": {"autosign_from": ["192.0.2.0/24"]}})
        self.assertEqual([self.outcome("a", address="192.0.2.7"), self.outcome("b")], ["accepted", "pending"])


class MasterKeyTests(SignInCase):
    def restart_with(self, **config):
        self.master.config |= config
        self.master.restart()

    def test_pub_sig_only_when_asked_for(self):
        self.start(auto_accept=True)
        self.assertNotIn("pub_sig", unpack(self.raw()["load"]))
        (self.pki / "master_sign.pem").write_bytes(key_for("signer").to_pem("sesame"))
        self.restart_with(master_sign_pubkey=True, signing_key_pass="sesame")
        body = unpack(self.raw()["load"])
        signature = base64.b64decode(body["pub_sig"])
        self.assertTrue(key_for("signer").public.verifies("PKCS1v15-SHA1", body["pub_key"].encode(), signature))

    def test_a_precomputed_signature(self):
        self.start(auto_accept=True)
        (self.pki / "master_pubkey_signature").write_bytes(b"c2ln\r\n")
        self.restart_with(master_sign_pubkey=True, master_use_pubkey_signature=True)
        self.assertEqual(unpack(self.raw()["load"])["pub_sig"], "c2ln\n")
        self.assertFalse((self.pki / "master_sign.pem").exists())

    def test_key_pass(self):
        self.start(auto_accept=True)
        (self.pki / "master.pem").write_bytes(key_for("the master").to_pem("sesame"))
        self.restart_with(key_pass="sesame")
        self.assertEqual(self.outcome("a"), "accepted")
        self.assertIn("wrong passphrase", str(self.assertRaises(ConfigError, self.restart_with, key_pass="other")))

    def test_the_pair_that_3008_named_after_the_master_wins(self):
        self.start(auto_accept=True)
        for name in ("memory.pem", "memory.pub"):
            (self.pki / name).unlink()
        (self.pki / "memory.pem").write_bytes(key_for("named").to_pem())
        self.master.restart()
        self.assertEqual(unpack(self.raw()["load"])["pub_key"], key_for("named").public.pem)
        self.assertEqual(
            PrivateKey.from_pem((self.pki / "master.pem").read_bytes()).public, key_for("the master").public
        )
