from tests.web.site import PASSWORD, Caller, message, password

from .support import ClusterCase, server

PORTS = {"a": 8000, "b": 8001}


class WebTests(ClusterCase):
    def call(self, name, *request):
        caller = Caller()
        self.masters[0].network.connect(PORTS[name], caller, "127.0.0.1")
        caller.transport.write(message(*request))
        for _ in range(50):
            if not caller.received:
                self.advance(0.1)
        caller.transport.loseConnection()
        self.advance(0)
        return caller.response()

    def test_a_login_counts_on_every_master_that_has_the_database(self):
        passwords = self.folder / "passwords"
        passwords.write_text(f"admin:{PASSWORD}\n")
        logins = {"file": {"^filename": str(passwords), "admin": [".*"]}}
        a, b = (
            self.member(name, {"web": {"port": port}}, external_auth=logins, netapi_enable_clients=["local"]).start()
            for name, port in PORTS.items()
        )
        self.enrol(a, "near")
        token = self.call("a", "POST", "/login", password()).json["return"][0]["token"]
        ping = ("POST", "/", {"client": "local", "tgt": "*", "fun": "test.ping"}, token)
        self.assertEqual(self.call("b", *ping).json, {"return": [{"near": True}]})

        self.cut_off(b)
        self.advance(0.5)
        self.assertEqual([self.call(name, "GET", "/readyz").status for name in PORTS], [200, 503])
        self.assertEqual(self.call("b", "GET", "/healthz").status, 200)
        for refused in (self.call("b", *ping), self.call("b", "POST", "/login", password())):
            self.assertEqual(refused.status, 503)
            self.assertNotIn(str(server().port).encode(), refused.body)

        self.assertEqual(self.call("a", "POST", "/logout", None, token).status, 200)
        self.reconnect(b)
        self.advance(0.5)
        self.assertEqual((self.call("b", "GET", "/readyz").status, self.call("b", *ping).status), (200, 401))
