from .calling import FunctionTestCase


class FleetTestCase(FunctionTestCase):
    """`web` and `db` run, and `away` only has a key."""

    def setUp(self):
        super().setUp()
        self.start()
        (self.master.pillars / "top.sls").write_text("base: {'*': [zone]}")
        (self.master.pillars / "zone.sls").write_text("zone: {{ grains['role'] }}")
        self.web, self.db = (self.master.enrol(name, grains={"role": name}) for name in ("web", "db"))
        pki_dir = self.master.service.config.process.pki_dir
        (pki_dir / "minions/away").write_text(self.master.minion("away").key.public.pem)

    def job(self, *args, **options):
        jid = self.master.publish(*args, **options)
        self.master.advance(1)
        return jid


class JobTests(FleetTestCase):
    def test_looking_a_job_up(self):
        jid = self.job("web,away", "test.echo", "hi", tgt_type="list", metadata={"ticket": 7})
        job = self.runner("jobs.list_job", int(jid))
        expected = {"jid": jid, "Function": "test.echo", "Arguments": ["hi"], "Target-type": "list"}
        expected |= {"Minions": ["away", "web"], "Metadata": {"ticket": 7}}
        self.assertEqual({name: job[name] for name in expected}, expected)
        self.assertEqual(job["Result"], {"web": {"return": "hi", "retcode": 0, "success": True}})
        self.assertEqual(self.runner("jobs.lookup_jid", jid), {"web": "hi"})
        self.assertEqual(
            self.runner("jobs.lookup_jid", jid, returned="False", missing=True), {"away": "Minion did not return"}
        )
        self.assertEqual(self.runner("jobs.exit_success", jid), {"web": True, "away": False})

    def test_a_jid_is_never_a_path(self):
        """CVE-2025-22242."""
        job = self.runner("jobs.list_job", "../../x")
        self.assertEqual((job["Error"], job["Result"]), ("Cannot contact returner or no job with this jid", {}))

    def test_listing(self):
        ping, echo = self.job("web", "test.ping"), self.job("d*", "test.echo", "hi", metadata={"ticket": 7})
        started = self.runner("jobs.print_job", ping)[ping]["StartTime"]
        for conditions, expected in (
            ({"search_function": "test.*"}, [ping, echo]),
            ({"search_target": "nobody,web"}, [ping]),
            ({"search_metadata": {"ticket": 7}}, [echo]),
            ({"start_time": started, "end_time": started}, [ping]),
            ({"end_time": "2020-01-01T00:00+02:00"}, []),
        ):
            self.assertEqual(list(self.runner("jobs.list_jobs", **conditions)), expected, conditions)
        self.assertEqual(list(self.runner("jobs.last_run", function="test.*")), [echo])
        latest = self.job("web", "test.ping")
        self.assertEqual([job["JID"] for job in self.runner("jobs.list_jobs_filter", "1")], [latest])

    def test_bad_arguments_are_named(self):
        self.assert_refused("'start_time'", "runner", "jobs.list_jobs", start_time="soon")
        self.assert_refused("'count'", "runner", "jobs.list_jobs_filter", "many")
        self.assert_refused("'ext_source'", "runner", "jobs.list_job", "1", ext_source="my.sql")

    def test_active_jobs_survive_a_minion_that_talks_nonsense(self):
        jid = self.job("db", "test.ping")
        self.web.functions["saltutil.running"] = lambda: [{"jid": jid, "fun": "test.sleep", "pid": 7}]
        self.db.functions["saltutil.running"] = lambda: [None, {"jid": ["x"]}, {}]
        (job,) = self.runner("jobs.active").values()
        self.assertEqual((job["Function"], job["Running"], job["Returned"]), ("test.sleep", [{"web": 7}], ["db"]))

    def test_running_runners(self):
        sleeping = self.begin("test.sleep", 2)
        self.assertEqual([job["fun"] for job in self.runner("jobs.master")], ["runner.test.sleep"])
        self.assertIs(self.master.wait(sleeping.finished).value, True)
        self.assertEqual(self.runner("jobs.master"), [])

    def test_held_jobs(self):
        jid = self.job("away", "test.ping", metadata={"hold": 600})
        self.assertEqual([job["jid"] for job in self.runner("held.list")], [jid])
        self.assertEqual([self.runner("held.cancel", int(jid)) for _ in range(2)], [True, False])


class ManageTests(FleetTestCase):
    def test_who_answers(self):
        self.assertEqual(self.runner("manage.status"), {"up": ["db", "web"], "down": ["away"]})
        self.assertEqual(self.runner("manage.up", "w*"), ["web"])
        self.assertEqual(self.runner("manage.up", "nobody"), [])
        self.assertEqual(self.runner("manage.down", removekeys="False", timeout="1"), ["away"])
        self.assertEqual(self.runner("manage.down", removekeys=True), ["away"])
        self.assertEqual(self.wheel("key.list", "accepted"), {"minions": ["db", "web"]})

    def test_who_is_connected(self):
        self.assertEqual(self.runner("manage.present"), ["db", "web"])
        self.assertEqual(self.wheel("minions.connected"), ["db", "web"])
        self.assertEqual(self.runner("manage.alived", "web,away", show_ip=True), {"web": "127.0.0.1"})
        self.assertEqual(self.runner("manage.not_present"), ["away"])
        self.assertEqual(self.runner("master.minions")["away"], {"connected": False, "address": None})
        preview = {"minions": ["away", "web"], "missing": ["typo"], "connected": ["web"]}
        self.assertEqual(self.runner("master.preview", "web,away,typo", "list"), preview)

    def test_versions(self):
        self.web.functions["test.version"], self.db.functions["test.version"] = lambda: "3008.10", lambda: "3008.4rc1"
        versions = self.runner("manage.versions")
        self.assertEqual(versions["Minion newer than master"], {"web": "3008.10"})
        self.assertEqual(versions["Minion requires update"], {"db": "3008.4rc1"})
        self.assertEqual(versions["Minion offline"], {"away": False})

    def test_execute(self):
        self.assertEqual(
            self.runner("salt.execute", "*", "test.echo", ["hi"]), {"web": "hi", "db": "hi", "away": False}
        )
        whole = self.runner("salt.execute", "web", "test.echo", kwarg={"text": "hi"}, full_return=True)["web"]
        self.assertEqual((whole["ret"], whole["retcode"]), ("hi", 0))
        self.assertEqual(self.runner("salt.execute", "web", "test.echo", "hi", stray=1), {"web": "hi"})
        self.assert_refused("'test'", "runner", "salt.execute", "web", "state.apply", test=True)


class CacheTests(FleetTestCase):
    def setUp(self):
        super().setUp()
        for minion in (self.web, self.db):
            self.master.wait(minion.refresh_pillar())
            self.master.wait(minion.request("_mine", data={"ip": minion.id, "key": 1}))

    def test_cached_data(self):
        self.assertEqual(self.runner("cache.grains", "role:web", "grain")["web"]["role"], "web")
        self.assertEqual(self.runner("cache.pillar"), {"web": {"zone": "web"}, "db": {"zone": "db"}, "away": {}})
        self.assertEqual(self.runner("cache.mine", "db"), {"db": {"ip": "db", "key": 1}})
        self.assertEqual(self.runner("pillar.show_pillar_cache", "[ad]*"), {"db": {"zone": "db"}})
        self.assertEqual(self.runner("mine.get", "*", "ip"), {"web": "web", "db": "db"})
        self.assertEqual(self.runner("mine.get", "db", "ip,key"), {"ip": {"db": "db"}, "key": {"db": 1}})

    def test_live_data_and_falling_back(self):
        self.web.functions["grains.items"] = lambda: {"role": "live"}
        self.db.stall()
        live = {"use_cached_grains": False, "grains_fallback": True}
        roles = {name: grains.get("role") for name, grains in self.runner("cache.grains", "*", **live).items()}
        self.assertEqual(roles, {"web": "live", "db": "db", "away": None})
        self.assertEqual(self.runner("cache.pillar", "web", use_cached_pillar=False, **live), {"web": {"zone": "live"}})
        self.runner("pillar.clear_pillar_cache", "web")
        self.assertEqual(self.runner("cache.pillar", "web"), {"web": {}})
        self.assertEqual(self.runner("cache.pillar", "web", pillar_fallback=True), {"web": {"zone": "web"}})

    def test_clearing(self):
        def kept(minion):
            return [kind for kind in ("grains", "pillar", "mine") if self.runner(f"cache.{kind}", minion)[minion]]

        self.assertIs(self.runner("cache.clear_all"), False)
        self.runner("cache.clear_mine_func", "web", clear_mine_func_flag="ip")
        self.assertEqual(self.runner("cache.mine", "web"), {"web": {"key": 1}})
        for kind, left in (("grains", ["pillar", "mine"]), ("mine", ["pillar"]), ("pillar", [])):
            self.assertIs(self.runner(f"cache.clear_{kind}", "web"), True)
            self.assertEqual(kept("web"), left)
        self.assertEqual(self.runner("master.preview", "role:*", "grain")["minions"], ["db"])
        self.assertEqual(kept("db"), ["grains", "pillar", "mine"])
        self.runner("cache.clear_all", "db")
        self.assertEqual(kept("db"), [])

    def test_mine_update_passes_its_arguments_on(self):
        self.web.functions["mine.update"] = lambda clear=False: clear
        self.assertEqual(self.runner("mine.update", "web", clear=True), {"web": True})
