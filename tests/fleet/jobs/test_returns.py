import shutil

from twisted.internet.defer import Deferred

from tmaster.errors import BadMessage, StorageError
from tmaster.fleet.jobs.ids import time_of
from tmaster.sansio.wire.codec import unpack
from tmaster.storage.jobs import JobFilter
from tmaster.testing import MemoryMaster

from .world import JID, JobsTestCase


class ReturnTests(JobsTestCase):
    def test_is_on_disk_before_it_is_fired(self):
        self.build()
        self.save_job()
        on_disk = []
        self.bus.subscribe(lambda event: on_disk.append(self.stored()))
        self.send_return("web", {"a": b"\xff"})
        (event,) = self.heard
        self.assertEqual((event.tag, on_disk), (f"salt/job/{JID}/ret/web", [{"web": {"a": b"\xff"}}]))
        self.assertEqual((event.data["id"], event.data["return"]), ("web", {"a": b"\xff"}))
        self.assertEqual(event.data["_stamp"], "2027-01-15T08:00:00.000000")

    def test_large_one_is_whole_in_the_cache_and_for_the_masters_listeners(self):
        self.build()
        self.send_return("web", "x" * 2**21)
        (event,) = self.heard
        self.assertEqual((len(self.stored()["web"]), len(event.data["return"])), (2**21, 2**21))
        self.assertEqual(unpack(event.packed), event.data)

    def test_repeat_is_stored_and_fired_once(self):
        self.build()
        self.send_return("web", 1)
        self.send_return("web", 2)
        self.assertEqual((self.stored(), len(self.heard)), ({"web": 1}, 1))

    def test_failed_write_is_neither_acknowledged_nor_fired(self):
        self.build()
        jobs = self.config.process.cachedir / "jobs"
        shutil.rmtree(jobs)
        jobs.touch()
        self.failureResultOf(self.start_sending("web", "_return", {"jid": JID, "return": 1}), StorageError)
        self.assertEqual((self.heard, self.metrics.counters["returns_total"].value("not_stored")), ([], 1))
        jobs.unlink()
        self.send_return("web")
        self.assertEqual(self.stored(), {"web": True})

    def test_salt_call_gets_a_jid_and_a_job(self):
        self.build()
        self.send_return("web", jid="req", fun="test.echo", fun_args=["hi"])
        (job,) = self.wait(self.cache.search(JobFilter()))
        self.assertEqual((job.load["tgt"], job.load["arg"]), ("web", ["hi"]))
        self.assertEqual(self.tags(), [f"salt/job/{job.jid}/ret/web"])

    def test_odd_fields_cannot_break_the_listing_of_stock_tools(self):
        self.build()
        self.send_return("web", fun={"a": 1}, arg=5, kwargs=5, user=[], metadata=3)
        load = self.wait(self.cache.load(JID)).load
        self.assertEqual(
            load, {"jid": JID, "id": "web", "fun": "unknown-function", "arg": [], "tgt": "web", "tgt_type": "glob"}
        )

    def test_uncached_returns_are_only_fired(self):
        for settings, fields in [
            ({}, {"jid": "nocache"}),
            ({}, {"jid": "req", "nocache": True}),
            ({"job_cache": 0}, {}),
        ]:
            self.build(**settings)
            self.send_return("web", **fields)
            self.assertEqual((self.wait(self.cache.search(JobFilter())), len(self.heard)), ([], 1))

    def test_malformed_jid_is_refused(self):
        """CVE-2025-22242."""
        self.build()
        for jid in ("", "../x", "a/b", "1\n\n", 7, None, "1" * 200):
            self.assertRaises(BadMessage, self.send_return, "web", jid=jid)
            self.assertEqual((self.wait(self.cache.load(jid)), self.stored(jid)), (None, {}))

    def test_resource_only_by_its_owner_and_never_over_a_key(self):
        self.build()
        self.send_return("db", "forged", resource_id="switch")
        for other in ("db", "unregistered", "../up"):
            self.send_return("web", "forged", resource_id=other)
        self.assertRaises(BadMessage, self.send_return, "web", "forged", resource_id=["db"])
        self.send_return("web", "honest", resource_id="switch")
        self.assertEqual((self.stored(), self.tags()), ({"switch": "honest"}, [f"salt/job/{JID}/ret/switch"]))

    def test_cannot_end_or_widen_the_operators_wait(self):
        self.build()
        self.send_return("web", error={"name": "AuthorizationError"}, minions=["ghost"])
        self.assertEqual(self.heard[0].data.keys() & {"error", "minions"}, set())

    def test_intercepted_return_leaves_no_trace(self):
        self.build()
        self.jobs.returns.intercept(lambda minion, jid: (minion, jid) == ("web", JID))
        self.send_return("web")
        self.send_return("db")
        self.assertEqual((self.stored(), len(self.heard)), ({"db": True}, 1))

    def test_states_are_counted_and_failures_announced(self):
        self.build()
        states = {
            "file_|-a_|-/a_|-managed": {"result": False},
            "salt/job/1/ret/db_|-b_|-b_|-example": {"result": False},
            "pkg_|-c_|-c_|-installed": {"result": True, "changes": {"new": 1}},
            "pkg_|-d_|-d_|-installed": {"result": True, "changes": {}},
        }
        self.send_return("web", {"state.sls": states}, fun=["state.sls"], retcode={"state.sls": 2})
        self.assertEqual(self.tags()[1:], ["file.managed", f"salt/job/{JID}/sub/web/error/state.sls"])
        self.assertEqual(self.heard[2].data["return"], "Error: file.managed")
        counts = self.metrics.counters["state_results_total"].values
        self.assertEqual(counts, {("failed",): 2, ("changed",): 1, ("unchanged",): 1})

    def test_what_each_announcement_repeats_is_short(self):
        states = {f"file_|-{number}_|-/a_|-managed": {"result": False} for number in range(10)}
        for retcode, user, expected in ((2, "root", (2, "root")), ("x" * 50_000, "u" * 50_000, (1, "u" * 256))):
            self.build()
            self.send_return("web", states, fun="state.sls", retcode=retcode, user=user)
            self.assertEqual((self.heard[2].data["retcode"], self.heard[2].data["user"]), expected)
            self.assertLess(sum(len(event.packed) for event in self.heard[1:]), 10_000)


class SyndicTests(JobsTestCase):
    def forward(self, sender, *minions, load=None):
        results = {minion: {"return": "below", "retcode": 0, "id": "db", "jid": "1"} for minion in minions}
        entry = {"id": "../x", "jid": JID, "fun": "test.echo", "load": load or {}, "return": results}
        self.send(sender, "_syndic_return", {"load": [entry]})

    def test_nobody_is_one_without_order_masters(self):
        self.build(tmaster={"syndics": ["relay"]})
        self.forward("relay", "leaf")
        self.assertEqual((self.stored(), self.heard), ({}, []))

    def test_only_the_named_ones(self):
        self.build(order_masters=True, tmaster={"syndics": ["relay"]})
        self.forward("web", "forged")
        self.forward("relay", "leaf")
        self.assertEqual((self.stored(), self.tags()), ({"leaf": "below"}, [f"salt/job/{JID}/ret/leaf"]))

    def test_a_large_common_part_is_copied_for_few_returns_at_once(self):
        results = {f"leaf{number}": {"return": True} for number in range(10)}
        for arguments, at_once in (("short", 10), ("x" * 5_000_000, 2)):
            self.build(order_masters=True)
            stored = []
            self.patch(self.jobs.returns, "receive", lambda *_, stored=stored: stored.append(Deferred()) or stored[-1])
            load = {"jid": JID, "fun_args": [arguments], "return": results}
            sending = self.start_sending("relay", "_syndic_return", load)
            self.assertEqual(len(stored), at_once)
            for each in stored:
                each.callback(None)
            self.successResultOf(sending)
            self.assertEqual(len(stored), 10)

    def test_never_for_a_key_here_or_a_path(self):
        """CVE-2024-22231."""
        self.build(order_masters=True)
        self.forward("relay", "leaf", "relay", "db", "switch", "../up", ".load.p", "", 5)
        self.assertEqual(self.stored(), {"leaf": "below", "relay": "below"})
        self.assertEqual([path.name for path in (self.config.process.cachedir / "syndics").iterdir()], ["relay"])

    def test_lower_masters_record_is_kept_only_for_its_own_jobs(self):
        lower = {"fun": "cmd.run", "tgt": "l*", "key": "secret", "Minions": ["leaf"]}
        self.build(order_masters=True)
        self.forward("relay", "leaf", load=lower)
        job = self.wait(self.cache.load(JID))
        self.assertEqual((job.load["tgt"], job.minions, "key" in job.load), ("l*", ["leaf"], False))
        self.build(order_masters=True)
        self.save_job()
        self.forward("relay", "leaf", load=lower)
        self.assertEqual(self.wait(self.cache.load(JID)).load["fun"], "test.ping")


class CacheTests(JobsTestCase):
    def test_jids_rise_while_the_clock_stands_or_goes_back(self):
        self.build()
        jids = [self.cache.new_jid(), self.cache.new_jid()]
        self.clock.rightNow -= 60
        self.assertEqual([*jids, self.cache.new_jid()], [JID, JID[:-1] + "1", JID[:-1] + "2"])
        self.assertEqual((time_of(JID + "_7"), time_of("mine")), ("2027, Jan 15 08:00:00.000000", ""))

    def test_salt_run_of_3008_finds_its_folder(self):
        master = MemoryMaster(self.mktemp()).start()
        self.addCleanup(master.close)
        self.assertTrue((master.service.config.process.cachedir / "proc").is_dir())

    def test_credentials_are_not_stored(self):
        self.build()
        self.save_job(key="s3cret", kwargs={"password": "s3cret", "token": "s3cret", "eauth": "pam"})
        files = [path for path in self.config.process.cachedir.rglob("*") if path.is_file()]
        self.assertEqual([path for path in files if b"s3cret" in path.read_bytes()], [])
        self.assertEqual(self.wait(self.cache.load(JID)).load["kwargs"], {"eauth": "pam"})

    def test_runner_result(self):
        self.build(job_cache_store_endtime=True)
        data = {"fun": "runner.test.arg", "user": "ann", "return": 5}
        self.wait(self.cache.save_master_result(JID, data))
        job = self.wait(self.cache.load(JID))
        self.assertEqual((job.load["fun"], job.load["user"], job.endtime), ("runner.test.arg", "ann", time_of(JID)))
        self.assertEqual(self.stored(), {self.config.process.id: data})

    def test_expiry(self):
        for settings, kept in [({"keep_jobs_seconds": 60}, 0), ({"keep_jobs": 0.01}, 0), ({"keep_jobs_seconds": 0}, 1)]:
            self.build(**settings)
            self.save_job()
            self.clock.advance(30)
            self.wait(self.cache.expire(self.clock.seconds()))
            self.assertIsNotNone(self.wait(self.cache.load(JID)))
            for _ in range(2):
                self.clock.advance(16)
                self.wait(self.cache.expire(self.clock.seconds()))
            self.assertEqual(len(self.wait(self.cache.search(JobFilter()))), kept)

    def test_mirror_gets_jobs_and_new_returns(self):
        self.build()
        got = []

        class Mirror:
            async def save_load(self, jid, load, minions):
                got.append(minions)

            async def save_return(self, load):
                got.append((load["id"], load["return"]))

        self.cache.add_mirror(Mirror())
        self.save_job()
        self.send_return("web")
        self.send_return("web")
        self.assertEqual(got, [["web", "db"], ("web", True)])

    def test_waiting_counts_earlier_and_later_returns(self):
        self.build()
        self.send_return("web", 1)
        waiting = Deferred.fromCoroutine(self.jobs.waiter.collect(JID, ["web", "db"], 5))
        self.assertNoResult(waiting)
        self.send_return("db", 2)
        self.clock.advance(0)
        values = {minion: data["return"] for minion, data in self.successResultOf(waiting).items()}
        self.assertEqual((values, self.clock.getDelayedCalls()), ({"web": 1, "db": 2}, []))

    def test_waiting_ends_at_the_timeout(self):
        self.build()
        waiting = Deferred.fromCoroutine(self.jobs.waiter.collect(JID, ["web", "db"], 5))
        self.send_return("db")
        self.clock.advance(5)
        self.assertEqual(list(self.successResultOf(waiting)), ["db"])
