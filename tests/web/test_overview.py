from prometheus_client.parser import text_string_to_metric_families

from tmaster.client.minion import KeyPending
from tmaster.web.overview import jobs

from .site import WebCase


class Minions(WebCase):
    def ids(self, query, token=None):
        return [row["id"] for row in self.get(f"/master/minions?{query}", token)["minions"]]

    def test_search_state_and_pages(self):
        self.serve("web1", "web2", "db1")
        self.master.wait(self.minions["web2"].close())
        self.assertEqual(
            {name: n for name, n in self.get("/master/minions")["counts"].items() if n},
            {"all": 3, "connected": 2, "away": 1},
        )
        for query, ids in {
            "limit=2": ["db1", "web1"],
            "limit=2&offset=2": ["web2"],
            "state=away": ["web2"],
            "search=WEB&state=connected": ["web1"],
            "search=role:w*+2": ["web2"],
            "search=127.0": ["db1", "web1", "web2"],
            "search=w*1": ["web1"],
            "search=*.0.1+[d]b?": ["db1"],
        }.items():
            self.assertEqual(self.ids(query), ids, query)
        self.assertEqual(self.get("/master/minions/db1")["grains"], {"id": "db1", "role": "db"})
        self.assertEqual(self.master.fired("salt/job/*"), [])

    def test_a_grains_value_may_have_blanks(self):
        self.serve()
        for id, os in {"stream": "CentOS", "a": "CentOS Stream", "b": "CentOS Stream"}.items():
            self.master.enrol(id, grains={"os": os})
        for search in ("os:CentOS+Stream", "os:%22CentOS+Stream%22", "%27os:centos+str*"):
            self.assertEqual(self.ids(f"search={search}"), ["a", "b"], search)
        self.assertEqual(self.ids("search=os:CentOS+Stream+b"), ["b"])
        self.assertEqual(self.ids("search=os:CentOS+eam"), ["stream"])

    def test_the_acl_hides_minions_and_grains_also_from_a_search(self):
        self.serve("web1", "db1")
        intern = self.log_in("intern")
        page = self.get("/master/minions", intern)
        self.assertEqual(
            ([(row["id"], row["grains"]) for row in page["minions"]], page["total"]), ([("web1", None)], 1)
        )
        self.assertEqual(self.ids("search=role:*", intern), [])
        self.assertEqual(self.ids("", self.log_in("stranger")), [])
        self.assertRefused(self.call("GET", "/master/minions/db1", token=intern), 404)
        self.assertRefused(self.call("POST", "/master/preview", {"tgt": "web*", "fun": "cmd.run"}, intern), 401)
        preview = self.call("POST", "/master/preview", {"tgt": "*", "fun": "test.ping"}, intern).json
        self.assertEqual((preview["minions"], self.minions["web1"].jobs), (["web1"], []))

    def test_a_preview_is_the_same_whether_or_not_a_hidden_minion_exists(self):
        self.serve("web1")
        intern = self.log_in("intern")
        targets = ("*", "d*", "web1 or d*", "L@web1,db1,web9", "web1 or G@role:db", "L@db1", "not web9")

        def previews():
            jobs = ({"tgt": target, "tgt_type": "compound", "fun": "test.ping"} for target in targets)
            replies = [self.call("POST", "/master/preview", job, intern) for job in jobs]
            return [(reply.status, reply.json.get("minions"), reply.body) for reply in replies]

        before = previews()
        self.master.enrol("db1", grains={"role": "db"})
        self.assertEqual(previews(), before)
        self.assertEqual([each[:2] for each in before[:3]], [(200, ["web1"]), (401, None), (200, ["web1"])])
        self.assertRefused(self.call("POST", "/minions", {"tgt": "*", "fun": "test.ping"}, intern), 401)

    def test_a_page_that_keeps_itself_current_is_audited_once(self):
        self.serve("web1", "db1")
        for id in ("web1", "web1", "db1", "web1"):
            self.get(f"/master/minions/{id}")
        self.assertEqual([line["minion"] for line in self.audit() if line["action"] == "read"], ["web1", "db1"])


class Keys(WebCase):
    def test_keys_show_with_fingerprint_and_address(self):
        self.serve("web1")
        self.assertRaises(KeyPending, self.master.wait, self.master.minion("new", address="192.0.2.9").sign_in())
        page = self.get("/master/keys")
        [key] = page["keys"]
        self.assertEqual((key["id"], key["address"], page["counts"]["accepted"]), ("new", "192.0.2.9", 1))
        self.assertEqual(self.get("/keys/new")["return"], {"minions_pre": {"new": key["fingerprint"]}})
        self.assertEqual(self.get(f"/master/keys?search={key['fingerprint'][:14]}")["counts"]["accepted"], 0)
        self.assertRefused(self.call("GET", "/master/keys", token=self.log_in("intern")), 403)
        self.assertEqual(self.audit()[-1]["outcome"], "refused")

    def test_a_change_by_salt_key_shows_at_once(self):
        self.serve("web1")
        self.assertEqual(self.get("/master/keys?state=rejected")["keys"], [])
        (self.pki / "minions/web1").rename(self.pki / "minions_rejected/web1")
        self.assertEqual([key["id"] for key in self.get("/master/keys?state=rejected")["keys"]], ["web1"])


class Jobs(WebCase):
    def start_job(self, token, text):
        jid = self.run_one(token, client="local_async", tgt="web*", fun="test.echo", arg=[text])["jid"]
        self.master.advance(0.2)
        return jid

    def test_a_user_without_the_jobs_runner_sees_its_own(self):
        self.serve("web1")
        intern = self.log_in("intern")
        own, other = self.start_job(intern, "mine"), self.start_job(self.admin, "secret")
        self.assertEqual([job["jid"] for job in self.get("/master/jobs", intern)["jobs"]], [own])
        self.assertEqual(self.get(f"/master/jobs/{own}", intern)["returns"]["web1"]["return"], "mine")
        self.assertRefused(self.call("GET", f"/master/jobs/{other}", token=intern), 404)
        self.assertRefused(self.call("GET", "/jobs?limit=5", token=intern), 401)
        self.assertEqual(self.get("/master/jobs?limit=1")["next"], other)
        self.assertEqual([job["jid"] for job in self.get(f"/master/jobs?before={other}")["jobs"]], [own])

    def test_failures_get_their_place_first_and_the_rest_is_fetched_apart(self):
        self.patch(jobs, "RETURNS_BYTES", 150)
        self.serve("web1", "web2")
        self.minions["web2"].functions["test.echo"] = lambda text: 1 / 0
        path = f"/master/jobs/{self.start_job(self.admin, 'x' * 100)}"
        self.assertEqual(
            {id: "return" in each for id, each in self.get(path)["returns"].items()}, {"web1": 0, "web2": 1}
        )
        self.assertEqual(self.get(f"{path}?minion=web1")["returns"]["web1"]["return"], "x" * 100)

    def test_a_result_that_is_left_out_still_tells_of_its_changes(self):
        self.patch(jobs, "RETURNS_BYTES", 0)
        self.serve("web1", "web2")
        for minion, changes in zip(self.minions.values(), ({}, {"diff": "+"}), strict=True):
            minion.functions["test.echo"] = lambda _, changes=changes: {"a_|-b": {"result": True, "changes": changes}}
        returns = self.get(f"/master/jobs/{self.start_job(self.admin, '')}")["returns"]
        self.assertEqual({id: result["changed"] for id, result in returns.items()}, {"web1": False, "web2": True})
        self.assertEqual([returns[id]["verdict"] for id in ("web1", "web2")], ["succeeded", "changed"])


class Monitoring(WebCase):
    def test_prometheus_reads_the_metrics(self):
        self.serve("web1", web={"metrics_token": "a-long-scrape-token"})
        self.run_one(client="local", tgt="*", fun="test.ping")
        self.parts.base.metrics.counter("odd_total", "Two\nlines.", "name").inc('a"b\\c\nd')
        text = self.call("GET", "/metrics", headers={"Authorization": "Bearer a-long-scrape-token"}).body.decode()
        samples = {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }
        self.assertTrue(all(name.startswith("tmaster_") for name, *_ in samples))
        for sample in [
            ("tmaster_minions_connected",),
            ("tmaster_keys", "accepted"),
            ("tmaster_request_seconds_bucket", "_return", "+Inf"),
            ("tmaster_request_seconds_count", "_return"),
            ("tmaster_odd_total", 'a"b\\c\nd'),
        ]:
            self.assertEqual(samples[sample], 1, sample)

    def test_who_may_read_them(self):
        self.serve(web={"metrics_token": "a-long-scrape-token"})
        tokens = (None, "a-long-scrape-tokeN", "é", self.log_in("stranger"), self.log_in("intern"), self.admin)
        for path in ("/metrics", "/stats", "/master/load"):
            statuses = [self.call("GET", path, token=each).status for each in tokens]
            self.assertEqual(statuses, [401, 401, 401, 403, 403, 200], path)
        self.assertEqual([self.get("/master/session", each)["may"]["see_load"] for each in tokens[4:]], [False, True])
        self.assertRefused(self.call("GET", "/master/minions", token="a-long-scrape-token"), 401)

    def test_readiness_follows_the_request_port(self):
        self.serve()
        self.assertEqual(self.call("GET", "/readyz").status, 200)
        self.master.wait(self.parts.ports[0].request.stopService())
        self.assertEqual([self.call("GET", path).status for path in ("/readyz", "/healthz")], [503, 200])

    def test_the_history_of_load(self):
        self.serve("web1")
        self.master.advance(6)
        for _ in range(3):
            self.run_one(client="local", tgt="*", fun="test.ping")
        self.master.advance(6)
        samples = self.get("/master/load")["samples"]
        self.assertEqual(round(sum(sample["returns"] for sample in samples) * 5), 3)
        self.assertEqual(samples[-1]["connected"], 1)
        self.assertEqual(self.get(f"/master/load?after={samples[-1]['time'] + 1:.0f}")["samples"], [])


class LargeLookups(WebCase):
    def test_a_large_job_is_passed_on_whole_and_not_stored_again(self):
        self.serve("web1", "web2")
        value = {"text": "x" * 3 * 2**20, "binary": b"\xff"}
        self.minions["web1"].functions["test.ping"] = self.minions["web2"].functions["test.ping"] = lambda: value
        jid = self.master.publish("*", "test.ping")
        self.master.advance(1)
        reply = self.master.command("runner", fun="jobs.lookup_jid", kwarg={"arg": [jid], "kwarg": {}}, wait=True)[
            "data"
        ]
        self.assertEqual(reply["return"], {"web1": value, "web2": value})
        self.assertEqual(self.master.wait(self.master.service.runner("jobs.lookup_jid", jid)), reply["return"])
        self.assertEqual(
            self.run_one(client="runner", fun="jobs.list_job", jid=jid)["Result"]["web1"]["return"]["binary"], "\\xff"
        )
        self.assertEqual(self.run_one(client="runner", fun="jobs.exit_success", jid=jid), {"web1": True, "web2": True})
        self.assertLess(sum(self.master.wait(self.master.parts.jobs.cache.returned(reply["jid"])).values()), 1000)
