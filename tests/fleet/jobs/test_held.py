from tmaster.testing import key_for

from ...support import FleetCase, held


class HeldTests(FleetCase):
    def setUp(self):
        self.start(tmaster={"limits": {"held_jobs": 2}})
        self.here = self.master.enrol("here")
        self.master.wait(self.master.enrol("away", grains={"role": "db"}).close())

    def hold(self, seconds=60, target="*", **options):
        jid = self.master.publish(target, "test.echo", "kept", metadata={"hold": seconds}, **options)
        self.master.advance(0.5)
        return jid

    def come_back(self, **settings):
        minion = self.master.enrol("away", **settings)
        self.master.advance(3)
        self.master.wait(minion.close())
        return [job["jid"] for job in minion.jobs]

    def listed(self):
        return held(self.master)

    def test_it_runs_once_on_each_as_it_comes_back(self):
        jid = self.hold()
        self.assertEqual((self.master.returns(jid), self.listed()), ({"here": "kept"}, {jid: ["away"]}))
        self.assertEqual([self.come_back(), self.come_back()], [[jid], []])
        self.assertEqual((self.master.returns(jid), self.listed()), ({"here": "kept", "away": "kept"}, {}))
        self.assertEqual(len(self.here.jobs), 1)

    def test_probes_leave_no_trace(self):
        jid = self.hold()
        self.come_back()
        self.assertEqual({data["jid"] for data in self.master.fired("salt/job/*")}, {jid})

    def test_an_ordinary_job_is_not_held(self):
        self.master.publish("*", "test.ping", metadata={"ticket": 7})
        self.assertEqual(self.come_back(), [])

    def test_jobs_keep_their_order_over_a_restart(self):
        jids = [self.hold(), self.hold("60")]
        self.master.restart()
        self.assertEqual(self.come_back(), jids)
        self.master.restart()
        self.assertEqual((self.come_back(), len(self.here.jobs)), ([], 2))

    def test_a_minion_that_only_seems_connected_does_not_use_up_the_job(self):
        self.here.stall()
        jid = self.hold(target="here")
        self.master.advance(5)
        self.master.wait(self.here.close())
        rebooted = self.master.enrol("here")
        self.master.advance(1)
        self.assertEqual([job["jid"] for job in rebooted.jobs], [jid])

    def test_never_after_it_expires(self):
        jid = self.hold(5)
        self.master.advance(6)
        self.assertEqual((self.come_back(), self.listed()), ([], {}))
        self.assertEqual(self.master.fired(f"tmaster/held/{jid}/expired")[0]["minions"], ["away"])

    def test_never_on_a_new_key(self):
        self.hold()
        self.master.stop()
        (self.pki / "minions/away").write_text(key_for("successor").public.pem)
        self.master.start()
        self.assertEqual((self.listed(), self.come_back(key=key_for("successor"))), ({}, []))

    def test_never_on_a_key_that_was_deleted_and_accepted_again(self):
        self.hold()
        self.delete_key("away")
        self.master.advance(0)
        self.assertEqual(self.come_back(), [])

    def test_the_minion_must_still_match(self):
        self.hold(target="role:db", tgt_type="grain")
        self.assertEqual(self.come_back(grains={"role": "web"}), [])

    def test_cancel(self):
        jid = self.hold()
        cancel = self.master.service.cancel_held
        self.assertEqual([self.master.wait(cancel(jid)), self.master.wait(cancel(jid))], [True, False])
        self.master.restart()
        self.assertEqual(self.come_back(), [])

    def test_refusals_name_the_cause_and_publish_nothing(self):
        self.hold(), self.hold()
        for seconds, cause in (
            ("soon", "number"),
            (-1, "number"),
            (True, "number"),
            (1e9, "hold_seconds"),
            (5, "held_jobs"),
        ):
            self.assertIn(cause, str(self.assertRaises(AssertionError, self.hold, seconds)))
        self.assertEqual(len(self.master.fired("salt/job/*/new")), 2)


class ZeroMqHeldTests(HeldTests):
    transport = "zeromq"
