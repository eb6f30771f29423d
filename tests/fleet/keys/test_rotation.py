from tmaster.client.minion import KeyPending
from tmaster.errors import AuthenticationError
from tmaster.testing import key_for

from ...support import FleetCase, connected


class RotationTests(FleetCase):
    def setUp(self):
        self.start()
        self.steady, self.gone = self.master.enrol("steady"), self.master.enrol("gone")

    def ping(self, target="*", **options):
        jid = self.master.publish(target, "test.ping", **options)
        self.master.advance(0.3)
        return sorted(self.master.returns(jid))

    def test_a_deleted_minion_is_out_at_once(self):
        self.delete_key("gone")
        self.assertRaises(KeyPending, self.master.wait, self.gone.request("_file_envs"))
        self.assertEqual(connected(self.master), ["steady"])
        for target, kind in (
            ("*", "glob"),
            ("id:*", "grain"),
            ("not nobody", "compound"),
            (["gone", "steady"], "list"),
        ):
            self.assertEqual(self.ping(target, tgt_type=kind), ["steady"])
        self.assertEqual((self.gone.jobs, self.rotations(), self.steady.sign_ins), ([], 0, 1))

    def test_within_five_seconds_it_can_read_no_publish(self):
        old_key = self.gone._session.publishes
        self.delete_key("gone")
        self.master.advance(4.5)
        self.assertEqual(self.ping(), ["steady"])
        self.assertRaises(AuthenticationError, old_key.open, self.steady._session.publishes.seal(b""))
        self.assertEqual(self.master.fired("key")[0]["rotate_aes_key"], True)
        self.assertFalse((self.cache / ".dfn").exists())

    def test_the_draft_of_an_accepted_key_is_no_revocation(self):
        for name in ("tmpk3x_9abc", "tmpserver01"):
            (self.pki / "minions" / name).write_text(key_for("any").public.pem)
        self.master.advance(0.2)
        (self.pki / "minions/tmpk3x_9abc").rename(self.pki / "minions/new")
        self.master.advance(5)
        self.assertEqual(self.rotations(), 0)
        self.assertEqual(sorted(self.parts.keys.directory.accepted()), ["gone", "new", "steady", "tmpserver01"])

    def test_a_long_burst_costs_one_rotation(self):
        minions = [self.master.enrol(f"m{number}", key=key_for("any")) for number in range(10)]
        for number, minion in enumerate(minions):
            if number % 2:
                self.delete_key(minion.id)
            else:
                self.master.wait(minion.request("revoke_auth"))
            self.master.advance(1.5)
        self.master.advance(10)
        self.assertEqual((self.ping(), self.rotations(), self.steady.sign_ins), (["gone", "steady"], 1, 2))

    def test_a_job_for_a_redeployed_id_reaches_only_the_new_key(self):
        self.delete_key("gone")
        successor = self.master.enrol("gone", key=key_for("successor"))
        self.assertEqual(self.ping(), ["gone", "steady"])
        self.assertEqual((len(successor.jobs), self.gone.jobs), (1, []))

    def test_the_key_stays_put_while_a_minion_signs_in_for_it(self):
        self.master.enrol("next", key=key_for("any"))
        self.delete_key("gone")
        self.master.advance(4)
        self.steady.stall()
        first = self.master.publish("steady", "test.ping")
        self.delete_key("next")
        self.master.enrol("next", key=key_for("successor"))
        second = self.master.publish("*", "test.ping")
        self.master.advance(2)
        self.assertEqual((self.rotations(), self.master.returns(second)), (1, {}))
        self.steady.stall(False)
        self.master.advance(2)
        self.assertEqual([job["jid"] for job in self.steady.jobs], [first, second])
        self.assertEqual(self.count("resends_total", "lost"), 0)

    def lose_a_job_to_two_rotations(self):
        (self.cache / ".dfn").touch()
        self.master.advance(4)
        self.steady.stall()
        jid = self.master.publish("steady", "test.ping")
        self.delete_key("gone")
        self.master.advance(7)
        self.assertEqual(self.rotations(), 2)
        return jid

    def test_a_minion_too_slow_to_wait_for_gets_its_job_again(self):
        jid = self.lose_a_job_to_two_rotations()
        self.steady.stall(False)
        self.master.advance(5)
        self.assertEqual(([job["jid"] for job in self.steady.jobs], self.count("resends_total", "lost")), ([jid], 1))

    def test_also_when_the_key_was_handed_out_and_never_arrived(self):
        (self.cache / ".dfn").touch()
        self.master.advance(4)
        (requests,) = (end for end in self.steady.transport.ends if end.other.host.port == 4506)
        requests.is_reading = False
        jid = self.master.publish("steady", "test.ping")
        self.delete_key("gone")
        self.master.advance(4)
        requests.loseConnection()  # As a minion on ZeroMQ does when its authentication times out.
        self.master.advance(10)
        self.assertEqual((self.rotations(), [job["jid"] for job in self.steady.jobs]), (2, [jid]))

    def test_a_minion_that_was_down_is_not_sent_the_job_later(self):
        self.master.wait(self.steady.close())
        self.lose_a_job_to_two_rotations()
        started = self.master.enrol("steady")
        self.master.advance(10)
        self.assertEqual(started.jobs, [])

    def test_even_over_a_restart(self):
        jid = self.lose_a_job_to_two_rotations()
        self.master.restart()
        self.steady.stall(False)
        self.master.advance(10)
        self.assertEqual([job["jid"] for job in self.steady.jobs], [jid])

    def test_a_stop_does_not_leave_in_doubt_a_job_whose_key_only_a_salt_call_had(self):
        (self.cache / ".dfn").touch()
        self.master.advance(4)
        self.steady.stall()
        jid = self.master.publish("steady", "test.ping")
        call = self.master.minion("steady")
        self.master.wait(call.sign_in())
        self.master.wait(call.close())
        self.delete_key("gone")
        self.master.advance(4)
        self.steady.stall(False)
        self.master.advance(1)
        self.assertEqual((self.rotations(), self.steady.jobs), (2, []))
        self.master.restart()
        self.master.advance(15)
        self.assertEqual([job["jid"] for job in self.steady.jobs], [jid])

    def test_a_restarted_daemon_is_not_sent_a_job_that_it_began(self):
        self.steady.functions["system.reboot"] = self.steady.close
        self.master.publish("steady", "system.reboot")
        self.delete_key("gone")
        self.master.advance(4)
        rebooted = self.master.enrol("steady")
        self.master.advance(15)
        self.assertEqual((len(self.steady.jobs), rebooted.jobs), (1, []))

    def test_a_restart_keeps_the_keys_and_raises_the_serial(self):
        """CVE-2022-22936"""
        self.ping()
        keys = (self.steady._session.publishes.key, self.steady._session.requests.key)
        self.master.stop()
        self.master.reactor.rightNow -= 0.05  # The clock alone would give lower serials.
        self.master.start()
        self.master.advance(2)
        self.assertEqual(self.ping(), ["gone", "steady"])
        self.assertEqual((self.steady._session.publishes.key, self.steady._session.requests.key), keys)

    def test_a_key_that_goes_while_the_master_is_down_causes_a_rotation(self):
        self.master.stop()
        (self.pki / "minions/gone").unlink()
        self.master.start()
        self.master.advance(2)
        self.assertEqual((self.rotations(), self.ping(), self.gone.jobs), (1, ["steady"], []))

    def test_a_restart_does_not_forget_a_rotation_that_is_due(self):
        self.delete_key("gone")
        self.master.advance(0.5)
        self.master.restart()
        self.assertEqual(self.rotations(), 1)

    def test_corrupt_secrets_cost_one_sign_in(self):
        self.master.stop()
        (self.cache / "tmaster/secrets").write_bytes(b"\xc1")
        self.master.start()
        self.master.advance(2)
        self.assertEqual(self.ping(), ["gone", "steady"])
        self.assertIn("secrets is unreadable", self.log())

    def test_a_key_that_is_accepted_again_has_a_new_session(self):
        session = self.signed_in("gone")
        self.delete_key("gone")
        self.master.advance(0.1)
        self.assertNotEqual(self.signed_in("gone").requests.key, session.requests.key)
        self.assertEqual(self.master.send(session.request(self.load(session, "_file_envs"))), "bad load")

    def test_a_clock_set_back_does_not_prolong_the_exposure(self):
        self.delete_key("gone")
        self.master.advance(0.1)
        self.assertEqual(self.parts.keys.rotation.phase(self.master.reactor.seconds() - 3600).value, "barred")


class ZeroMqRotationTests(RotationTests):
    transport = "zeromq"


class OptionTests(FleetCase):
    transport = "zeromq"

    def test_without_rotate_aes_key_the_minion_is_only_left_out(self):
        self.start(rotate_aes_key=False)
        _steady, gone = self.master.enrol("steady"), self.master.enrol("gone")
        (self.pki / "minions/gone").unlink()
        self.master.advance(10)
        returns = self.master.returns(self.master.publish("*", "test.ping"))
        self.assertEqual((self.rotations(), returns, gone.jobs), (0, {"steady": True}, []))

    def test_publish_session_replaces_both_keys(self):
        self.start(publish_session=20)
        minion = self.master.enrol("a")
        before = {minion._session.publishes.key, minion._session.requests.key}
        self.master.advance(25)
        self.assertEqual((self.rotations(), self.master.wait(minion.request("_file_envs"))), (1, ["base"]))
        self.assertEqual(before & {minion._session.publishes.key, minion._session.requests.key}, set())

    def test_ping_on_rotate(self):
        self.start(ping_on_rotate=True)
        minion = self.master.enrol("a")
        (self.cache / ".dfn").write_text("some other master")
        self.master.advance(5)
        self.assertEqual((minion.sign_ins, len(self.master.fired("salt/job/*/ret/a"))), (2, 1))

    def test_a_syndic_ignores_targets_so_the_rotation_comes_first(self):
        self.start(order_masters=True)
        self.master.enrol("steady"), self.master.enrol("syndic")
        self.delete_key("syndic")
        jid = self.master.publish("*", "test.ping")
        self.assertEqual(self.master.returns(jid), {})
        self.master.advance(0.5)
        self.assertEqual((self.rotations(), self.master.returns(jid)), (1, {"steady": True}))

    def test_a_job_that_waits_for_the_rotation_goes_out_at_a_stop(self):
        self.start(order_masters=True)
        steady = self.master.enrol("steady")
        self.master.enrol("gone")
        self.delete_key("gone")
        self.master.publish("*", "test.ping")
        self.master.restart()
        self.master.advance(10)
        self.assertEqual(len(steady.jobs), 1)
