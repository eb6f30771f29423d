import io
import tarfile

import yaml
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from tmaster.sansio.crypto.rsa import PrivateKey

from .site import WebCase, message, password

PING = {"client": "local", "tgt": "*", "fun": "test.ping"}


class Sessions(WebCase):
    def test_a_login_works_as_header_bearer_and_cookie_until_logout(self):
        self.serve()
        response = self.call("POST", "/login", password("intern"))
        [login] = response.json["return"]
        self.assertEqual((login["user"], login["eauth"], login["perms"]), ("intern", "file", [{"web*": ["test.*"]}]))
        token = login["token"]
        self.assertEqual(response.headers["X-Auth-Token"], token)
        self.assertRegex(response.headers["Set-Cookie"], f"session_id={token};.*HttpOnly; SameSite=Strict$")
        ways = [{"X-Auth-Token": token}, {"Authorization": f"Bearer {token}"}, {"Cookie": f"a=b; session_id={token}"}]
        self.assertEqual([self.call("GET", "/master/session", headers=way).status for way in ways], [200] * 3)
        self.assertIn("Max-Age=0", self.call("POST", "/logout", token=token).headers["Set-Cookie"])
        self.assertEqual([self.call("GET", "/master/session", headers=way).status for way in ways], [401] * 3)

    def test_no_rights_show_as_an_empty_map(self):
        self.serve()
        self.assertEqual(self.call("POST", "/login", password("stranger")).json["return"][0]["perms"], {})

    def test_a_session_outlasts_a_restart(self):
        self.serve()
        self.master.restart()
        self.assertEqual(self.get("/master/session")["user"], "admin")

    def test_run_takes_a_password_or_a_token_in_each_command(self):
        self.serve("web1")
        [made] = self.call("POST", "/token", password()).json
        response = self.call("POST", "/run", [PING | password(), PING | {"token": made["token"]}])
        self.assertEqual(response.json, {"return": [{"web1": True}] * 2})


class Bodies(WebCase):
    def test_every_form_of_body_means_the_same(self):
        self.serve("web1")
        self.minions["web1"].functions["test.arg"] = lambda *args, **kwargs: [args, kwargs]
        as_json = b'{"client": "local", "tgt": "*", "fun": "test.arg", "arg": [1, "\xc3\xa9"], "kwarg": {"a": true}}'
        as_yaml = "client: local\r\ntgt: '*'\r\nfun: test.arg\r\narg: [1, é]\r\nkwarg: {a: yes}"
        as_form = b"client=local&tgt=*&fun=test.arg&arg=1&arg=%C3%A9&kwarg={a: on}&timeout="
        for media, body in {
            "application/json; charset=utf-8": b"\xef\xbb\xbf[" + as_json + b"]\r\n",
            "text/plain": as_json,
            "application/x-yaml": as_yaml.encode(),
            "application/x-www-form-urlencoded": as_form,
        }.items():
            response = self.call("POST", "/", body, self.admin, {"Content-Type": media})
            self.assertEqual(response.json, {"return": [{"web1": [[1, "é"], {"a": True}]}]}, media)

    def test_blank_fields_count_as_absent(self):
        self.serve("web1")
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        responses = [self.call("POST", "/", b"client=local&tgt=*&fun=test.ping&arg=&kwarg=&ret=", self.admin, form)]
        responses += [self.call("POST", "/", PING | {"kwarg": blank, "timeout": ""}, self.admin) for blank in ([], "")]
        self.assertEqual([response.json for response in responses], [{"return": [{"web1": True}]}] * 3)
        self.assertEqual([job["arg"] for job in self.minions["web1"].jobs], [[]] * 3)
        self.assertEqual(self.call("POST", "/", [], self.admin).json, {"return": []})

    def test_what_json_has_no_word_for_becomes_text(self):
        self.serve("web1")
        self.minions["web1"].functions["test.ping"] = lambda: {1: b"\xff", b"\xfe": [{None: float("nan")}]}
        expected = {"return": [{"web1": {"1": "\\xff", "\\xfe": [{"null": "nan"}]}}]}
        self.assertEqual(self.call("POST", "/", PING, self.admin).json, expected)
        as_yaml = self.call("POST", "/", PING, self.admin, {"Accept": "application/json;q=0.5, application/x-yaml"})
        self.assertEqual(
            (as_yaml.headers["Content-Type"], yaml.safe_load(as_yaml.body)), ("application/x-yaml", expected)
        )

    def test_a_mistake_is_named_and_nothing_runs(self):
        self.serve("web1")
        for mistake, words in [
            ({"client": "ssh"}, "Invalid client"),
            ({"tgt": None}, "'tgt' is missing"),
            ({"tgt_type": "magic"}, "target type"),
            ({"fun": 3}, "function's name"),
            ({"timeout": "soon"}, "'timeout'"),
            ({"kwarg": ["test=True"]}, "'kwarg'"),
            ({"batch": "10%"}, "needs the client local_batch"),
            ({"client": "local_batch", "batch": 0}, "above zero"),
            ({"arg": ["\ud800"]}, "surrogate"),
        ]:
            self.assertRefused(self.call("POST", "/", [PING, PING | mistake], self.admin), 400, words)
        self.assertRefused(
            self.call("POST", "/", b"{", self.admin, {"Content-Type": "application/json"}), 400, "not JSON"
        )
        self.assertRefused(self.call("POST", "/", b"<a/>", self.admin, {"Content-Type": "text/xml"}), 415)
        self.assertRefused(self.call("POST", "/", PING, self.admin, {"Accept": "text/xml"}), 406)
        self.assertRefused(self.call("POST", "/", PING, self.admin, {"Accept": "application/x-tar"}), 406)
        self.assertRefused(self.call("PUT", "/"), 405, "GET, HEAD, OPTIONS, POST")
        self.assertRefused(self.call("GET", "/nowhere"), 404)
        self.assertEqual(self.minions["web1"].jobs, [])


class Jobs(WebCase):
    def test_local(self):
        self.serve("web1", "web2")
        self.minions["web2"].stall()
        self.assertEqual(self.run_one(**PING, timeout=1, gather_job_timeout=1), {"web1": True, "web2": False})
        full = self.run_one(**PING | {"tgt": "web1"}, full_return=True, batch=None)
        self.assertEqual(full, {"web1": {"ret": True, "retcode": 0, "jid": self.minions["web1"].jobs[-1]["jid"]}})
        for client in ("local", "local_async", "local_subset"):
            self.assertEqual(self.run_one(client=client, tgt="none", fun="test.ping"), {})

    def test_a_job_is_started_and_then_looked_up(self):
        self.serve("web1")
        response = self.call("POST", "/minions", {"tgt": "web1", "fun": "test.echo", "arg": "hi"}, self.admin)
        self.assertEqual((response.status, response.json["return"][0]["minions"]), (202, ["web1"]))
        self.master.advance(0.2)
        job = self.get(response.json["_links"]["jobs"][0]["href"])
        self.assertEqual((job["return"], job["info"][0]["User"]), ([{"web1": "hi"}], "admin"))
        self.assertEqual(self.get("/jobs")["return"][0][job["info"][0]["jid"]]["Function"], "test.echo")
        self.assertIn("Error", self.get("/jobs/123")["info"][0])

    def test_a_batch_keeps_within_its_window(self):
        self.serve("web1", "web2", "web3")
        at_work, peaks = set(), []

        def work(id):
            at_work.add(id)
            peaks.append(len(at_work))
            return deferLater(self.master.reactor, 3 if id == "web1" else 1, lambda: at_work.remove(id) or id)

        for id, minion in self.minions.items():
            minion.functions["work.do"] = lambda id=id: work(id)
        chunk = {"client": "local_batch", "tgt": "*", "fun": "work.do", "batch": "67%"}
        self.assertEqual(
            self.call("POST", "/", chunk, self.admin).json["return"], [{id: id} for id in ("web2", "web3", "web1")]
        )
        self.assertEqual(max(peaks), 2)

    def test_failhard_ends_a_batch(self):
        self.serve("web1", "web2")
        chunk = {"client": "local_batch", "tgt": "*", "fun": "no.such", "batch": 1, "batch_wait": 1}
        self.assertEqual(len(self.call("POST", "/", chunk, self.admin).json["return"]), 2)
        self.assertEqual(len(self.call("POST", "/", chunk | {"failhard": True}, self.admin).json["return"]), 1)

    def test_failhard_is_the_masters_option_by_default(self):
        self.serve("web1", "web2", failhard=True)
        chunk = {"client": "local_batch", "tgt": "*", "fun": "no.such", "batch": 1}
        self.assertEqual(len(self.call("POST", "/", chunk, self.admin).json["return"]), 1)
        self.assertEqual(len(self.call("POST", "/", chunk | {"failhard": False}, self.admin).json["return"]), 2)

    def test_several_functions_that_succeed_do_not_end_a_batch(self):
        self.serve()
        for id in ("web1", "web2"):
            minion = self.master.minion(id)
            (self.master.service.config.process.pki_dir / "minions" / id).write_text(minion.key.public.pem)
            fields = {"return": {"a.b": 1, "c.d": 2}, "retcode": {"a.b": 0, "c.d": 0}}
            self.master.wait(
                minion.subscribe(lambda job, to=minion, fields=fields: to.request("_return", jid=job["jid"], **fields))
            )
        chunk = {"client": "local_batch", "tgt": "*", "fun": ["a.b", "c.d"], "arg": [[], []], "batch": 1}
        self.assertEqual(len(self.call("POST", "/", chunk | {"failhard": True}, self.admin).json["return"]), 2)

    def test_the_ping_before_a_batch_carries_the_users_limits_to_lower_masters(self):
        self.serve("web1", order_masters=True, syndic_wait=0)
        chunk = {"client": "local_batch", "tgt": "web1 or far*", "tgt_type": "compound", "batch": 1}
        self.run_one(self.log_in("intern"), **chunk, fun="test.echo", arg=["x"])
        ping = self.minions["web1"].jobs[0]
        self.assertEqual((ping["fun"], ping["auth_list"]), ("test.ping", [{"web*": [r"test\.ping$"]}]))

    def test_subset(self):
        self.serve("web1", "web2", "web3")
        for id, minion in self.minions.items():
            minion.functions["sys.list_functions"] = lambda name, id=id: [] if id == "web2" else [name]
        for size, name in ((2, "subset"), (3, "subset"), (1, "sub")):
            answers = self.run_one(client="local_subset", tgt="*", fun="test.echo", arg=["x"], **{name: size})
            ran = {id for id, minion in self.minions.items() if minion.jobs[-1]["fun"] == "test.echo"}
            self.assertEqual(
                (len(ran), ran - {"web1", "web3"}, answers), (min(size, 2), set(), dict.fromkeys(ran, "x"))
            )

    def test_a_listed_id_without_a_key_is_reported(self):
        self.serve("web1")
        listed = PING | {"tgt": ["web1", "typo"], "tgt_type": "list"}
        self.assertEqual(self.run_one(**listed), {"web1": True, "typo": "Minion did not return. [No response]"})
        self.assertEqual(self.run_one(**listed, full_return=True)["typo"]["retcode"], 1)

    def test_a_batch_gives_plain_values_unless_it_is_raw(self):
        self.serve("web1")
        self.assertEqual(self.run_one(**PING | {"client": "local_batch"}, full_return=True), {"web1": True})
        event = self.run_one(**PING | {"client": "local_batch"}, raw=True)
        self.assertEqual((event["tag"], event["data"]["retcode"]), (f"salt/job/{event['data']['jid']}/ret/web1", 0))

    def follow(self, path):
        page = self.get(path)
        link = page["_links"].get("next")
        return [list(page["return"][0]), *(self.follow(link["href"]) if link else [])]

    def test_paging(self):
        self.serve("a", "b&c", "d")
        for minion in self.minions.values():
            minion.functions["grains.items"] = lambda: {"os": "Debian"}
        self.assertEqual(self.get("/minions/d"), {"return": [{"d": {"os": "Debian"}}]})
        self.assertEqual(self.follow("/minions?limit=2"), [["a", "b&c"], ["d"]])
        jids = [job["jid"] for job in reversed(self.master.fired("salt/job/*/new"))]
        self.assertEqual(self.follow("/jobs?limit=2"), [jids[:2], jids[2:]])
        self.assertEqual(self.get("/minions?limit=2&after=z")["return"], [{}])
        self.assertRefused(self.call("GET", "/jobs?limit=0", token=self.admin), 400, "'limit'")


class Functions(WebCase):
    def test_a_runners_arguments(self):
        self.serve()
        self.master.service.add_runner("my.echo", lambda *args, **kwargs: [args, kwargs])
        chunk = {"client": "runner", "fun": "my.echo", "arg": ["1", "b=[2]", {"c": 3}], "kwarg": {"d": "4"}, "e": "5"}
        expected = [[1, {"c": 3}], {"b": [2], "d": "4", "e": "5"}]
        self.assertEqual(self.run_one(**chunk), expected)
        [full] = self.call("POST", "/run", chunk | password(full_return=True)).json["return"]
        self.assertEqual((full["data"]["return"], full["tag"]), (expected, f"salt/run/{full['data']['jid']}/ret"))
        started = self.run_one(**chunk | {"client": "runner_async"})
        self.assertEqual(self.master.fired(f"{started['tag']}/ret")[0]["return"], [tuple(expected[0]), expected[1]])

    def test_a_runner_is_spared_the_keywords_that_it_does_not_take(self):
        self.serve()
        self.master.service.add_runner("my.named", lambda a, key=None, timeout=None: [a, key, timeout])
        self.master.service.add_runner("my.open", lambda **kwargs: kwargs)
        stray = {"client": "runner", "tgt": "*", "user": "joe", "key": "k", "timeout": 9}
        self.assertEqual(self.run_one(**stray, fun="my.named", a=1, kwarg={"a": 2, "b": 3}, arg="c=4"), [1, "k", None])
        self.assertEqual(self.run_one(**stray, fun="my.open"), {"tgt": "*"})
        started = self.run_one(**stray | {"client": "runner_async"}, fun="my.named", a=1)
        self.assertEqual(self.master.fired(f"{started['tag']}/ret")[0]["return"], [1, "k", 9])

    def test_a_keyword_that_is_dropped_satisfies_no_acl(self):
        self.serve()
        limited = {"@runner": [{"my.*": {"kwargs": {"tgt": "web1$"}}}]}
        self.reload(external_auth={"file": self.master.config["external_auth"]["file"] | {"intern": [limited]}})
        self.master.service.add_runner("my.aimed", lambda tgt: tgt)
        self.master.service.add_runner("my.other", lambda minion="*": minion)
        intern, chunk = self.log_in("intern"), {"client": "runner", "tgt": "web1", "stray": 1}
        self.assertEqual(self.run_one(intern, **chunk, fun="my.aimed"), "web1")
        self.assertRefused(self.call("POST", "/", chunk | {"fun": "my.other"}, intern), 401)

    def test_a_wheel_function_has_loose_fields_unless_it_has_arg_and_kwarg(self):
        self.serve("web1")
        chunk = {"client": "wheel", "fun": "key.name_match", "tgt": "*"}
        self.assertEqual(self.run_one(**chunk, arg=["w*"], kwarg={})["data"]["return"], {"minions": ["web1"]})
        self.assertIn("'tgt'", self.run_one(**chunk, match="w*")["data"]["return"])

    def test_a_runner_goes_on_after_its_timeout(self):
        self.serve()
        self.master.service.add_runner("my.slow", lambda: deferLater(self.master.reactor, 2, lambda: "done"))
        self.assertRefused(
            self.call("POST", "/", {"client": "runner", "fun": "my.slow", "timeout": 1}, self.admin), 504
        )
        self.master.advance(2)
        self.assertEqual(self.master.fired("salt/run/*/ret")[0]["return"], "done")

    def test_a_stop_answers_those_who_wait(self):
        self.serve()
        self.master.service.add_runner("my.never", lambda: Deferred())
        caller = self.connect(message("POST", "/", {"client": "runner", "fun": "my.never"}, self.admin))
        stream = self.listen()
        self.master.stop()
        self.assertRefused(caller.response(), 503, "stopping")
        self.assertTrue(caller.is_closed and stream.is_closed)
        self.assertEqual(self.master.reactor.getDelayedCalls(), [])

    def test_keys(self):
        self.serve("web1")
        response = self.call("POST", "/keys", password(mid='new"1'), headers={"Accept": "application/x-tar"})
        self.assertEqual(response.headers["Content-Disposition"], 'attachment; filename="saltkeys-new%221.tar"')
        with tarfile.open(fileobj=io.BytesIO(response.body)) as tar:
            key = PrivateKey.from_pem(tar.extractfile("minion.pem").read(), None)
        self.master.wait(self.master.minion('new"1', key=key).sign_in())
        self.assertEqual(self.get("/keys")["return"]["minions"], ['new"1', "web1"])
        self.assertEqual(list(self.get("/keys/web1")["return"]["minions"]), ["web1"])
        self.assertRefused(self.call("POST", "/keys", password(mid="../x")), 400)
        self.assertEqual(self.run_one(client="wheel", fun="key.delete", match="web1")["data"]["success"], True)
        self.assertEqual(self.keys("minions"), ['new"1'])


class Hooks(WebCase):
    def test_a_hook_fires_without_the_callers_token(self):
        self.serve()
        headers = {"Authorization": f"Bearer {self.admin}", "Cookie": f"session_id={self.admin}", "X-Build": "7"}
        self.assertEqual(self.call("POST", "/hook/ci/done", {"ok": 1}, self.admin, headers).json, {"success": True})
        [data] = self.master.fired("salt/netapi/hook/ci/done")
        self.assertEqual((data["post"], data["body"], data["headers"]["X-Build"]), ({"ok": 1}, '{"ok": 1}', "7"))
        self.assertNotIn(self.admin, repr(data))
        self.assertEqual({"action": "hook", "user": "admin"}.items() - self.audit()[-1].items(), set())

    def test_a_hook_names_the_senders_address_whatever_it_claims(self):
        self.serve(web={"trusted_proxies": ["127.0.0.1"]})
        self.call("POST", "/hook", {}, self.admin, {"Remote-Addr": "192.0.2.1"}, address="192.0.2.7")
        self.call("POST", "/hook", {}, self.admin, {"X-Forwarded-For": "192.0.2.8"})
        senders = [data["headers"]["Remote-Addr"] for data in self.master.fired("salt/netapi/hook")]
        self.assertEqual(senders, ["192.0.2.7", "192.0.2.8"])

    def test_only_listed_hooks_are_open(self):
        self.serve(web={"open_hooks": ["git/*"]})
        self.assertEqual(self.call("POST", "/hook/git/push", b"text").status, 200)
        self.assertRefused(self.call("POST", "/hook/deploy", {}), 401)
        self.assertRefused(self.call("POST", "/hook/deploy", {}, self.log_in("stranger")), 403)
        self.assertEqual([data["post"] for data in self.master.fired("salt/netapi/*")], ["text"])
