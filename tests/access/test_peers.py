"""`peer` and `peer_run`."""

import os

from tmaster.errors import AuthorizationError, BadMessage

from .world import FLEET, AccessCase


class PeerTests(AccessCase):
    def publishing(self, minion="web1", cmd="minion_pub", **load):
        return self.asking(minion, cmd, **{"fun": "test.echo", "arg": [], "tgt": "db1", "ret": "", "tmo": 5, **load})

    def test_publish_and_poll(self):
        self.start(peer={"web": ["test.*"]})
        arg = ["7", "a=[1]", "raw=[1]", {"b": 2, "__kwarg__": True}]
        reply = self.done(self.publishing(arg=arg, no_parse=["raw"]))
        [job] = self.delivery.jobs
        self.assertEqual(reply, {"jid": job.jid, "minions": ["db1"]})
        self.assertEqual(job.arg, [7, {"a": [1], "raw": "[1]", "b": 2, "__kwarg__": True}])
        self.assertEqual((job.user, job.extras), ("minion:web1", {"id": "web1"}))
        self.assertEqual(self.done(self.asking("web1", "pub_ret", jid=job.jid)), {})
        self.answer(job.jid, "db1", "hi")
        self.assertEqual(self.done(self.asking("web1", "pub_ret", jid=job.jid)), {"db1": {"ret": "hi"}})

    def test_only_the_publisher_reads_the_returns(self):
        """CVE-2025-22242."""
        self.start(peer={".*": ["test.*"]})
        jid = self.done(self.publishing())["jid"]
        (self.cache / "marker").write_text("web2")
        os.mkfifo(self.cache / "publish_auth/1")
        for asked in (jid, self.publish()["load"]["jid"], "../marker", str(self.cache / "marker"), "1", "\0"):
            self.failureResultOf(self.asking("web2", "pub_ret", jid=asked), AuthorizationError)

    def test_records_expire_with_the_jobs(self):
        self.start(peer={".*": ["test.*"]})
        old, new = (self.cache / "publish_auth" / self.done(self.publishing())["jid"] for _ in range(2))
        for path, age in ((old, 86401), (new, 86000)):
            os.utime(path, (self.clock.seconds() - age,) * 2)
        self.chore("expire-peer-records")
        self.assertEqual((old.exists(), new.exists()), (False, True))

    def test_refusals(self):
        self.start(peer={"web1": [{"db*": ["test.echo", "publish.*"]}]})
        for load in (
            {"minion": "web2"},
            {"minion": "web2", "fun": "saltutil.find_job"},
            {"fun": "saltutil.find_job", "tgt": "web2"},
            {"fun": "cmd.run"},
            {"tgt": "*"},
            {"fun": "publish.publish"},
            {"fun": "test.echo,publish.publish", "arg": ["a", "b"]},
            {"fun": "test.echo,cmd.run", "arg": ["a", "b"]},
        ):
            self.failureResultOf(self.publishing(**load), AuthorizationError)
        self.failureResultOf(self.publishing(arg=["x" * (2**20 + 1)]), BadMessage)
        self.assertEqual((self.delivery.jobs, {entry["outcome"] for entry in self.audit()}), ([], {"refused"}))

    def test_find_job_needs_an_entry_and_the_minions_own_job(self):
        self.start(peer={"web": ["test.echo"], "web1": ["saltutil.find_job"]})
        own, other = (self.done(self.publishing(minion))["jid"] for minion in ("web1", "web2"))
        self.assertEqual(self.done(self.publishing(fun="saltutil.find_job", arg=[own]))["minions"], ["db1"])
        for minion in ("web1", "web2"):
            self.failureResultOf(self.publishing(minion, fun="saltutil.find_job", arg=[other]), AuthorizationError)

    def test_several_functions(self):
        self.start(peer={"web1": ["test.*"]})
        self.done(self.publishing(fun="test.echo,test.arg", arg=["a", "1 b=2"]))
        self.assertEqual(self.delivery.jobs[0].arg, [["a"], [1, {"b": 2, "__kwarg__": True}]])

    def test_pillar_cannot_be_guessed(self):
        self.start(peer={"web1": ["test.*"]}, fleet=FLEET)

        def reached(tgt, kind):
            return self.done(self.publishing(tgt=tgt, tgt_type=kind)).get("minions", [])

        self.assertEqual(reached("secret:db1-secret", "pillar"), ["db1"])
        self.assertEqual(reached("secret:d*", "pillar"), [])
        self.assertEqual(reached("secret:d.*", "pillar_pcre"), [])
        for guess in ("d", "x"):
            self.assertEqual(reached(f"db1 and not I@secret:{guess}*", "compound"), ["db1"])
            self.assertEqual((self.delivery.jobs[-1].tgt, self.delivery.jobs[-1].tgt_type), (["db1"], "list"))

    def test_publish_and_wait(self):
        self.start(peer={"web1": ["test.*"]})
        self.delivery.on_job = lambda job, minions: self.answer(job.jid, "db1", "hi")
        self.assertEqual(self.done(self.publishing(cmd="minion_publish")), {"db1": "hi"})
        full = self.done(self.publishing(cmd="minion_publish", form="full"))
        self.assertEqual((full["__jid__"], full["db1"]["ret"]), (self.delivery.jobs[1].jid, "hi"))

    def test_runner(self):
        self.start(peer_run={"web1": ["my.add"]})
        self.functions.add_runner("my.add", lambda a, b: a + b)
        self.functions.add_runner("my.other", lambda: None)
        self.assertEqual(self.done(self.asking("web1", "minion_runner", fun="my.add", arg=["1", "b=2"])), 3)
        for minion, fun in (("web2", "my.add"), ("web1", "my.other")):
            self.failureResultOf(self.asking(minion, "minion_runner", fun=fun, arg=[]), AuthorizationError)
