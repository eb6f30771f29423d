from tmaster.fleet.events import Origin

from .site import RIGHTS, WebCase


class Streams(WebCase):
    def fire(self, tag, data=None, origin=Origin.MASTER):
        self.parts.base.events.fire(tag, data or {}, origin)
        self.master.advance(0)

    def test_the_stream_has_salt_apis_form(self):
        self.serve()
        every, some = self.listen(), self.listen(path="/events?tag=b/")
        self.fire("a/1", {"n": 1})
        self.fire("b/1")
        self.assertEqual(every.response().headers["Content-Type"], "text/event-stream")
        self.assertRegex(
            every.response().body, rb'^retry: 400\ntag: a/1\ndata: {"tag": "a/1", "data": {"n": 1, .*}}\n\ntag'
        )
        self.assertEqual(some.tags(), ["b/1"])

    def test_returns_come_with_a_verdict_if_it_is_asked_for(self):
        self.serve()
        plain, judged = self.listen(), self.listen(path="/events?verdicts=1")
        self.fire("salt/job/1/ret/web", {"return": {}, "retcode": {"a.b": 0, "c.d": 0}})
        self.fire("salt/job/1/ret/db", {"return": {}, "retcode": {"a.b": 0}, "success": {"c.d": False}})
        self.fire("salt/job/1/new")
        self.assertEqual([event.get("verdict") for event in judged.events()], ["succeeded", "failed", None])
        self.assertEqual([list(event) for event in plain.events()], [["tag", "data"]] * 3)

    def test_a_tag_cannot_forge_an_event(self):
        self.serve()
        stream, tag = self.listen(), 'x\r\n\ndata: {"tag": "salt/key"}\n\n'
        self.fire(tag, origin=Origin.MINION)
        self.assertEqual(stream.tags(), [tag])

    def test_a_user_sees_only_what_its_acl_allows(self):
        self.serve("web1", "db1")
        intern = self.log_in("intern")
        stream = self.listen(intern)
        self.run_one(client="local", tgt="*", fun="test.echo", arg=["secret"])
        self.master.wait(self.minions["db1"].fire("my/event", "secret"))
        self.run_one(intern, client="local", tgt="web1", fun="test.echo", arg=["mine"])
        self.assertNotIn(b"secret", stream.received)
        self.assertEqual([event["data"]["return"] for event in stream.events() if "/ret/" in event["tag"]], ["mine"])

    def test_logout_and_expiry_end_it(self):
        self.serve(token_expire=3)
        other = self.log_in("admin")
        leaving, expiring = self.listen(other), self.listen()
        self.call("POST", "/logout", token=other)
        self.fire("early")
        self.master.reactor.advance(3)
        self.fire("late")
        self.assertEqual((leaving.tags(), expiring.tags()), ([], ["early"]))
        self.assertEqual(self.get("/stats", self.log_in("admin"))["tmaster"]["http_streams"], 0)

    def test_a_reload_narrows_it(self):
        self.serve()
        stream = self.listen()
        self.fire("before")
        self.reload(external_auth={"file": self.master.config["external_auth"]["file"] | {"admin": RIGHTS["intern"]}})
        self.fire("after")
        self.assertEqual(stream.tags(), ["before"])

    def test_a_reader_that_never_reads_is_cut_and_others_miss_nothing(self):
        self.serve(limits={"http_stream_backlog_bytes": 100_000})
        stalled, lively = self.listen(), self.listen()
        stalled.transport.is_reading = False
        for number in range(50):
            self.fire(f"n/{number}", {"text": "x" * 10_000})
        self.assertLess(sum(len(data or b"") for data in stalled.transport.inbox), 200_000)
        self.assertEqual((len(lively.tags()), self.count("http_streams_cut_total")), (50, 1))
        self.assertIn("http_stream_backlog_bytes", self.log())

    def test_limits_on_streams_and_events(self):
        self.serve(limits={"http_streams": 1}, max_event_size=2000)
        stream = self.listen()
        self.assertRefused(self.listen().response(), 503, "tmaster.limits.http_streams")
        self.fire("large", {"return": "x" * 3000})
        self.assertEqual(stream.events()[0]["data"]["return"], "VALUE_TRIMMED")
