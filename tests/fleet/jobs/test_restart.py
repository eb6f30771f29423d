"""Jobs that are published while minions are on their way back, or during a drain."""

from collections import Counter

from twisted.internet.defer import Deferred

from tmaster.fleet.delivery.latecomers import EXPECTED_SECONDS, KEPT_SECONDS

from ...support import FleetCase, held


class RestartTests(FleetCase):
    def setUp(self):
        self.start()
        self.minions = {id: self.master.enrol(id, grains={"role": "web"}) for id in ("a", "b")}
        self.master.advance(3)

    def ran(self):
        return {
            id: [job["arg"][0] for job in one.jobs if job["fun"] == "test.echo"] for id, one in self.minions.items()
        }

    def runner(self, function, *args):
        return self.master.wait(self.master.service.runner(function, *args))

    def come_back(self, id):
        """As a new process, which remembers no job."""
        self.minions[id] = self.master.enrol(id, grains={"role": "web"})
        self.master.advance(3)

    def restart_without(self, id):
        self.master.stop()
        self.master.wait(self.minions[id].close())
        self.master.start()

    def test_jobs_from_the_first_moment_run_once_and_in_order(self):
        self.master.restart()
        self.master.publish("*", "test.echo", "one")
        self.master.publish("role:web", "test.echo", "two", tgt_type="grain")
        self.master.advance(10)
        self.master.publish("*", "test.echo", "three")
        self.master.advance(3)
        self.assertEqual(self.ran(), {id: ["one", "two", "three"] for id in "ab"})

    def test_a_slow_minion_gets_only_what_is_recent(self):
        self.restart_without("b")
        self.master.publish("*", "test.echo", "stale")
        self.master.advance(KEPT_SECONDS - 10)
        self.master.publish("*", "test.echo", "recent")
        self.master.advance(12)
        self.come_back("b")
        self.assertEqual(self.ran(), {"a": ["stale", "recent"], "b": ["recent"]})
        self.assertEqual(self.count("latecomers_missed_total"), 1)

    def test_nothing_is_kept_after_the_first_minute(self):
        self.restart_without("b")
        self.master.advance(EXPECTED_SECONDS + 2)
        self.master.publish("*", "test.echo", "late")
        self.come_back("b")
        self.assertEqual(self.ran(), {"a": ["late"], "b": []})

    def test_not_even_if_jobs_keep_coming(self):
        self.restart_without("b")
        for _ in range(EXPECTED_SECONDS // 20 + 2):
            jid = self.master.publish("*", "test.ping")
            self.master.advance(20)
        self.assertEqual(self.runner("master.silent", jid), {"b": "away"})

    def test_a_damaged_key_of_another_minion_changes_nothing(self):
        (self.pki / "minions/damaged").write_text("")
        self.restart_without("b")
        self.master.publish("*", "test.echo", "one")
        self.come_back("b")
        self.assertEqual(self.ran(), {"a": ["one"], "b": ["one"]})

    def test_nor_for_one_that_was_away_before_the_stop(self):
        self.master.wait(self.minions["b"].close())
        self.master.advance(1)
        self.master.restart()
        self.master.publish("*", "test.echo", "one")
        self.come_back("b")
        self.assertEqual(self.ran()["b"], [])

    def test_a_drain_names_running_jobs_and_keeps_new_ones_for_after_the_restart(self):
        self.minions["a"].functions["test.sleep"] = Deferred
        jid = self.master.publish("a", "test.sleep")
        self.minions["a"].functions["saltutil.running"] = lambda: [{"jid": jid, "fun": "test.sleep"}]
        self.minions["b"].functions["saltutil.running"] = list
        self.assertEqual(self.runner("master.drain"), {"running": {"a": [jid]}, "silent": []})
        kept = self.master.publish("*", "test.echo", "kept")
        self.master.advance(5)
        self.assertEqual(self.ran(), {"a": [], "b": []})
        self.assertEqual(Counter(self.runner("master.silent", kept).values()), {"held": 2})
        self.master.restart()
        self.master.advance(20)
        self.assertEqual((self.ran(), held(self.master)), ({"a": ["kept"], "b": ["kept"]}, {}))

    def test_a_drain_lets_a_runner_finish(self):
        self.runner("master.drain", 900, [])
        self.assertEqual(self.runner("manage.status"), {"up": ["a", "b"], "down": []})

    def test_a_drain_that_no_restart_follows_ends(self):
        for minion in self.minions.values():
            minion.functions["saltutil.running"] = list
        self.runner("master.drain", 5)
        self.master.publish("*", "test.echo", "kept")
        self.master.advance(15)
        self.assertEqual(self.ran(), {"a": ["kept"], "b": ["kept"]})


class ZeroMqRestartTests(RestartTests):
    transport = "zeromq"
