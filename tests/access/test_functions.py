"""Runners and wheel functions behind the access check, and waiting for returns."""

from types import SimpleNamespace

from twisted.internet.defer import Deferred

from tmaster.access import JobRequest, calling
from tmaster.errors import TmasterError
from tmaster.sansio.targeting import Target

from .world import PASSWORD, AccessCase, login

PRIVATE = "-----BEGIN RSA PRIVATE KEY-----\nmarker-of-a-key"


class FunctionTests(AccessCase):
    def run_runner(self, fun, *args, **kwargs):
        reply = self.send("runner", fun=fun, kwarg={"arg": args, "kwarg": kwargs}, key=self.key(), wait=True)
        return reply["data"]["success"], reply["data"]["return"]

    def test_runner_answers_at_once_and_ends_with_an_event(self):
        self.start({"ada": ["@runner"]})
        result = Deferred()
        self.functions.add_runner("my.slow", lambda a, b: result)
        reply = self.send("runner", fun="my.slow", kwarg={"arg": [1], "kwarg": {"b": 2}}, **login())
        jid = reply["jid"]
        self.assertEqual((reply["tag"], self.tags()), (f"salt/run/{jid}", [f"salt/run/{jid}/new"]))
        result.callback("ok")
        data = {"fun": "runner.my.slow", "jid": jid, "user": "ada", "fun_args": [1, {"b": 2}]}
        data |= {"return": "ok", "success": True}
        self.assertEqual(self.events[1].data, {**data, "_stamp": self.events[1].data["_stamp"]})
        self.assertEqual(self.done(self.jobs.cache.returns(jid))["m_master"]["return"], data)

    def test_runner_returns(self):
        self.start(runner_returns=False)
        self.functions.add_runner("my.quick", lambda: True)
        self.assertEqual(self.run_runner("my.quick"), (True, True))
        self.assertEqual(self.done(self.jobs.cache.returns(self.events[-1].data["jid"])), {})

    def test_refusals(self):
        """CVE-2020-25592, CVE-2021-25281."""
        self.start({"ada": [".*"]})
        self.functions.add_runner("my.fun", lambda: self.fail("it ran"))
        self.functions.add_wheel("my.fun", lambda: self.fail("it ran"))
        token = self.send("mk_token", **login())["token"]
        for credentials, kind, ending in [
            ({}, "user", ""),
            ({"key": "wrong", "user": "root"}, "user", ""),
            ({"token": "0" * 64}, "token", "."),
            ({"token": token}, "token", " for user ada."),
            (login(password="wrong"), "eauth", " for user ada."),
            (login(), "eauth", " for user ada."),
        ]:
            message = f'Authentication failure of type "{kind}" occurred{ending}'
            for cmd in ("runner", "wheel"):
                reply = self.send(cmd, fun="my.fun", **credentials)
                self.assertEqual(reply, {"error": {"name": f"{kind.title()}AuthenticationError", "message": message}})
        self.assertEqual(self.send("wheel", fun="a.b.c", key=self.key())["error"]["name"], "SaltInvocationError")
        self.assertEqual(self.events, [])

    def test_wheel_parameters_at_the_top_level(self):
        self.start({"ada": ["@wheel"]})
        self.functions.add_wheel("my.echo", lambda **kwargs: kwargs)
        self.functions.add_wheel("my.bare", lambda: "bare")
        extra = {"client": "wheel", "__jid__": "1", **login()}
        self.assertEqual(self.send("wheel", fun="my.echo", key="k", **extra)["data"]["return"], {"key": "k"})
        self.assertEqual(
            self.send("wheel", fun="my.echo", key=self.key(), user="root", a=1)["data"]["return"], {"a": 1}
        )
        self.assertEqual(self.send("wheel", fun="my.bare", match="*", **extra)["data"]["return"], "bare")

    def test_failures_say_why(self):
        self.start()

        async def refuses(call, name: str, count=1):
            raise TmasterError("no luck")

        self.functions.add_runner("my.refuses", refuses)
        self.functions.add_runner("my.odd", lambda: object(), blocking=True)
        self.assertEqual(self.run_runner("my.none"), (False, "'my.none' is not available."))
        usage = "Passed invalid arguments: missing a required argument: 'name'. Usage: my.refuses(name, count=1)"
        self.assertEqual(self.run_runner("my.refuses"), (False, usage))
        self.assertIn("no luck", self.run_runner("my.refuses", "x")[1])
        self.assertIn("cannot pack", self.run_runner("my.odd")[1])
        self.assertEqual(len(self.flushLoggedErrors(TypeError)), 1)

    def test_call_context_and_fallback(self):
        self.start({"ada": [{"@my": ["outer"]}]})
        self.delivery.on_job = lambda job, minions: self.answer(job.jid, "db1", "pong")

        async def fallback(call, args, kwargs):
            call.retcode = 2
            return [call.kind, call.name, *args]

        async def outer(call):
            call.fire("progress", {})
            gathered = await call.gather(JobRequest(Target("db1"), "test.ping"))
            return [gathered.returns["db1"]["return"], await call.runner("site.inner", 1)]

        self.functions.set_fallback(SimpleNamespace(run=fallback, replaces=lambda kind, name: False))
        self.functions.add_runner("my.outer", outer)
        outcome = self.done(self.operations.run_runner(self.operator(), "my.outer"))
        self.assertEqual((outcome.value, outcome.success), (["pong", ["runner", "site.inner", 1]], False))
        self.assertEqual(self.delivery.jobs[0].user, "ada")
        self.assertIn(f"{outcome.tag}/progress", self.tags())

    def test_secrets_reach_the_caller_alone(self):
        """CVE-2021-25284."""
        self.start()
        self.functions.add_wheel("my.pair", lambda: {"half": PRIVATE, "pub": "public"})
        self.functions.add_wheel("my.values", lambda: ["marker-of-a-value"], secret=True)
        self.functions.add_runner("my.enter", lambda name, password, extra=None: True)
        self.assertEqual(self.send("wheel", fun="my.pair", key=self.key())["data"]["return"]["half"], PRIVATE)
        self.assertEqual(self.send("wheel", fun="my.values", key=self.key())["data"]["return"], ["marker-of-a-value"])
        self.assertEqual(self.run_runner("my.enter", "ada", PASSWORD, extra={"api_token": PASSWORD}), (True, True))
        self.functions.add_runner("my.quote", lambda password: int(password))
        self.assertEqual(
            self.run_runner("my.quote", PASSWORD), (False, "Exception occurred in runner my.quote: ValueError")
        )
        self.assert_kept_secret("marker-of-a")

    def test_a_token_rides_beside_its_event_only_for_a_stock_tool(self):
        self.start()
        self.functions.add_runner("auth.mk_token", lambda: {"token": "marker-of-a-token"}, secret=True)
        self.assertEqual(self.run_runner("auth.mk_token"), (True, {"token": "marker-of-a-token"}))
        self.assert_kept_secret("marker-of-a-token")
        self.assertIsNone(self.events[-1].secret)
        self.send("runner", fun="auth.mk_token", key=self.key())
        self.assertEqual(self.events[-1].secret.fields, {"return": {"token": "marker-of-a-token"}})
        self.assert_kept_secret("marker-of-a-token")

    def test_runners_take_turns_and_end_when_the_master_stops(self):
        self.start(tmaster={"limits": {"running_functions": 2}})
        self.patch(calling, "MAX_WAITING_CALLS", 3)
        running = []
        self.functions.add_runner("my.slow", lambda: running.append(Deferred()) or running[-1])
        replies = [self.send("runner", fun="my.slow", key=self.key()) for _ in range(6)]
        self.assertEqual((len(running), ["error" in reply for reply in replies]), (2, [False] * 5 + [True]))
        running[0].callback(None)
        self.stop()
        self.assertEqual(len(running), 3)
        ends = [event.data["success"] for event in self.events if event.tag.endswith("/ret")]
        self.assertEqual(ends, [True] + [False] * 4)

    def test_a_minions_runner_is_neither_refused_nor_behind_long_ones(self):
        self.start(tmaster={"limits": {"running_functions": 1}}, peer_run={"web1": ["my.*"]})
        self.patch(calling, "MAX_WAITING_CALLS", 1)
        held = Deferred()
        self.functions.add_runner("my.slow", Deferred)
        self.functions.add_runner("my.give", lambda which: held if which == 0 else which)
        for _ in range(2):
            self.send("runner", fun="my.slow", key=self.key())
        asked = [self.asking("web1", "minion_runner", fun="my.give", arg=[number]) for number in range(4)]
        held.callback(0)
        self.assertEqual([self.done(each) for each in asked], [0, 1, 2, 3])

    def test_a_long_queue_of_quick_runners_drains(self):
        self.start(tmaster={"limits": {"running_functions": 1}}, job_cache=False)
        first, me = Deferred(), self.operations.system_operator("me")
        self.functions.add_runner("my.give", lambda which: first if which == 0 else which)
        started = [self.operations.start_function("runner", me, "my.give", [number]) for number in range(300)]
        first.callback(0)
        self.assertEqual([self.successResultOf(each.finished).value for each in started], list(range(300)))


class GatherTests(AccessCase):
    def gather(self, target, **options):
        order = JobRequest(Target(target), "test.ping")
        return Deferred.fromCoroutine(self.operations.gather(self.operations.system_operator("me"), order, **options))

    def test_waits_while_a_minion_is_at_work(self):
        self.start()
        seen = []
        pending = self.gather("*", on_return=lambda minion, data: seen.append(minion))
        jid = self.delivery.jobs[0].jid
        self.answer(jid, "web1", True)
        self.clock.advance(5)
        probe = self.delivery.jobs[1]
        self.assertEqual((probe.fun, probe.arg, probe.tgt), ("saltutil.find_job", [jid], ["db1", "web2"]))
        self.answer(probe.jid, "db1", {"jid": jid})
        self.clock.advance(10)
        self.assertNoResult(pending)
        self.answer(jid, "db1", True)
        self.assertEqual((self.done(pending).silent, seen), (["web2"], ["web1", "db1"]))

    def test_does_not_wait_for_those_away(self):
        self.start()
        self.delivery.absent = {"db1"}
        self.assertEqual(self.successResultOf(self.gather("db1")).silent, ["db1"])
        self.assertIsNone(self.successResultOf(self.gather("nobody")).jid)

    def test_learns_of_minions_below_syndics(self):
        self.start(order_masters=True)
        pending, jid = self.gather("below"), self.delivery.jobs[0].jid
        self.bus.fire(f"syndic/s/salt/job/{jid}/new", {"minions": ["below"]})
        self.clock.advance(5)
        self.assertNoResult(pending)
        self.answer(jid, "below", True)
        self.assertEqual(list(self.done(pending).returns), ["below"])

    def test_cancelling_leaves_no_timer(self):
        self.start()
        pending = self.gather("*")
        pending.cancel()
        self.failureResultOf(pending)
        self.clock.advance(1)
        self.assertEqual(self.clock.getDelayedCalls(), [])
