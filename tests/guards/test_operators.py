"""What an operator with a narrow ACL can make minions do."""

from ..access import world
from ..support import FleetCase


class NarrowAclTests(FleetCase):
    transport = "zeromq"

    def setUp(self):
        self.start(sharedsecret="secret", external_auth={"sharedsecret": {"ada": [{"web*": ["test.ping"]}]}})
        self.web = self.master.enrol("web1", grains={"role": "web"})
        self.db = self.master.enrol("db1", grains={"role": "db"})

    def publish(self, tgt, fun="test.ping", tgt_type="glob", **options):
        login = world.login(password="secret", eauth="sharedsecret")
        return self.master.command("publish", tgt=tgt, tgt_type=tgt_type, fun=fun, key="", kwargs=login | options)

    def test_a_minion_that_the_master_did_not_expect_to_match_runs_nothing(self):
        self.db.grains["role"] = "changed since it was cached"
        reply = self.publish("web1 or G@role:changed*", tgt_type="compound")
        self.assertEqual((reply["load"]["minions"], len(self.web.jobs), self.db.jobs), (["web1"], 1, []))
        self.assertEqual(self.master.fired("salt/job/*/new")[-1]["tgt"], "web1 or G@role:changed*")

    def test_options_of_returners_and_executors_need_the_right_to_run_commands(self):
        steering = {"ret_kwargs": {"filename": "marker"}, "module_executors": ["sudo"], "executor_opts": {"a": 1}}
        for name, value in steering.items():
            for target, fun in (("web1", "test.ping"), ("db1", "saltutil.find_job")):
                self.assertEqual(self.publish(target, fun, **{name: value})["error"]["name"], "AuthorizationError")
        self.assertEqual(self.web.jobs + self.db.jobs, [])
        self.publish("web1", ret_kwargs={}, module_executors=None)
        self.master.publish("web1", "test.ping", **steering)
        self.assertEqual([job.get("module_executors") for job in self.web.jobs], [None, ["sudo"]])
