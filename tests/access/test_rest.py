"""The back ends `rest` and `auto`."""

import http.server
import threading
from urllib.parse import parse_qs

from .test_logins import LoginCase
from .world import PASSWORD, login


class Service(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        status, body = self.server.answer if form == {"username": ["ada"], "password": [PASSWORD]} else (401, b"[]")
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class RestTests(LoginCase):
    def serve(self, **rights):
        self.server = self.enterContext(http.server.HTTPServer(("127.0.0.1", 0), Service))
        threading.Thread(target=self.server.serve_forever, args=(0.01,)).start()
        self.addCleanup(self.server.shutdown)
        realm = {"^url": f"http://127.0.0.1:{self.server.server_port}/login", **rights}
        self.start(external_auth={"rest": realm}, tmaster={"limits": {"login_failures": 100}})

    def rights(self, status, body, password=PASSWORD):
        self.server.answer = (status, body)
        token = self.send("mk_token", **login(eauth="rest", password=password))
        return token["auth_list"] if token else None

    def test_the_service_decides_and_adds_rights(self):
        self.serve(ada=["test.*"])
        self.assertEqual(self.rights(200, b'["grains.*"]'), ["test.*", "grains.*"])
        self.assertEqual([self.rights(200, body) for body in (b"null", b'{"ok": true}')], [["test.*"]] * 2)
        self.assertIsNone(self.rights(200, b"[]", password="wrong"))
        for answer in ((200, b"false"), (200, b"<html>Log in</html>"), (302, b"[]"), (500, b"[]")):
            self.assertIsNone(self.rights(*answer), answer)
        self.assert_kept_secret(PASSWORD)

    def test_a_glob_counts_only_if_nothing_else_does(self):
        self.serve(**{"*": ["test.*"]})
        self.assertEqual([self.rights(200, body) for body in (b"[]", b'["a.b"]')], [["test.*"], ["a.b"]])

    def test_auto_takes_any_password_of_a_listed_user(self):
        self.start(external_auth={"auto": {"ada": ["test.*"]}})
        self.assertEqual(self.verdict(kwargs=login(eauth="auto", password="anything")), "sent")
        self.assertNotEqual(self.verdict(kwargs=login("eve", eauth="auto")), "sent")
