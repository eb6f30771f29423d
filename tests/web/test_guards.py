import re

from twisted.internet.defer import Deferred

from tmaster.config.loader import config_from_mapping
from tmaster.errors import ConfigError
from tmaster.web.chunks import CLIENTS
from tmaster.web.resources import Responder

from .site import PASSWORD, WebCase, message, password

PING = {"client": "local", "tgt": "*", "fun": "test.ping"}
PUBLIC = {"/", "/login", "/healthz", "/readyz", "/openapi.json", "/console/{file*}", "/app/{rest*}", "/static/{file*}"}


def chunk_for(client):
    if client.startswith("local"):
        return {"client": client, "tgt": "db1", "fun": "test.ping"}
    return {"client": client, "fun": "key.list_all" if client.startswith("wheel") else "master.minions"}


class Access(WebCase):
    def assertNothingRan(self):
        self.assertEqual([self.master.fired(f"salt/{kind}/*/new") for kind in ("job", "run", "wheel")], [[], [], []])

    def test_each_client_type_needs_the_right_credentials(self):
        """CVE-2020-25592, CVE-2021-25281"""
        self.serve("web1", "db1")
        intern, own_key = self.log_in("intern"), next(self.cache.glob(".*_key")).read_text()
        for chunk in map(chunk_for, CLIENTS):
            for token in (None, "0" * 64, "../x", intern):
                self.assertRefused(self.call("POST", "/", chunk, token), 401)
            wrong = password(f"not-{chunk['client']}")
            for proof in ({}, {"token": "0" * 64}, {"key": own_key}, {"eauth": "auto"}, wrong, password("intern")):
                self.assertRefused(self.call("POST", "/run", chunk | proof), 401)
            # A session counts before whatever a command claims.
            self.assertRefused(self.call("POST", "/", chunk | {"token": self.admin}, intern), 401)
        self.assertNothingRan()
        self.minions["db1"].functions["sys.list_functions"] = lambda name: [name]
        for chunk in map(chunk_for, CLIENTS):
            self.assertTrue(self.run_one(**chunk), chunk)

    def test_no_client_is_enabled_by_default(self):
        """CVE-2020-25592"""
        self.assertEqual(config_from_mapping({"id": "master"}).web.netapi_enable_clients, ())
        self.serve("db1", netapi_enable_clients=None)
        posts = [("/", chunk_for(client)) for client in CLIENTS] + [("/run", PING | password()), ("/minions", PING)]
        for path, body in [*posts, ("/keys", password(mid="x")), ("/token", password()), ("/master/preview", PING)]:
            self.assertRefused(self.call("POST", path, body, self.admin), 400, "netapi_enable_clients")
        for path in ("/minions", "/minions?limit=1", "/jobs", "/jobs?limit=1", "/jobs/1", "/keys", "/keys/db1"):
            self.assertRefused(self.call("GET", path, token=self.admin), 400, "netapi_enable_clients")
        self.assertNothingRan()
        self.reload(netapi_enable_clients=["local"])
        self.assertEqual(self.run_one(**PING), {"db1": True})
        self.assertRefused(self.call("POST", "/minions", PING, self.admin), 400, "netapi_enable_clients")

    def routes(self):
        return self.parts.web.services[0].site.resource.all_routes

    def test_every_route_but_a_written_list_refuses_a_stranger(self):
        self.serve()
        for route in self.routes():
            if not (route.method == "GET" and route.pattern in PUBLIC):
                response = self.call(route.method, re.sub(r"\{.*\}", "x", route.pattern), PING)
                self.assertEqual(response.status, 401, route)

    def test_the_description_has_every_route(self):
        self.serve()
        paths = self.call("GET", "/openapi.json").json["paths"]
        described = {(method.upper(), path) for path, methods in paths.items() for method in methods}
        files = ("/openapi.json", "/console", "/app", "/static")
        served = {(each.method, each.pattern.replace("*", "")) for each in self.routes()}
        self.assertEqual(described, {route for route in served if not route[1].startswith(files)})

    def test_an_expired_token_fails_at_its_first_use(self):
        """CVE-2021-3144"""
        self.serve(token_expire=5)
        self.get("/stats")
        self.master.reactor.advance(5)
        self.assertRefused(self.call("GET", "/stats", token=self.admin), 401)

    def test_secrets_reach_no_log_event_or_file(self):
        """CVE-2021-25284"""
        self.serve("db1")
        for client in CLIENTS:
            self.assertEqual(self.call("POST", "/run", chunk_for(client) | password()).status, 200)
        self.assertRefused(self.call("GET", f"/events?token={self.admin}"), 400, "X-Auth-Token")
        self.call("POST", "/login", f'password: "{PASSWORD}'.encode(), headers={"Content-Type": "application/x-yaml"})
        self.master.advance(0.2)
        files = [path.read_bytes() for path in self.master.folder.rglob("*") if path.is_file()]
        said = repr([self.log(), [event.data for event in self.master.events], self.minions["db1"].jobs])
        self.assertNotIn(PASSWORD, said + repr(files))
        self.assertNotIn(self.admin, said)

    def test_a_proxy_is_believed_only_if_listed(self):
        self.serve(web={"trusted_proxies": ["127.0.0.2"]})
        for peer, caller in {"127.0.0.2": "192.0.2.7", "127.0.0.3": "127.0.0.3"}.items():
            self.call("POST", "/login", password(), headers={"X-Forwarded-For": "10.0.0.1, 192.0.2.7"}, address=peer)
            self.assertEqual(self.audit()[-1]["address"], caller)


class OtherSites(WebCase):
    def test_a_page_of_another_site_cannot_use_the_cookie(self):
        self.serve("web1")
        cookie = {"Cookie": f"session_id={self.admin}"}
        for foreign in ({"Origin": "http://salt.example:81"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
            for method, path, body in (("POST", "/", PING), ("GET", "/minions", None), ("POST", "/login", password())):
                response = self.call(method, path, body, headers=cookie | foreign)
                self.assertRefused(response, 403, "cors_origins")
                self.assertIsNone(response.headers["Access-Control-Allow-Origin"])
        self.assertEqual(self.minions["web1"].jobs, [])
        for own in (
            {"Origin": "http://salt.example:8000"},
            {"Origin": "https://proxy", "Sec-Fetch-Site": "same-origin"},
        ):
            self.assertEqual(self.call("POST", "/", PING, headers=cookie | own).json["return"], [{"web1": True}])

    def test_a_listed_origin_may_call(self):
        self.serve(web={"cors_origins": ["https://Ops.example/"]})
        origin = {"Origin": "https://ops.example", "Sec-Fetch-Site": "cross-site"}
        for method, status in (("OPTIONS", 204), ("GET", 200)):
            response = self.call(method, "/stats", token=self.admin, headers=origin)
            self.assertEqual(
                (response.status, response.headers["Access-Control-Allow-Origin"]), (status, origin["Origin"])
            )


class Limits(WebCase):
    def test_a_large_body_is_refused_before_it_is_read(self):
        self.serve(limits={"http_body_bytes": 2000})
        announced = self.connect(
            message("POST", "/login", headers={"Content-Length": 10**12, "Expect": "100-continue"})
        )
        head = message("POST", "/hook", None, self.admin, {"Content-Length": None, "Transfer-Encoding": "chunked"})
        piece = b"3e8\r\n" + b"x" * 1000 + b"\r\n"
        chunked = self.connect(head + piece * 3 + b"0\r\n\r\n")
        self.master.advance(2.1)
        for caller in (announced, chunked):
            self.assertRefused(caller.response(), 413, "tmaster.limits.http_body_bytes")
            self.assertTrue(caller.is_closed)
        self.assertEqual(self.master.fired("salt/netapi/*"), [])
        self.assertEqual(self.connect(head + piece * 2 + b"0\r\n\r\n").response().status, 200)
        self.assertEqual(self.count("http_refusals_total", "body"), 2)

    def test_bodies_that_would_grow(self):
        self.serve()
        aliases = "a: &a [x]\n" + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcd", "bcde", strict=True))
        for body, media, words in [
            ("[" * 65 + "1" + "]" * 65, "application/json", "nested deeper"),
            ("[" * 100_000, "application/json", "nested deeper"),
            (aliases + "f: [*e, *e]", "application/x-yaml", "aliases"),
            ("a=1&" * 2000, "application/x-www-form-urlencoded", "1000 fields"),
            ("[" + "{}," * 1000 + "{}]", "application/json", "at most 1000 commands"),
        ]:
            self.assertRefused(self.call("POST", "/run", body.encode(), headers={"Content-Type": media}), 400, words)

    def test_malformed_requests(self):
        self.serve()
        self.assertRefused(self.call("GET", "/", headers={"X-Long": "x" * 20_000}), 431, "16000 bytes")
        self.assertRefused(self.call("GET", "/", headers={f"X-{n}": "x" * 100 for n in range(200)}), 431)
        self.assertRefused(self.call("GET", "/", headers={"Content-Length": "9" * 5000}), 400)
        self.assertRefused(self.call("GET", "/minions/%ff"), 400, "UTF-8")
        self.assertEqual(self.connect(b"\x16\x03\x01 nonsense\r\n\r\n").response().status, 400)
        self.assertEqual(self.call("GET", "/healthz").body, b"ok\n")

    def test_paths_and_methods(self):
        self.serve("web1")
        for method, path, status in [
            ("GET", "/master/minions/", 200),
            ("GET", "/master/minions/web%31/", 200),
            ("HEAD", "/healthz", 200),
            ("GET", "/master", 404),
            ("GET", "/master/minions//", 404),
            ("GET", "/master/minions/web1/more", 404),
            ("GET", "/master%2Fminions", 404),
            ("DELETE", "/minions", 405),
            ("OPTIONS", "*", 400),
        ]:
            response = self.call(method, path, token=self.admin)
            self.assertEqual((response.status, response.headers["Server"]), (status, None), path)
        self.assertEqual(self.call("PUT", "/minions").headers["Allow"], "GET, HEAD, OPTIONS, POST")
        self.assertNotIn("/minions", self.log())

    def test_a_request_cannot_be_dripped_for_ever(self):
        self.serve(limits={"http_request_seconds": 3})
        dripping, idle, stream = self.connect(b"GET /"), self.connect(message("GET", "/healthz")), self.listen()
        for _ in range(4):
            dripping.transport.write(b"x")
            self.master.advance(1)
        self.assertEqual([each.is_closed for each in (dripping, idle, stream)], [True, True, False])

    def test_connections(self):
        self.serve(limits={"http_connections": 3, "http_connections_per_address": 1})
        first = self.connect(address="192.0.2.1")
        self.assertRefused(self.connect(address="192.0.2.1").response(), 503, "http_connections_per_address")
        self.assertFalse(self.connect().is_closed or self.connect().is_closed)
        self.assertRefused(self.connect().response(), 503, "tmaster.limits.http_connections")
        first.transport.loseConnection()
        self.master.advance(0)
        self.assertEqual(self.call("GET", "/healthz", address="192.0.2.1").status, 200)

    def test_work_counts_for_its_address_after_the_caller_has_hung_up(self):
        self.serve(limits={"http_connections_per_address": 2})
        for user in ("a", "b"):  # Each failure takes a second.
            self.connect(message("POST", "/login", password(user)), "192.0.2.1").transport.loseConnection()
            self.master.advance(0)
        self.assertRefused(self.call("GET", "/healthz", address="192.0.2.1"), 503, "http_connections_per_address")
        self.assertEqual(self.call("GET", "/healthz", address="192.0.2.2").status, 200)
        self.master.advance(5)
        self.assertEqual(self.call("GET", "/healthz", address="192.0.2.1").status, 200)

    def test_addresses_take_turns_to_have_large_bodies_parsed(self):
        self.serve()
        parsing = []

        async def parse(responder, turns, convert, body, media):
            async with turns:
                parsing.append((body[:1], Deferred()))
                return await parsing[-1][1]

        self.patch(Responder, "_in_thread", parse)
        for letter, address in [(b"a", "192.0.2.1")] * 3 + [(b"b", "192.0.2.2")]:
            self.connect(message("POST", "/login", letter * 5000), address)
        for _, parsed in parsing:
            parsed.callback(None)
        self.assertEqual([letter for letter, _ in parsing], [b"a", b"b", b"a", b"a"])

    def test_pipelined_replies_wait_for_their_reader(self):
        self.serve()
        caller = self.connect()
        caller.transport.is_reading = False
        caller.transport.write(message("GET", "/openapi.json") * 50)
        self.master.advance(0)
        self.assertLess(sum(map(len, caller.transport.inbox)), 150_000)
        caller.transport.is_reading = True
        self.master.advance(0)
        self.assertEqual(caller.received.count(b"HTTP/1.1 200"), 50)


class Files(WebCase):
    def test_nothing_outside_the_folder_is_served(self):
        """CVE-2020-11652, CVE-2024-22232"""
        top = self.folder()
        for name in ("static/a.js", "static/.git/config", "static-marker/x", "marker", "index.html"):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(name)
        (top / "static/link").symlink_to(top / "marker")
        self.serve(web={"app": str(top / "index.html"), "static": str(top / "static")})
        for name in (
            "../marker",
            "%2e%2e%2fmarker",
            "../static-marker/x",
            top / "marker",
            "link",
            ".git/config",
            "%00",
            "",
        ):
            self.assertRefused(self.call("GET", f"/static/{name}"), 404)
        self.assertRefused(self.call("GET", "/console/../pages.py"), 404)
        script = self.call("GET", "/static/a.js")
        self.assertEqual((script.body, script.headers.get_content_type()), (b"static/a.js", "text/javascript"))
        self.assertEqual(
            self.call("GET", "/static/a.js", headers={"If-None-Match": script.headers["ETag"]}).status, 304
        )
        self.assertEqual(self.call("GET", "/", headers={"Accept": "text/html,*/*;q=0.8"}).headers["Location"], "app")
        self.assertEqual(self.call("GET", "/app/../marker").body, b"index.html")

    def test_the_console_has_a_strict_policy(self):
        self.serve()
        self.assertEqual(self.call("GET", "/console").headers["Location"], "console/")
        page = self.call("GET", "/console/")
        self.assertIn("default-src 'none'; script-src 'self';", page.headers["Content-Security-Policy"])
        for name in re.findall(r'(?:href|src)="(.*?)"', page.body.decode()):
            self.assertEqual(self.call("HEAD", f"/console/{name}").status, 200)


class Config(WebCase):
    def web(self, **web):
        return config_from_mapping({"id": "master", "tmaster": {"web": web}}).web

    def test_another_address_needs_tls_or_an_opt_out(self):
        self.assertIn("disable_ssl", str(self.assertRaises(ConfigError, self.web, port=80, host="0.0.0.0")))
        self.assertIsNone(self.web(port=80, host="0.0.0.0", disable_ssl=True).tls)
        self.assertIsNotNone(self.web(port=80, host="::", ssl_crt="/x.pem").tls)
        self.assertEqual(self.web(port="80").host, "127.0.0.1")

    def test_salt_apis_own_block_opens_no_port(self):
        self.start(rest_cherrypy={"port": 8000})
        self.assertNotIn(8000, [port for port, *_ in self.master.reactor.tcpServers])
