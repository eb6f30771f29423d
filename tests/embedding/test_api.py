"""What an embedding application asks of its master."""

from pathlib import Path

from twisted.internet.defer import CancelledError, Deferred, succeed

from tmaster.client import CallFailed, MasterDown, NoMinions, Order, Status
from tmaster.client.minion import KeyPending, KeyRefused
from tmaster.embedding import Identity, api
from tmaster.errors import AuthorizationError, BadMessage, LimitExceeded
from tmaster.testing import key_for

from .support import EmbeddedCase, finger


def statuses(results):
    return {minion: result.status for minion, result in results.items()}


class JobTests(EmbeddedCase):
    def setUp(self):
        self.start(publisher_acl_blacklist={"modules": ["cmd.run"]})
        self.web, self.db = self.master.enrol("web", grains={"role": "web"}), self.master.enrol("db")

    def slow(self, minion):
        answer = Deferred()
        minion.functions["test.ping"] = lambda: answer
        return answer

    def test_run_goes_through_the_gate(self):
        results = self.wait(self.service.run("*", "test.echo", text="hello"))
        self.assertEqual({minion: one.value for minion, one in results.items()}, {"web": "hello", "db": "hello"})
        self.refusal(AuthorizationError, self.service.run("*", "cmd.run", "true"))
        sent, refused = self.audited()
        self.assertEqual((sent["user"], sent["jid"], refused["outcome"]), ("embedded", results["db"].jid, "refused"))

    def test_each_minion_gets_a_status(self):
        self.db.functions["test.ping"] = lambda: 1 / 0
        self.wait(self.master.enrol("gone").close())
        mute = self.master.enrol("mute")
        self.slow(mute)
        mute.functions["saltutil.find_job"] = lambda jid: {}
        results = self.wait(self.service.run(["web", "db", "gone", "mute", "nobody"], "test.ping"))
        expected = {"web": Status.SUCCEEDED, "db": Status.FAILED, "gone": Status.AWAY, "mute": Status.SILENT}
        self.assertEqual(statuses(results), expected | {"nobody": Status.UNKNOWN})

    def test_follow_gives_results_as_they_arrive_and_waits_for_a_busy_minion(self):
        answer = self.slow(self.db)
        self.db.functions["saltutil.find_job"] = lambda jid: {"jid": jid}
        results, ended = self.read(self.service.follow(Order("*", "test.ping"), timeout=1))
        self.master.advance(15)
        self.assertEqual([one.minion for one in results], ["web"])
        answer.callback("at last")
        self.wait(ended)
        self.assertEqual([one.value for one in results], [True, "at last"])

    def test_leaving_early_ends_the_wait(self):
        self.slow(self.db)
        with self.service.follow(Order("*", "test.ping")) as results:
            self.assertEqual(self.wait(anext(results)).minion, "web")
        running = self.service.run("db", "test.ping")
        running.cancel()
        self.failureResultOf(running, CancelledError)
        self.master.advance(6)
        self.assertNotIn("saltutil.find_job", [job["fun"] for job in self.db.jobs])

    def test_target_types_and_metadata(self):
        job = self.wait(self.service.publish(Order("role:web", "test.ping", target_type="grain", metadata={"a": 1})))
        self.assertEqual(statuses(self.wait(self.service.results(job, timeout=5))), {"web": Status.SUCCEEDED})
        self.assertEqual(self.web.jobs[-1]["metadata"], {"a": 1})

    def test_bad_orders_send_nothing(self):
        self.refusal(NoMinions, self.service.run("nobody", "test.ping"))
        self.refusal(NoMinions, self.service.publish(Order("nobody", "test.ping")))
        self.refusal(NoMinions, self.read(self.service.follow(Order("nobody", "test.ping")))[1])
        self.assertIn("Path", self.refusal(BadMessage, self.service.run("*", "test.echo", Path("/"))))
        self.refusal(BadMessage, self.service.publish(Order("*", "test.echo", "one word")))
        self.assertEqual(self.master.fired("salt/job/*"), [])

    def test_held_jobs_and_presence(self):
        self.wait(self.db.close())
        self.assertEqual(self.wait(self.service.connected()), {"web": "127.0.0.1"})
        kept = self.wait(self.service.publish(Order("db", "test.echo", ["kept"], hold=600)))
        (dropped,), _ = self.read(self.service.follow(Order("db", "test.echo", ["dropped"], hold=600)))
        self.assertEqual(dropped.status, Status.HELD)
        self.assertIs(self.wait(self.service.cancel_held(dropped.jid)), True)
        self.assertEqual([job[:3] for job in self.wait(self.service.held())], [(kept.jid, "test.echo", ["db"])])
        self.assertEqual(statuses(self.wait(self.service.results(kept, timeout=1))), {"db": Status.SILENT})
        results = self.service.results(kept, timeout=100)
        self.master.enrol("db")
        self.assertEqual(self.wait(results)["db"].value, "kept")

    def test_a_stop_ends_calls_and_streams(self):
        self.slow(self.db)
        running = self.service.run("db", "test.ping")
        _, following = self.read(self.service.follow(Order("db", "test.ping")))
        events, listening = self.read(self.service.events("salt/job/*/new"))
        self.service.publish(Order("web", "test.ping"))
        self.master.stop()
        self.failureResultOf(running, MasterDown)
        self.failureResultOf(following, MasterDown)
        self.successResultOf(listening)
        self.assertEqual(events[-1].data["tgt"], "web")
        self.assertIn("stopped", self.refusal(MasterDown, self.service.connected()))
        self.assertRaises(MasterDown, self.service.events)


class EventTests(EmbeddedCase):
    def setUp(self):
        self.start()
        self.fire = self.parts.base.events.fire

    def test_matching_events_come_as_copies_on_a_later_turn(self):
        events, _ = self.read(self.service.events("app/*", "other"))
        for tag in ("app/one", "ignored", "other"):
            self.fire(tag, {"list": [1]})
        self.assertEqual(events, [])
        self.master.advance(0)
        self.assertEqual([event.tag for event in events], ["app/one", "other"])
        events[0].data["list"].clear()
        self.assertEqual(self.master.fired("app/one")[0]["list"], [1])
        self.assertEqual(self.audited()[-1]["patterns"], ["app/*", "other"])

    def test_a_slow_reader_gets_what_fitted_and_is_then_told(self):
        self.patch(api, "MAX_UNREAD_BYTES", 2500)
        by_count, by_size = self.service.events("small", limit=3), self.service.events("large")
        for number in range(5):
            self.fire("small", {"n": number})
            self.fire("large", {"n": number, "text": "x" * 1000})
        for stream in (by_count, by_size):
            events, ended = self.read(stream)
            self.failureResultOf(ended, LimitExceeded)
            self.assertEqual([event.data["n"] for event in events], [0, 1, 2])

    def test_a_cancelled_read_loses_nothing_and_closing_ends_the_iteration(self):
        stream = self.service.events("app")
        reading = anext(stream)
        reading.cancel()
        self.failureResultOf(reading, CancelledError)
        self.fire("app", {})
        events, ended = self.read(stream)
        stream.close()
        self.fire("app", {})
        self.successResultOf(ended)
        self.assertEqual(len(events), 1)


class KeyTests(EmbeddedCase):
    def setUp(self):
        self.start()

    def knock(self, *ids):
        for id in ids:
            self.refusal(KeyPending, self.master.minion(id).sign_in())

    def states(self):
        return {key.minion: key.state for key in self.wait(self.service.keys.list())}

    def test_accept_by_fingerprint(self):
        self.knock("a", "b", "c")
        first = self.wait(self.service.keys.list("pending"))[0]
        self.assertEqual(first[:4], ("a", "pending", finger("a"), "127.0.0.1"))
        given = {"a": finger("a").upper(), "b": finger("a"), "c": "", "absent": finger("a")}
        self.assertEqual(self.wait(self.service.keys.accept(given)), ["a"])
        self.assertEqual(self.wait(self.service.keys.accept({"a": finger("b")})), [])
        self.refusal(TypeError, self.service.keys.accept({"b": None}))
        self.assertEqual(self.states(), {"a": "accepted", "b": "pending", "c": "pending"})
        self.assertEqual(self.wait(self.service.keys.list("rejected")), [])
        self.refusal(ValueError, self.service.keys.list("minions"))

    def test_reject_and_delete_take_no_globs(self):
        self.knock("a", "b")
        self.master.enrol("c")
        self.assertEqual(self.wait(self.service.keys.reject("a", "c", "*")), ["a", "c"])
        self.wait(self.service.keys.delete("a", "*", "b,c"))
        self.assertEqual(self.states(), {"b": "pending", "c": "rejected"})
        calls = [entry["calls"][0]["fun"] for entry in self.audited()]
        self.assertEqual(calls, ["key.reject_dict", "key.delete_dict", "key.details"])

    def test_preseed(self):
        self.refusal(KeyPending, self.master.minion("a", key=key_for("b")).sign_in())
        as_saved = "\ufeff" + key_for("a").public.pem.replace("\n", "\r\n")
        for _ in range(2):
            self.wait(self.service.keys.preseed({"a": as_saved}))
        self.assertEqual(self.states(), {"a": "accepted"})
        self.wait(self.master.minion("a").sign_in())
        self.refusal(KeyRefused, self.master.minion("a", key=key_for("b")).sign_in())

    def test_one_bad_seed_stores_none(self):
        self.master.enrol("a")
        self.knock("b")
        self.wait(self.service.keys.reject("b"))
        pem, private = key_for("c").public.pem, key_for("c").to_pem().decode()
        bad = {"a": (pem, "another"), "b": (pem, "rejected"), "../x": (pem, "id"), "d": (private, "not a public key")}
        for id, (key, reason) in bad.items():
            self.assertIn(reason, self.refusal(CallFailed, self.service.keys.preseed({"c": pem, id: key})))
        self.assertEqual(self.states(), {"a": "accepted", "b": "rejected"})
        self.assertNotIn(private.splitlines()[2], repr([self.audited(), self.master.fired("*")]))


class CallableTests(EmbeddedCase):
    def setUp(self):
        self.start(external_auth={"staff": {"ops%": ["@runner"]}}, ext_pillar=[{"listed": {"colour": "red"}}])

    def test_runners_of_each_kind(self):
        async def later(number):
            return await succeed(number + 1)

        self.service.add_runner("app.later", later)
        self.service.add_runner("app.deferred", lambda number: succeed(number + 1))
        self.service.add_runner("app.blocking", lambda number: number + 1, blocking=True)
        for name in ("app.later", "app.deferred", "app.blocking"):
            self.assertEqual(self.wait(self.service.runner(name, number=1)), 2)
        self.assertIn("Usage: app.later(number)", self.refusal(CallFailed, self.service.runner("app.later")))
        self.assertRaises(ValueError, self.service.add_runner, "app.other", later, blocking=True)

    def test_mistakes_in_registering_are_refused(self):
        self.assertRaises(ValueError, self.service.add_runner, "master.reload", lambda: None)
        self.assertRaises(ValueError, self.service.add_runner, "app.x", lambda call: None)
        self.assertRaises(BadMessage, self.service.add_runner, "undotted", lambda: None)
        self.assertRaises(TypeError, self.service.add_pillar, "app", {"a": 1})
        self.assertRaises(ValueError, self.service.add_auth, "unlisted", lambda name, password: True)

    def test_a_failing_runner_and_a_secret_one(self):
        self.service.add_runner("app.fail", lambda: 1 / 0)
        self.service.add_runner("app.secret", lambda: "marker", secret=True)
        self.assertIn("ZeroDivisionError", self.refusal(CallFailed, self.service.runner("app.fail")))
        self.assertEqual(len(self.flushLoggedErrors(ZeroDivisionError)), 1)
        self.assertEqual(self.wait(self.service.runner("app.secret")), "marker")
        self.assertNotIn("marker", repr(self.master.fired("*")))

    def test_pillars_before_and_after_the_start(self):
        async def last(minion, pillar, grains):
            return {"summary": f"{minion} {pillar['colour']} {grains['os']}"}

        self.master.stop()
        self.master.service.add_pillar("listed", lambda minion, pillar, colour: {"colour": colour})
        minion = self.master.start().enrol("web", grains={"os": "Plan9"})
        self.assertEqual(minion.pillar, {"colour": "red"})
        self.master.service.add_pillar("last", last)
        self.assertEqual(self.wait(minion.refresh_pillar())["summary"], "web red Plan9")

    def test_an_auth_back_end(self):
        self.service.add_auth("staff", lambda name, password: password == "right" and Identity(["ops"]))
        token = self.master.command("mk_token", eauth="staff", username="ada", password="right")
        self.assertEqual((token["name"], token["groups"]), ("ada", ["ops"]))
        self.assertFalse(self.master.command("mk_token", eauth="staff", username="ada", password="wrong"))

    def test_looking_is_audited_but_makes_no_job(self):
        for name, args in (("master.status", ()), ("master.minions", ()), ("master.preview", "*"), ("held.list", ())):
            self.wait(self.service.runner(name, *args))
        self.wait(self.service.wheel("key.details"))
        self.assertEqual(len(self.audited()), 5)
        self.wait(self.service.runner("test.arg", 1))
        jobs = self.wait(self.service.runner("jobs.list_jobs"))
        self.assertEqual([job["Function"] for job in jobs.values()], ["runner.test.arg"])
