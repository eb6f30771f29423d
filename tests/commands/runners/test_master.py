from .calling import FunctionTestCase


class ConfigTests(FunctionTestCase):
    def test_values_and_defaults(self):
        self.start(nodegroups={"web": ["a", "b"]})
        self.assertEqual(self.runner("config.get", "nodegroups:web:1"), "b")
        self.assertEqual(self.runner("config.get", "nodegroups|web", delimiter="|"), ["a", "b"])
        self.assertEqual(self.runner("config.get", "nodegroups:absent:0", "none"), "none")
        self.assertIs(self.wheel("config.values")["rotate_aes_key"], True)

    def test_secrets_are_masked(self):
        """CVE-2021-25284."""
        secrets = {
            "sharedsecret": "marker",
            "auth.ldap.bindpw": "marker",
            "site": {"api_token": {"old": "marker"}, "urls": ["https://me:marker@host/"], "dsn": "a=b password=marker"},
        }
        self.start(**secrets)
        shown = [self.wheel("config.values"), self.runner("test.get_opts")]
        shown += [self.runner("config.get", key) for key in (*secrets, "site:api_token:old")]
        self.assertNotIn("marker", repr(shown))
        self.assertNotIn(b"marker", self.everything_written())
        self.assertEqual(self.runner("config.get", "site:urls:0"), "https://**********@host/")

    def test_a_template_gets_a_secret_as_it_is(self):
        self.start(site={"api_token": "marker"})
        (self.master.pillars / "top.sls").write_text("base: {'*': [a]}")
        (self.master.pillars / "a.sls").write_text("a: {{ salt.saltutil.runner('config.get', ['site:api_token']) }}")
        self.assertEqual(self.master.enrol("web").pillar, {"a": "marker"})


class FileServerTests(FunctionTestCase):
    def setUp(self):
        super().setUp()
        self.start()
        (self.master.states / "app/empty").mkdir(parents=True)
        (self.master.states / "app/init.sls").write_text("a: test.nop")
        (self.master.states / "alias.sls").symlink_to("app/init.sls")

    def test_lists(self):
        self.assertEqual(self.runner("fileserver.envs"), ["base"])
        self.assertEqual(self.runner("fileserver.envs", sources=True), ["roots"])
        self.assertEqual(self.runner("fileserver.file_list"), ["alias.sls", "app/init.sls"])
        self.assertEqual(self.runner("fileserver.file_list", backend="-roots"), [])
        self.assertIn("app", self.runner("fileserver.dir_list", "base"))
        self.assertEqual(self.runner("fileserver.empty_dir_list"), ["app/empty"])
        self.assertEqual(self.runner("fileserver.symlink_list"), {"alias.sls": "app/init.sls"})

    def test_updates(self):
        self.assertIs(self.runner("fileserver.update"), True)
        self.assertEqual(self.runner("fileserver.clear_file_list_cache"), {"roots": ["base"]})
        self.assertEqual(self.runner("fileserver.clear_file_list_cache", "other"), {})
        self.assert_refused("'svnfs'", "runner", "fileserver.update", "svn")
        self.assertEqual(self.runner("fileserver.lock"), "No locks were set")
        self.assert_refused("no git pillar remote", "runner", "git_pillar.update")


class OtherTests(FunctionTestCase):
    def test_sending_an_event(self):
        self.start()
        self.assertIs(self.runner("event.send", "app/deployed", {"version": 3}), True)
        self.assertEqual([data["version"] for data in self.master.fired("app/deployed")], [3])
        self.assert_refused("'tag'", "runner", "event.send", "a\n\nb")
        self.assert_refused("'data'", "runner", "event.send", "a", "text")

    def test_tokens(self):
        self.start(external_auth={"sharedsecret": {"ada": ["test.ping"]}}, sharedsecret="open-sesame")
        login = {"eauth": "sharedsecret", "username": "ada"}
        self.assertEqual(self.runner("auth.mk_token", **login, password="wrong"), "")
        token = self.runner("auth.mk_token", **login, password="open-sesame")
        self.assertEqual(token["name"], "ada")
        self.assertEqual([self.runner("auth.del_token", token["token"]) for _ in range(2)], [True, False])
        self.assertNotIn(b"open-sesame", self.everything_written())

    def test_diagnostics(self):
        self.start()
        self.assertEqual(self.runner("test.arg", 1, self=2, __pub_user=3), {"args": [1], "kwargs": {"self": 2}})
        self.assertIs(self.runner("test.stream"), True)
        self.assertEqual(len(self.master.fired("salt/run/*/progress")), 99)
        self.assert_refused("Oops: on purpose", "wheel", "error.error", "Oops", "on purpose")


class ReplacementTests(FunctionTestCase):
    def test_a_custom_runner_replaces_the_native_one_of_its_name(self):
        self.start(runner_dirs=[str(self.folder)])
        self.assertEqual(self.runner("manage.present"), [])
        (self.folder / "manage.py").write_text("def present(rack=1): return rack")
        self.assertEqual((self.runner("manage.present", rack=7), self.runner("manage.not_present")), (7, []))


class ExternalJobTests(FunctionTestCase):
    OLD, OLDER = "20200102000000000000", "20200101000000000000"
    RETURNER = f"""
def save_load(jid, load): pass
def returner(ret): pass
def get_load(jid): return {{"fun": "test.echo", "tgt": "web", "key": "marker"}} if jid == "{OLD}" else {{}}
def get_jid(jid): return {{"web": {{"return": "then", "tok": "marker"}}}} if jid == "{OLD}" else {{}}
def get_jids(): return {{"{OLDER}": {{"Function": "cmd.run"}}, "{OLD}": {{"Function": "test.echo"}}}}
"""

    def start(self, **config):
        (self.folder / "returners").mkdir()
        (self.folder / "returners/db.py").write_text(self.RETURNER)
        super().start(module_dirs=[str(self.folder)], **config)

    def test_a_job_from_before_the_switch_is_found_in_the_returner(self):
        self.start(master_job_cache="db")
        self.assertEqual(self.runner("jobs.lookup_jid", self.OLD), {"web": "then"})
        self.assertNotIn("marker", repr(self.runner("jobs.list_job", self.OLD)))
        self.assertIn("Error", self.runner("jobs.list_job", self.OLDER))
        self.assertEqual(list(self.runner("jobs.list_jobs"))[:2], [self.OLDER, self.OLD])
        self.assertEqual(
            [job["Function"] for job in self.runner("jobs.list_jobs_filter", 1)], ["runner.jobs.list_jobs"]
        )

    def test_the_masters_own_jobs_are_listed_while_the_returner_fails(self):
        self.RETURNER += "def get_jids(): raise OSError('down')"
        self.start(master_job_cache="db")
        self.runner("test.arg")
        self.assertEqual([job["Function"] for job in self.runner("jobs.list_jobs").values()], ["runner.test.arg"])

    def test_ext_source(self):
        self.start()
        self.assertEqual(self.runner("jobs.lookup_jid", self.OLD), {})
        self.assertEqual(self.runner("jobs.lookup_jid", self.OLD, ext_source="db"), {"web": "then"})
        self.assertEqual(list(self.runner("jobs.list_jobs", ext_source="db")), [self.OLDER, self.OLD])
        self.assertEqual(list(self.runner("jobs.list_jobs", "db", search_function="cmd.*")), [self.OLDER])
        self.assertEqual([job["JID"] for job in self.runner("jobs.list_jobs_filter", 1, ext_source="db")], [self.OLD])
        self.assert_refused("name of a returner", "runner", "jobs.list_jobs", "../db")
        self.assert_refused("not available", "runner", "jobs.list_jobs", "absent")
