from tests.support import connected, held
from tmaster.client.minion import KeyPending
from tmaster.errors import AuthenticationError
from tmaster.fleet.events import Origin
from tmaster.storage.files.jobs_batches import BatchFiles
from tmaster.storage.key_store import KeyState
from tmaster.testing import key_for

from .support import ClusterCase, in_files, sql


class OneFleetTests(ClusterCase):
    def setUp(self):
        super().setUp()
        self.a, self.b = self.start()
        self.near = self.enrol(self.a, "near", grains={"side": "a"})
        self.far = self.enrol(self.b, "far", grains={"side": "b"})

    def test_a_job_runs_once_everywhere_and_every_master_has_its_returns(self):
        split = self.enrol(self.a, "split", subscribes_at=self.b)
        self.advance(12)
        for master in (self.a, self.b):
            jid = master.publish("*", "test.echo", "hello")
            self.advance(1)
            for each in (self.a, self.b):
                events = each.fired(f"salt/job/{jid}/ret/*")
                self.assertEqual(sorted(event["id"] for event in events), ["far", "near", "split"])
                self.assertEqual({(event["return"], event["fun"]) for event in events}, {("hello", "test.echo")})
                self.assertEqual(len(each.fired(f"salt/job/{jid}/new")), 1)
                self.assertEqual(sorted(in_files(each.cache, jid)), ["far", "near", "split"])
                self.assertEqual(connected(each), ["far", "near", "split"])
        self.assertEqual([len(minion.jobs) for minion in (self.near, self.far, split)], [2, 2, 2])
        self.assertEqual([minion.sign_ins for minion in (self.near, self.far, split)], [1, 1, 1])
        self.assertEqual(self.a.runner("cluster.status"), {"masters": ["a", "b"], "leader": "a", "ready": True})

    def test_a_minion_that_moves_to_another_master_misses_no_job(self):
        self.advance(12)
        self.b.stop()
        self.a.wait(self.far.close())
        self.advance(0.5)
        jid = self.a.publish("*", "test.echo", "on the way")
        self.advance(5)
        moved = self.enrol(self.a, "far")
        self.advance(5)
        self.assertEqual([[job["jid"] for job in each.jobs].count(jid) for each in (self.near, moved)], [1, 1])

    def test_a_key_deleted_anywhere_gets_no_later_job_and_soon_reads_nothing(self):
        old_key = self.far._session.publishes
        self.a.delete_key("far")
        self.assertEqual(self.ping(self.a, "side:*", tgt_type="grain"), ["near"])
        self.assertEqual(self.b.keys(), ["near"])
        self.assertRaises(KeyPending, self.b.wait, self.far.request("_file_envs"))
        self.advance(4)
        self.assertEqual((self.ping(self.b), self.far.jobs), (["near"], []))
        self.assertRaises(AuthenticationError, old_key.open, self.near._session.publishes.seal(b""))
        self.assertEqual([len(master.fired("key")) for master in (self.a, self.b)], [1, 1])
        self.assertEqual(self.a.keys("minions_pre"), ["far"])

    def test_a_master_that_has_not_heard_of_a_deletion_cannot_publish_past_it(self):
        self.a.parts.cluster.link._hang_up()
        self.b.parts.cluster.store.keys.remove(KeyState.ACCEPTED, "far")
        self.assertEqual((self.ping(self.a), self.far.jobs), (["near"], []))

    def test_a_job_for_a_redeployed_id_reaches_only_the_new_key(self):
        self.b.delete_key("far")
        self.advance(0.5)
        successor = self.enrol(self.a, "far", key=key_for("successor"))
        self.assertEqual(self.ping(self.b, seconds=2), ["far", "near"])
        self.assertEqual((len(successor.jobs), self.far.jobs), (1, []))
        self.assertEqual(self.b.wait(self.b.parts.minions.data.grains("far")), {"id": "far"})

    def test_a_job_that_rotations_cost_a_slow_minion_is_sent_again(self):
        split = self.enrol(self.b, "split", subscribes_at=self.a)
        self.a.delete_key("near")
        self.advance(5)
        split.stall()
        jid = self.a.publish("split", "test.ping")
        self.a.delete_key("far")
        self.advance(8)
        self.assertEqual(len(self.b.fired("key")), 2)
        split.stall(False)
        self.advance(8)
        self.assertEqual(([job["jid"] for job in split.jobs], self.a.returns(jid)), ([jid], {"split": True}))


class ZeroMQFleetTests(OneFleetTests):
    transport = "zeromq"


class SharedStateTests(ClusterCase):
    def test_minion_data_is_shared_and_a_tool_clears_it_everywhere(self):
        a, b = self.start()
        far, near = self.enrol(b, "far", grains={"side": "b"}), self.enrol(a, "near")
        b.wait(far.request("_mine", data={"ip": "10.0.0.2"}))
        self.assertEqual(self.ping(a, "side:b", tgt_type="grain"), ["far"])
        self.assertEqual(a.wait(near.request("_mine_get", tgt="*", fun="ip")), {"far": "10.0.0.2"})
        (a.cache / "mine/far.p").unlink()
        self.advance(1)
        self.assertEqual(b.wait(far.request("_mine_get", tgt="*", fun="ip")), {})

    def test_an_event_is_reacted_to_once(self):
        reaction = self.folder / "react.sls"
        reaction.write_text("ping: {local.test.echo: [{tgt: near}, {arg: [reacted]}]}")
        a, b = self.start(reactor=[{"site/alarm": [str(reaction)]}, {"salt/job/*/ret/far": [str(reaction)]}])
        near, far = self.enrol(a, "near"), self.enrol(b, "far")
        b.wait(far.fire("site/alarm", {}))
        self.ping(a, "far", seconds=2)
        self.assertEqual([job["arg"] for job in near.jobs], [["reacted"]] * 2)
        self.assertEqual([event.origin for event in a.events if event.tag == "site/alarm"], [Origin.CLUSTER])

    def test_the_schedule_runs_on_the_leader_and_moves_with_the_lease(self):
        a, b = self.start(schedule={"beat": {"function": "event.send", "args": ["site/beat"], "seconds": 2}})

        def own_beats(master):
            return sum(event.tag == "site/beat" and event.origin is not Origin.CLUSTER for event in master.events)

        self.advance(4)
        self.assertEqual((own_beats(a) >= 2, own_beats(b)), (True, 0))
        before = own_beats(a)
        self.cut_off(a)
        self.let_database_time_pass()
        self.advance(5)
        self.assertEqual((own_beats(a), own_beats(b) >= 2), (before, True))

    def test_a_held_job_goes_once_to_minions_that_come_back_anywhere(self):
        a, b, c = self.start(3)
        for id in ("one", "two"):
            (a.pki / "minions" / id).write_text(key_for(id).public.pem)
        jid = a.publish("*", "test.ping", metadata={"hold": 600})
        self.advance(0.5)
        self.assertEqual(list(held(c)), [jid])
        a.stop()
        minions = [b.minion("one"), c.minion("two")]
        for minion in minions:
            minion.serve(minion.run)
        self.advance(5)
        self.assertEqual([[job["jid"] for job in minion.jobs] for minion in minions], [[jid], [jid]])
        self.assertEqual(held(b) | held(c), {})

    def test_a_batch_runs_on_the_leader_and_outlasts_it(self):
        a, b = self.start()
        minions = [self.enrol(b, id) for id in ("one", "two", "three")]
        jid = "20300101000000000000"
        state = {"jid": jid, "fun": "test.ping", "arg": [], "driver": "master", "batch_size": 1, "user": "root"}
        state |= {"pending": ["one", "two", "three"], "active": {}, "done": {}, "failed": {}, "batch_wait": 3}
        BatchFiles(b.cache, "sha256").write(jid, state | {"all_minions": state["pending"]}, is_active=True, sync=False)
        b.parts.base.events.fire(f"salt/batch/{jid}/new", {}, Origin.TOOL)
        self.advance(2)
        self.assertEqual([len(minion.jobs) for minion in minions], [1, 0, 0])
        self.assertEqual({event.origin for event in b.events if event.tag.endswith("/progress")}, {Origin.CLUSTER})
        a.stop()
        self.advance(10)
        self.assertEqual([len(minion.jobs) for minion in minions], [1, 1, 1])
        self.assertEqual(len(b.fired(f"salt/batch/{jid}/complete")), 1)

    def test_two_masters_never_make_the_same_jid(self):
        a, b = self.start()
        jids = [master.parts.jobs.cache.new_jid() for master in (a, b) for _ in range(200)]
        self.assertEqual(len(set(jids)), 400)

    def test_of_two_keys_that_race_for_an_id_one_is_accepted(self):
        a, b = self.start(auto_accept=True)
        b.parts.cluster.link._hang_up()
        a.wait(a.minion("web").sign_in())
        self.assertRaises(KeyPending, b.wait, b.minion("web", key=key_for("successor")).sign_in())
        self.advance(0.5)
        self.assertEqual((b.pki / "minions/web").read_text().strip(), key_for("web").public.pem)

    def test_a_passphrase_keeps_secrets_out_of_the_database(self):
        a, b = self.start(ours={"database_passphrase": "open sesame"})
        self.enrol(b, "far", grains={"marker": "in-the-grains"})
        self.assertEqual(self.ping(a, "marker:in-the-grains", tgt_type="grain"), ["far"])
        stored = b"".join(value for (value,) in sql("SELECT value FROM records WHERE value IS NOT NULL"))
        for secret in (b"PRIVATE KEY", b"in-the-grains", a.parts.keys.fleet.current.key.encode()):
            self.assertNotIn(secret, stored)


class RecordTests(ClusterCase):
    def test_each_master_knows_what_the_other_saw(self):
        a, b = self.start()
        self.enrol(a, "web").functions["state.apply"] = lambda: 1 / 0
        self.enrol(b, "db").functions["state.apply"] = dict
        b.publish("*", "state.apply")
        self.advance(2.5)
        a.stop()
        self.assertEqual(list(b.runner("record.minions", "failed")), ["web"])
        [job] = b.runner("record.jobs")
        self.assertEqual((job["reached"], job["failed"], job["succeeded"]), (2, 1, 1))
