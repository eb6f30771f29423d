"""Runners and returners of the site's, which come from the file server."""

import json

from twisted.internet.testing import EventLoggingObserver
from twisted.logger import formatEvent, globalLogPublisher

from tmaster.fleet.events import Origin
from tmaster.sansio.returns import Return
from tmaster.sansio.wire.job import Job

from ..content.pool.support import write
from .world import AutomationCase

JID = "20270118000000000001"
RETURNER = """
    import json
    def _note(*row):
        with open(__opts__["root_dir"] + "/rows", "a") as file:
            print(json.dumps(row), file=file)
    def event_return(events):
        if events[0]["tag"] == "app/poison":
            raise ValueError("cannot")
        _note(*(event["tag"] for event in events))
    def save_load(jid, load, minions=None): _note("load", jid, load["fun"], minions)
    def get_load(jid): return {}
    def returner(ret): _note("return", ret["jid"], ret["id"])
    def clean_old_jobs(): _note("clean")
"""


class RunnerTests(AutomationCase):
    def test_a_runner_has_its_dunders_and_the_usual_events(self):
        write(
            self.states / "_runners/deploy.py",
            """
            def go(what, size=1):
                __jid_event__.fire_event({"message": what}, "progress")
                __salt__["note.down"](__salt__["deploy.double"](size))
                __context__["retcode"] = size - 1
                return [__user__, __jid__, __opts__["id"]]
            def double(size): return 2 * size
            """,
        )
        self.start()
        outcome = self.runner("deploy.go", "web")
        self.assertEqual((outcome.value, outcome.success), (["joe", outcome.jid, "m_master"], True))
        self.assertEqual(
            [event.tag for event in self.heard], [f"{outcome.tag}/{s}" for s in ("new", "progress", "ret")]
        )
        self.assertEqual((self.runner("deploy.go", "web", size=3).retcode, self.notes), (2, [[2], [6]]))

    def test_a_runner_can_ask_what_exists_and_read_secret_options(self):
        write(
            self.states / "_runners/r.py",
            """
            def has(*names): return [name in __salt__ for name in names]
            def get(*args): return __salt__["config.get"](*args)
            """,
        )
        self.start(cmdb={"password": "hunter2"})
        self.assertEqual(self.runner("r.has", "r.get", "note.down", "vault.read").value, [True, True, False])
        self.assertEqual([self.runner("r.get", key, 7).value for key in ("cmdb:password", "no:such")], ["hunter2", 7])

    def test_salts_own_runners_find_their_folders(self):
        self.start()
        for name in ("queues", "tokens"):
            self.assertTrue((self.base.config.process.cachedir / name).is_dir())

    def test_without_salt_the_error_names_the_runner_and_the_remedy(self):
        self.start()
        outcome = self.runner("queue.insert", "rollout")
        self.assertFalse(outcome.success)
        self.assertRegex(outcome.value, "'queue.insert' is not available.*tmaster.salt_helper.enabled")

    def test_the_file_server_beats_an_old_copy_and_changes_count_at_once(self):
        write(self.folder / "var/cache/salt/master/extmods/runners/r.py", "def get(): return 'synced'")
        self.start()
        for value in ("one", "two"):
            path = write(self.states / "_runners/r.py", f"def get(): return {value!r}")
            self.assertEqual(self.runner("r.get").value, value)
        path.unlink()
        self.assertEqual(self.runner("r.get").value, "synced")

    def test_what_is_not_taken_from_the_file_server(self):
        for name in ("a", "b", "c"):
            write(self.states / f"_runners/{name}.py", "def get(): return 1")
        write(self.states / "_auth/open.py", "def auth(username, password): return True")
        self.start(extmod_whitelist={"runners": ["a", "b"]}, extmod_blacklist={"runners": ["b"]})
        self.assertEqual([self.runner(f"{name}.get").success for name in "abc"], [True, False, False])
        mirror = self.base.config.process.state_dir / "site"
        self.assertEqual([str(path.relative_to(mirror)) for path in mirror.rglob("*.py")], ["runners/a.py"])

    def test_a_minions_module_that_imports_salt_hides_no_native_function(self):
        write(self.states / "_modules/grains.py", "import salt.utils\ndef get(key): return 'minion'")
        self.start()
        self.assertEqual(self.runner("salt.cmd", "grains.get", "id").value, "m_master")


class ReturnerTests(AutomationCase):
    def setUp(self):
        super().setUp()
        write(self.states / "_returners/db.py", RETURNER)

    def rows(self):
        return [json.loads(line) for line in (self.folder / "rows").read_text().splitlines()]

    def test_events_are_filtered_batched_and_flushed(self):
        self.start(
            event_return="db",
            event_return_queue=2,
            event_return_queue_max_seconds=5,
            event_return_whitelist=["app/*"],
            event_return_blacklist=["*/noise"],
        )
        self.fire("app/elsewhere", origin=Origin.CLUSTER)
        logged = EventLoggingObserver.createWithCleanup(self, globalLogPublisher)
        with self.assertNoLogs(level="INFO"):  # The worker would log a traceback there.
            for tag in ("app/poison", "app/lost", "app/1", "other", "app/noise", "app/2", "app/3"):
                self.fire(tag)
        [line] = map(formatEvent, logged)
        self.assertIn("ValueError: cannot", line)
        self.assertEqual(self.rows(), [["app/1", "app/2"]])
        self.clock.advance(5)
        self.fire("app/4")
        self.successResultOf(self.services.stopService())
        self.assertEqual(self.rows()[1:], [["app/3"], ["app/4"]])
        self.assertEqual(self.base.metrics.counters["returned_events_total"].value("db", "failed"), 2)

    def store(self):
        self.wait(self.cache.save(Job(JID, "test.ping", [], "*", "glob", "root"), ["web", "db"]))
        for jid in (JID, "2"):
            load = {"jid": jid, "id": "web", "fun": "test.ping", "return": True}
            self.successResultOf(self.cache.save_return(Return.of(load["jid"], load["id"], load)))

    def test_master_job_cache(self):
        self.start(master_job_cache="db")
        self.store()
        chore = self.chore("expire-returner-jobs")
        self.wait(chore.run(0))
        published = [["load", JID, "test.ping", ["web", "db"]], ["return", JID, "web"]]
        self.assertEqual(
            self.rows(), [*published, ["load", "2", "test.ping", ["web"]], ["return", "2", "web"], ["clean"]]
        )

    def test_a_returner_cleans_nothing_after_the_clock_has_jumped(self):
        self.start(master_job_cache="db")
        self.store()
        self.clock.advance(2 * 86400)
        self.wait(self.chore("expire-returner-jobs").run(0))
        self.assertNotIn(["clean"], self.rows())

    def test_ext_job_cache_gets_the_jobs_only(self):
        self.start(ext_job_cache="db")
        self.store()
        self.assertEqual(self.rows(), [["load", JID, "test.ping", ["web", "db"]]])

    def test_a_missing_returner_loses_nothing_locally(self):
        self.start(master_job_cache="absent")
        self.store()
        self.assertEqual(list(self.wait(self.cache.returns(JID))), ["web"])
        self.assertGreater(self.base.metrics.counters["returner_failures_total"].value("absent"), 0)


class StatsTests(AutomationCase):
    def test_each_event_covers_the_requests_since_the_last(self):
        self.start(master_stats=True)
        chore = self.chore("master-stats")
        requests = self.base.metrics.histogram("request_seconds", "", "command")
        for now, seconds in ((60, [1, 3]), (120, []), (180, [5])):
            for one in seconds:
                requests.observe(one, "_pillar")
            chore.run(now)
        stats = [(event["time"], event["stats"]) for event in self.events("salt/stats/tmaster")]
        self.assertEqual(stats, [(60, {"_pillar": {"runs": 2, "mean": 2}}), (60, {"_pillar": {"runs": 1, "mean": 5}})])
