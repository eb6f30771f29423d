import gc
import os
import random
import stat

from twisted.internet.defer import Deferred

from tmaster.client.minion.session import MinionSession, UntrustedMaster, new_nonce
from tmaster.commands.requests import identity
from tmaster.commands.requests.gateway import LARGE_REQUEST_BYTES
from tmaster.commands.requests.identity import open_load
from tmaster.errors import AuthenticationError
from tmaster.sansio.crypto.crypticle import Crypticle
from tmaster.sansio.wire.codec import as_bytes, pack, unpack
from tmaster.testing import key_for

from ...support import FleetCase

MINION_COMMANDS = """
    _dir_list _file_envs _file_find _file_hash _file_hash_and_stat _file_list _file_list_emptydirs _file_recv
    _master_opts _master_tops _mine _mine_delete _mine_flush _mine_get _minion_event _pillar _register_resources
    _return _serve_file _symlink_list _syndic_return minion_pub minion_publish minion_runner pub_ret revoke_auth
"""
LOCAL_COMMANDS = "get_token mk_token ping publish runner runs wheel"


def clear(version=3, **load):
    return {"enc": "clear", "version": version, "load": load}


class TableTests(FleetCase):
    def test_only_listed_names_are_commands(self):
        """CVE-2020-11651"""
        self.start()
        gateway, session = self.parts.gateway, self.signed_in("a")
        self.assertEqual(sorted(gateway.minion_commands), MINION_COMMANDS.split())
        self.assertEqual(sorted(gateway.local_commands), LOCAL_COMMANDS.split())
        others = [*dir(gateway), "_prep_auth_info", "_send_pub", "verify_minion", None, 1, ["ping"]]
        for name in (*others, *MINION_COMMANDS.split()):
            self.assertEqual(self.master.send(clear(cmd=name)), {}, name)
        for name in (*others, *LOCAL_COMMANDS.split()):
            self.assertEqual(self.ask(session, self.load(session, name)), {}, name)
        self.assertEqual(self.master.send(clear(cmd="ping", a=1)), {"cmd": "ping", "a": 1})

    def test_a_failing_command_does_not_cost_a_sign_in(self):
        self.start()
        session = self.signed_in("a")
        self.assertEqual(self.ask(session, self.load(session, "_file_hash", path=7, saltenv=[])), "")

    def test_garbage_is_answered_and_harms_nothing(self):
        """CVE-2023-20897"""
        self.start()
        minion, session, chance = self.master.enrol("a"), self.signed_in("b"), random.Random(1)
        values = [None, 1, True, 3.0, "x", "aes", "clear", b"\xff" * 64, [], {}, {"cmd": "_auth"}, "../b", "b"]
        sound = unpack(session.request(self.load(session, "_file_envs")))
        for _ in range(300):
            envelope = {name: chance.choice([value, chance.choice(values)]) for name, value in sound.items()}
            envelope["load"] = chance.choice([*values, sound["load"][: chance.randrange(len(sound["load"]))]])
            garbage = chance.choice([envelope, envelope, envelope["load"]])
            self.assertIn(self.master.send(pack(garbage)), ("bad load", {}))
        self.assertEqual(self.master.returns(self.master.publish("a", "test.ping")), {minion.id: True})
        self.assertEqual(self.parts.base.metrics.gauges["requests_in_flight"].read(), 0)
        self.assertLess(len(self.logged), 40)


class WaitingTests(FleetCase):
    def test_a_return_waits_for_the_disk_packed(self):
        self.start()
        session, held = self.signed_in("a"), []
        states = {f"test_|-{number}_|-n_|-nop": {"result": True, "comment": f"{number}"} for number in range(2000)}
        request = session.request(self.load(session, "_return", jid="req", fun="state.apply", **{"return": states}))

        def measure(stored):
            held.append(sum(type(each) is dict and "test_|-7_|-n_|-nop" in each for each in gc.get_objects()))
            stored.callback(True)

        def save_return(returned, syndic):
            self.master.reactor.callLater(1, measure, stored := Deferred())
            return stored

        del states
        self.patch(self.parts.jobs.cache, "save_return", save_return)
        self.master.send(request)
        self.assertEqual(held, [0])


class IdentityTests(FleetCase):
    def test_no_command_takes_an_id_on_trust(self):
        """CVE-2024-38822"""
        self.start()
        a, b = self.signed_in("a"), self.signed_in("b")
        before = len(self.master.events)
        for command in MINION_COMMANDS.split():
            for forged in ({"id": "b"}, {"id": "b", "tok": b.tok}, {"tok": None}, {"tok": b.tok}, {"tok": 7}):
                self.assertEqual(self.master.send(a.request(self.load(a, command) | forged)), "bad load", command)
            as_b = unpack(a.request(self.load(b, command))) | {"id": "b"}
            self.assertEqual(self.master.send(as_b), "bad load", command)
        self.assertEqual((len(self.master.events), self.keys("minions")), (before, ["a", "b"]))
        self.assertEqual(self.ask(a, self.load(a, "_file_envs")), ["base"])

    def test_a_large_request_is_refused_if_the_key_goes_while_it_is_opened(self):
        self.start()
        session = self.signed_in("a")

        def large():
            return session.request(self.load(session, "_file_envs", filler="x" * LARGE_REQUEST_BYTES))

        def open_slowly(crypticle, sealed):
            self.delete_key("a")
            return open_load(crypticle, sealed)

        self.assertNotEqual(self.master.send(large()), "bad load")
        self.patch(identity, "open_load", open_slowly)
        self.assertEqual(self.master.send(large()), "bad load")

    def test_the_same_bytes_act_once_and_a_retry_is_served(self):
        """CVE-2024-38823"""
        self.start()
        session = self.signed_in("a")
        request = session.request(self.load(session, "_minion_event", tag="app/x", data={}))
        self.assertNotEqual(self.master.send(request), "bad load")
        self.assertEqual(self.master.send(request), "bad load")
        self.ask(session, self.load(session, "_minion_event", tag="app/x", data={}))
        first, _second = self.master.fired("app/x")
        self.assertEqual(first.keys() & {"tok", "nonce", "sig"}, set())

    def test_request_server_ttl(self):
        self.start(request_server_ttl=10)
        session = self.signed_in("a")
        now = self.master.reactor.seconds()
        for ts in (now - 12, now + 12, None, "now", float("nan")):
            self.assertEqual(self.master.send(session.request(self.load(session, "_file_envs", ts=ts))), "bad load")
        self.assertEqual(self.ask(session, self.load(session, "_file_envs", ts=int(now - 9))), ["base"])

    def test_a_pillar_opens_for_its_minion_alone_and_is_signed(self):
        """CVE-2022-22934"""
        self.start()
        (self.master.pillars / "top.sls").write_text("base: {a: [secret]}")
        (self.master.pillars / "secret.sls").write_text("word: sesame")
        a, b = self.signed_in("a"), self.signed_in("b")
        load = self.load(a, "_pillar", grains={}, saltenv="base", ver="2")
        reply = pack(self.master.send(a.request(load)))
        self.assertEqual(a.result(reply, load["nonce"]), {"word": "sesame"})
        self.assertRaises(UntrustedMaster, a.result, reply, new_nonce())
        self.assertRaises(UntrustedMaster, b.result, reply, load["nonce"])

    def test_a_reply_echoes_the_nonce(self):
        """CVE-2022-22936"""
        self.start()
        session = self.signed_in("a")
        reply = pack(self.master.send(session.request(self.load(session, "_file_envs"))))
        self.assertRaises(AuthenticationError, session.result, reply, new_nonce())

    def test_secrets_are_private_and_never_logged(self):
        """CVE-2020-17490, CVE-2021-25284"""
        self.addCleanup(os.umask, os.umask(0))
        self.start(master_sign_pubkey=True, signing_key_pass="marker-passphrase")
        session = self.signed_in("a")
        self.master.send(session.request(self.load(session, "_return", id="b")))
        modes = {
            self.pki / "master_sign.pem": 0o400,
            self.cache / "tmaster": 0o700,
            self.cache / "tmaster/secrets": 0o600,
        }
        self.assertEqual({path: stat.S_IMODE(path.stat().st_mode) for path in modes}, modes)
        seen = self.log() + repr([event.data for event in self.master.events])
        for secret in ("marker-passphrase", session.requests.key, session.publishes.key, repr(session.tok)):
            self.assertNotIn(secret, seen)


class SignedReturnTests(FleetCase):
    def send(self, session, signer):
        load = self.load(session, "_return", jid="req", fun="test.ping", **{"return": True})
        if signer:
            signed = {name: value for name, value in load.items() if name not in ("nonce", "tok")}
            load["sig"] = key_for(signer).sign("PKCS1v15-SHA1", pack(signed))
        before = len(self.master.fired("salt/job/*/ret/a"))
        return self.ask(session, load), len(self.master.fired("salt/job/*/ret/a")) - before

    def test_by_default_every_return_is_kept(self):
        self.start()
        session = self.signed_in("a")
        self.assertEqual([self.send(session, signer) for signer in ("a", None, "b")], [(None, 1)] * 3)
        self.assertIn("wrong signature", self.log())

    def test_required_and_checked(self):
        self.start(require_minion_sign_messages=True, drop_messages_signature_fail=True)
        session = self.signed_in("a")
        self.assertEqual(
            [self.send(session, signer) for signer in ("a", None, "b")], [(None, 1), (False, 0), (False, 0)]
        )


class OldVersionTests(FleetCase):
    def old_request(self, session, version, **load):
        reply = self.master.send({"enc": "aes", "version": version, "load": session.publishes.seal(pack(load))})
        if not isinstance(reply, bytes):
            return reply
        return unpack(session.publishes.open(reply, load.get("nonce", "").encode() if version == 2 else b""))

    def test_every_request_must_meet_the_minimum(self):
        """CVE-2025-62349"""
        self.start()
        session = self.signed_in("a")
        sign_in = unpack(session.sign_in_request(new_nonce()))
        for version in (0, 1, 2, None, "3", 3.0, True):
            self.assertEqual(self.master.send(sign_in | {"version": version}), "bad load")
            self.assertEqual(self.master.send(clear(version, cmd="ping")), "bad load")
            self.assertEqual(self.old_request(session, version, **self.load(session, "_file_envs")), "bad load")

    def test_a_lower_minimum_admits_them_and_warns(self):
        self.start(minimum_auth_version=0)
        session = self.signed_in("a")
        self.assertIn("minimum_auth_version", self.log())
        for version in (0, 2):
            self.assertEqual(self.old_request(session, version, cmd="_file_envs", nonce=new_nonce()), ["base"])
            mine = {"cmd": "_mine", "id": "a", "data": {"f": 1}}
            self.assertEqual(self.old_request(session, version, **mine, nonce=new_nonce()), "bad load")
            self.assertIs(self.old_request(session, version, **mine, nonce=new_nonce(), tok=session.tok), True)
            stranger = {"cmd": "_return", "id": "nobody", "jid": "req", "nonce": new_nonce()}
            self.assertEqual(self.old_request(session, version, **stranger), "bad load")

    def test_version_0_gets_unsigned_replies(self):
        self.start(minimum_auth_version=0)
        session = self.signed_in("a")
        accepted = self.master.send(clear(0, cmd="_auth", id="a", pub=session.key.public.pem))
        self.assertEqual(session.key.decrypt("OAEP-SHA1", accepted["aes"]).decode(), session.publishes.key)
        pending = self.master.send(clear(0, cmd="_auth", id="b", pub=key_for("b").public.pem))
        self.assertEqual(pending, {"enc": "clear", "load": {"ret": True}})
        private = self.old_request(session, 0, cmd="_pillar", id="a", grains={}, saltenv="base")
        key = session.key.decrypt("OAEP-SHA1", private["key"]).decode()
        self.assertEqual(unpack(Crypticle(key).open(private["pillar"])), {})

    def test_a_pillar_without_a_token_is_sealed_for_the_id_that_it_names(self):
        """Salt sent no `tok` with `_pillar` before version 3."""
        self.start(minimum_auth_version=2)
        asker, named = self.signed_in("a"), self.signed_in("b")
        load = {"cmd": "_pillar", "grains": {}, "saltenv": "base"}
        private = self.old_request(asker, 2, **load, id="b", nonce=new_nonce())
        signed = unpack(Crypticle(named.key.decrypt("OAEP-SHA1", private["key"]).decode()).open(private["pillar"]))
        self.assertEqual(unpack(as_bytes(signed["data"]))["pillar"], {})
        for id in ("nobody", ""):
            self.assertEqual(self.old_request(asker, 2, **load, id=id, nonce=new_nonce()), "bad load")

    def test_sha224(self):
        self.start(publish_signing_algorithm="PKCS1v15-SHA224")
        minion = self.master.enrol("a")
        session = MinionSession("a", minion.key, minion.master_key, "OAEP-SHA224", "PKCS1v15-SHA224")
        session.take_sign_in_reply(pack(self.master.send(session.sign_in_request("n"))), "n")
        self.assertEqual(self.ask(session, self.load(session, "_pillar", grains={}, saltenv="base", ver="2")), {})
        self.assertEqual(self.master.returns(self.master.publish("a", "test.ping")), {"a": True})
