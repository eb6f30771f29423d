import itertools
import signal

from tmaster.app.daemon.process import prepare_keys
from tmaster.client.minion import KeyPending
from tmaster.errors import ConfigError, LimitExceeded, StorageError
from tmaster.fleet.events import Origin
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.peer import Peer
from tmaster.testing import key_for

from .support import ClusterCase, in_files, server, sql


class OutageTests(ClusterCase):
    def setUp(self):
        super().setUp()
        self.a, self.b = self.start()
        self.near, self.far = self.enrol(self.a, "near"), self.enrol(self.b, "far")

    def test_a_master_that_is_cut_off_admits_nobody_and_then_catches_up(self):
        self.cut_off(self.b)
        self.advance(0.5)
        self.assertEqual(
            [each.parts.cluster.link.problems() for each in self.masters], [[], ["the database is out of reach"]]
        )
        self.assertRaises(AssertionError, self.b.publish, "*", "test.ping")
        earlier = self.a.publish("*", "test.ping")
        self.a.delete_key("far")
        later = self.a.publish("*", "test.echo", "later")
        asking = self.far.request("_file_envs")
        self.advance(2)
        self.assertNoResult(asking)
        self.reconnect(self.b)
        self.assertRaises(KeyPending, self.b.wait, asking)
        self.assertNotIn(later, [job["jid"] for job in self.far.jobs])
        self.assertEqual(self.b.parts.cluster.link.problems(), [])
        self.assertEqual([len(self.b.fired(f"salt/job/{jid}/ret/near")) for jid in (earlier, later)], [1, 1])

    def test_what_happens_while_the_database_is_down_is_neither_acknowledged_nor_lost(self):
        server().stop(signal.SIGQUIT)
        try:
            returning = self.far.request("_return", jid="20300101000000000000", fun="test.ping", **{"return": 7})
            self.a.parts.base.events.fire("site/news", {})
            self.b.delete_key("near")
            self.advance(2)
            self.assertNoResult(returning)
            self.assertTrue(all(each.parts.cluster.link.problems() for each in self.masters))
        finally:
            server().start()
        self.b.wait(returning)
        self.advance(1)
        self.assertEqual(in_files(self.a.cache, "20300101000000000000")["far"]["return"], 7)
        self.assertEqual((len(self.b.fired("site/news")), self.a.keys()), (1, ["far"]))
        self.assertEqual((self.ping(self.a, seconds=2), self.near.jobs), (["far"], []))

    def test_a_write_whose_answer_is_lost_counts_once(self):
        database = self.b.parts.cluster.store.database
        query, spoilt = database.query, {"store_jobs", "post_messages"}

        def losing_answers(statement, values=()):
            rows = query(statement, values)
            if name := next((name for name in spoilt if name in statement), None):
                spoilt.remove(name)
                raise StorageError("database: the connection was closed")
            return rows

        database.query = losing_answers
        self.b.parts.base.events.fire("site/news", {})
        jid = self.a.publish("far", "test.ping")
        self.advance(2)
        for master, origin in ((self.a, Origin.CLUSTER), (self.b, Origin.MASTER)):
            tags = ("site/news", f"salt/job/{jid}/ret/far")
            self.assertEqual([event.origin for event in master.events if event.tag in tags], [origin] * 2)
            self.assertEqual(list(in_files(master.cache, jid)), ["far"])
        self.assertEqual(spoilt, set())

    def test_a_publish_that_meets_a_failure_goes_out_once_afterwards(self):
        database = self.b.parts.cluster.store.database
        query, failures = database.query, [StorageError("database: the connection was closed")] * 3

        def failing(statement, values=()):
            if failures and "post_messages" in statement:
                raise failures.pop()
            return query(statement, values)

        database.query = failing
        self.b.parts.base.events.fire("site/news", {})
        self.advance(0.1)
        self.assertEqual(self.ping(self.b, seconds=2), ["far", "near"])
        self.assertEqual(self.a.parts.base.metrics.counters["publishes_total"].value(), 1)
        self.assertEqual((failures, len(self.a.fired("site/news"))), ([], 1))

    def test_a_read_that_fails_in_an_unforeseen_way_holds_up_no_later_job(self):
        link = self.b.parts.cluster.link
        broken = self.patch(link._feed, "pull", lambda: 1 / 0)
        self.assertIs(self.b.wait(link.catch_up()), False)
        broken.restore()
        self.assertEqual(len(self.flushLoggedErrors(ZeroDivisionError)), 1)
        self.advance(0.5)
        self.assertEqual(self.ping(self.b), ["far", "near"])

    def test_a_publish_gives_up_once_the_master_no_longer_follows(self):
        self.b.wait(self.b.parts.cluster.link.stopService())
        self.b.publish("*", "test.ping")
        self.assertEqual(self.b.parts.base.metrics.counters["task_failures_total"].value("publish"), 1)

    def test_the_others_carry_on_without_the_leader(self):
        jid = self.a.publish("*", "test.ping")
        self.advance(0.5)
        self.cut_off(self.a)
        self.let_database_time_pass()
        self.b.delete_key("near")
        self.advance(5)
        self.assertEqual(sorted(self.b.runner("jobs.lookup_jid", jid)), ["far", "near"])
        self.assertEqual((len(self.b.fired("key")), self.ping(self.b)), (1, ["far"]))
        self.assertEqual([each.parts.cluster.link.is_leader() for each in self.masters], [False, True])

    def test_a_master_stops_and_fails_to_start_without_the_database(self):
        self.cut_off(self.b)
        self.b.parts.base.events.fire("site/news", {})
        self.far.request("_file_envs").addErrback(lambda failure: None)
        self.advance(0.5)
        self.b.stop()
        self.assertIn("not permitted to log in", str(self.assertRaises(StorageError, self.b.start)))

    def test_requests_that_wait_for_the_database_are_bounded(self):
        from tmaster.fleet.cluster import waiting

        self.patch(waiting, "MAX_WAITING", 2)
        self.cut_off(self.b)
        self.advance(0.5)
        asked = [self.far.request("_file_envs", timeout=5) for _ in range(3)]
        self.advance(0.5)
        metrics = self.b.parts.base.metrics
        self.assertEqual(metrics.gauges["requests_waiting"].read(), 2)
        self.assertEqual(metrics.counters["requests_unanswered_total"].value(), 1)
        self.reconnect(self.b)
        self.assertEqual([self.b.wait(each) for each in asked], [["base"]] * 3)

    def test_strangers_leave_room_for_minions_and_keep_to_their_rate(self):
        from tmaster.fleet.cluster import waiting

        self.patch(waiting, "MAX_WAITING", 8)
        self.cut_off(self.b)
        self.advance(0.5)
        answers, junk = [], pack({"enc": "aes", "version": 3, "load": bytes(250_000)})
        for _ in range(40):
            self.b.parts.receiver.request(Peer("192.0.2.7", 0), junk, answers.append, list)
        self.assertIn(b"tmaster.limits.stranger_rate", answers[-1])
        asked = [self.far.request("_file_envs") for _ in range(6)]
        self.advance(0.5)
        self.assertEqual(self.b.parts.base.metrics.gauges["requests_waiting"].read(), 8)
        self.reconnect(self.b)
        self.assertEqual([self.b.wait(each) for each in asked], [["base"]] * 6)

    def test_a_request_at_the_edge_of_the_rate_is_not_served_meanwhile(self):
        self.cut_off(self.b)
        self.advance(0.5)
        gate = self.b.parts.receiver
        asked = self.far.request("_file_envs")
        self.advance(0.2)
        body, answers, stranger = gate._sealed[-1].body, [], Peer("192.0.2.7", 0)
        rate, charges = gate._addresses.stranger_rate, itertools.count()

        def refuse_once(*_):
            if next(charges) == 0:
                raise LimitExceeded("too fast")

        self.patch(rate, "charge", refuse_once)
        gate.request(stranger, body, answers.append, list)
        self.advance(0.2)
        self.assertEqual(answers, [pack({"error": "too fast"})])
        self.reconnect(self.b)
        self.assertEqual(self.b.wait(asked), ["base"])

    def test_a_corrupt_copy_of_a_key_holds_up_no_job_and_is_mended(self):
        (self.b.pki / "minions/near").write_text("garbage")
        self.advance(8)
        self.assertEqual(self.ping(self.b, "far", seconds=2), ["far"])
        self.b.restart()
        self.assertEqual([sorted(each.parts.keys.directory.accepted()) for each in self.masters], [["far", "near"]] * 2)

    def test_a_restored_backup_brings_no_deleted_key_back(self):
        sql("CREATE TABLE backup AS SELECT * FROM records")
        self.a.delete_key("far")
        self.advance(5)
        old_key = self.far._session.publishes.key
        sql("DELETE FROM records; INSERT INTO records SELECT * FROM backup; DROP TABLE backup")
        for master in self.masters:
            self.cut_off(master)
            self.reconnect(master)
        self.advance(5)
        self.assertEqual([master.keys() for master in self.masters], [["near"], ["near"]])
        self.assertEqual((self.ping(self.b), self.far.jobs), (["near"], []))
        self.assertNotEqual(self.b.parts.keys.fleet.current.key, old_key)


class JoiningTests(ClusterCase):
    def test_a_master_that_was_down_tells_its_own_changes_from_the_others(self):
        a, b = self.start()
        near = self.enrol(a, "near")
        for id in ("gone-there", "gone-here"):
            (a.pki / "minions" / id).write_text(key_for("any").public.pem)
        self.advance(0.5)
        b.stop()
        a.delete_key("gone-there")
        (a.pki / "minions/new-there").write_text(key_for("any").public.pem)
        b.delete_key("gone-here")
        (b.pki / "minions/new-here").write_text(key_for("any").public.pem)
        jid = a.publish("near", "test.ping")
        self.advance(1)
        b.start()
        self.advance(1.5)
        self.assertEqual([each.keys() for each in (a, b)], [["near", "new-here", "new-there"]] * 2)
        self.assertEqual((list(in_files(b.cache, jid)), b.fired(f"salt/job/{jid}/*")), (["near"], []))
        self.assertEqual((self.ping(b, "near", seconds=2), len(near.jobs)), (["near"], 2))

    def test_a_newcomer_has_no_say_and_loses_nothing(self):
        (a,) = self.start(1)
        b = self.member("b")
        (b.pki / "minions").mkdir(parents=True)
        (b.pki / "minions/revoked-long-ago").write_text(key_for("any").public.pem)
        b.start()
        self.advance(0.5)
        self.assertEqual((a.keys(), b.keys(), b.keys("set-aside/minions")), ([], [], ["revoked-long-ago"]))

    def test_a_newcomer_has_the_key_pair_and_a_say_before_its_ports_open(self):
        (a,) = self.start(1)
        b = self.member("b")
        prepare_keys(b.service.config, None)
        self.assertEqual((b.pki / "master.pub").read_text(), (a.pki / "master.pub").read_text())
        (b.pki / "minions/seeded").write_text(key_for("any").public.pem)
        b.start()
        self.advance(0.5)
        self.assertEqual((a.keys(), b.keys()), (["seeded"], ["seeded"]))

    def test_a_master_with_another_key_pair_does_not_start(self):
        self.start(1)
        b = self.member("b")
        b.pki.mkdir(parents=True)
        (b.pki / "master.pem").write_bytes(key_for("any").to_pem())
        self.assertIn("move this pair aside", str(self.assertRaises(ConfigError, b.start)))
