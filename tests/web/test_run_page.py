import datetime

from .site import WebCase


class RunAgain(WebCase):
    def setUp(self):
        super().setUp()
        self.serve("web1", "web2")
        self.web = self.minions["web1"]

    def again(self, jid, **edits):
        response = self.call("POST", "/master/run", {"again": jid, **edits}, self.admin)
        self.assertEqual(response.status, 202, response.body)
        self.master.advance(0.2)
        self.assertEqual(self.web.jobs[-1]["jid"], response.json["jid"])
        return self.web.jobs[-1]

    def reported(self, **fields):
        """The id of a job that the minion began."""
        self.master.wait(self.web.request("_return", jid="req", fun="test.arg", **{"return": 1}, **fields))
        return self.master.fired("salt/job/*/ret/web1")[-1]["jid"]

    def test_what_is_not_edited_is_sent_as_it_was_stored(self):
        fields = {"tgt": "role|web", "tgt_type": "grain", "delimiter": "|", "metadata": {"ticket": 7}, "ret": "syslog"}
        body = "arg: [!!binary /w==, '007', 9223372036854775807, {1: a}]\n" + "".join(
            f"{name}: {value!r}\n" for name, value in {**fields, "fun": "test.arg"}.items()
        )
        sent = self.call("POST", "/minions", body.encode(), self.admin, {"Content-Type": "application/x-yaml"})
        jid = sent.json["return"][0]["jid"]
        job = self.again(jid)
        self.assertEqual({name: job[name] for name in fields}, fields)
        self.assertEqual(job["arg"], [b"\xff", "007", 2**63 - 1, {1: "a"}])
        job = self.again(jid, words=["007", "", "a=1.5"])
        self.assertEqual((job["arg"], job["delimiter"]), ([7, "", {"a": 1.5, "__kwarg__": True}], "|"))

    def test_a_scheduled_job_gets_its_keywords_back(self):
        moment = datetime.datetime(2030, 1, 2)
        jid = self.reported(schedule="nightly", fun_args=["1.10", moment, {"test": True}])
        self.assertEqual(self.again(jid)["arg"], ["1.10", moment, {"test": True, "__kwarg__": True}])
        self.assertEqual(self.again(self.reported(schedule="nightly", fun_args=["1.10"]))["arg"], ["1.10"])
        self.assertEqual(self.minions["web2"].jobs, [])

    def test_the_words_of_salt_call_are_read_as_it_read_them(self):
        jid = self.reported(fun_args=["5", "test=True"])
        self.assertEqual(self.again(jid)["arg"], [5, {"test": True, "__kwarg__": True}])
        self.assertEqual(self.get(f"/master/run/{jid}")["words"], ["5", "test=true"])

    def test_another_users_job_stays_hidden(self):
        jid = self.run_one(client="local_async", tgt="web1", fun="test.echo", arg=["secret"])["jid"]
        intern = self.log_in("intern")
        self.assertRefused(self.call("GET", f"/master/run/{jid}", token=intern), 404)
        for path in ("/master/preview", "/master/run"):
            self.assertRefused(self.call("POST", path, {"again": jid}, intern), 404)
            self.assertRefused(self.call("POST", path, {"tgt": "web1", "fun": "cmd.run"}, intern), 401)

    def test_lists_and_several_functions_are_read_as_by_salt(self):
        self.serve("web1", "db1")
        job = {"tgt": "web1, db1 web1", "tgt_type": "list", "fun": "test.ping,test.echo", "words": [",a"]}
        self.assertEqual(self.call("POST", "/master/run", job, self.admin).json["minions"], ["db1", "web1"])
        [sent] = self.master.fired("salt/job/*/new")
        self.assertEqual((sent["fun"], sent["arg"]), (["test.ping", "test.echo"], [[], ["a"]]))
