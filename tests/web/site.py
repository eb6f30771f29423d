"""A whole master in memory, spoken to in HTTP by a client that is not ours."""

import http.client
import io
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from twisted.internet.interfaces import IPushProducer
from twisted.internet.protocol import Protocol
from zope.interface import classImplements

from tmaster.config.loader import config_from_mapping
from tmaster.testing.network import End
from tmaster.web.chunks import CLIENTS

from ..support import FleetCase, scratch_folder

PORT = 8000
PASSWORD = "open sesame"
RIGHTS = {"admin": [".*", "@runner", "@wheel"], "intern": [{"web*": ["test.*"]}]}

classImplements(End, IPushProducer)  # Or twisted.web would not let it push back.


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body, parse_constant=lambda name: 1 / 0)


class Caller(Protocol):
    received = b""
    is_closed = False

    def dataReceived(self, data):
        self.received += data

    def connectionLost(self, reason):
        self.is_closed = True

    def response(self, method="GET"):
        reader = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(self.received)), method=method)
        reader.begin()
        try:
            body = reader.read()
        except http.client.IncompleteRead as stream:
            body = stream.partial
        return Response(reader.status, reader.headers, body)

    def events(self):
        lines = self.response().body.decode().split("\n")
        return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]

    def tags(self):
        return [event["tag"] for event in self.events()]


def message(method, path, body=None, token=None, headers=None):
    fields = {"Host": "salt.example:8000"} | ({"X-Auth-Token": token} if token else {})
    if body is not None and not isinstance(body, bytes):
        body, fields["Content-Type"] = json.dumps(body).encode(), "application/json"
    fields |= {"Content-Length": len(body or b"")} | (headers or {})
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + (body or b"")


def password(user="admin", **fields):
    return {"eauth": "file", "username": user, "password": PASSWORD, **fields}


class WebCase(FleetCase):
    def folder(self):
        folder = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, folder)
        return folder

    def serve(self, *minions, web=None, limits=None, **config):
        passwords = self.folder() / "passwords"
        passwords.write_text("".join(f"{name}:{PASSWORD}\n" for name in (*RIGHTS, "stranger")))
        settings = {
            "external_auth": {"file": {"^filename": str(passwords), **RIGHTS}},
            "netapi_enable_clients": list(CLIENTS),
            "tmaster": {"web": {"port": PORT, **(web or {})}, "limits": limits or {}},
        }
        self.start(**settings | config)
        self.minions = {id: self.master.enrol(id, grains={"role": id.rstrip("0123456789")}) for id in minions}
        self.admin = self.log_in("admin")

    def connect(self, data=b"", address="127.0.0.1"):
        caller = Caller()
        self.master.network.connect(PORT, caller, address)
        caller.transport.write(data)
        self.master.advance(0)
        return caller

    def call(self, method, path, body=None, token=None, headers=None, address="127.0.0.1"):
        caller = self.connect(message(method, path, body, token, headers), address)
        for _ in range(600):
            if caller.received:
                break
            self.master.advance(0.1)
        caller.transport.loseConnection()
        self.master.advance(0)
        return caller.response(method)

    def log_in(self, user):
        return self.call("POST", "/login", password(user)).json["return"][0]["token"]

    def get(self, path, token=None):
        response = self.call("GET", path, token=token or self.admin)
        self.assertEqual(response.status, 200, response.body)
        return response.json

    def run_one(self, token=None, **chunk):
        response = self.call("POST", "/", chunk, token or self.admin)
        self.assertEqual(response.status, 200, response.body)
        return response.json["return"][0]

    def listen(self, token=None, path="/events"):
        return self.connect(message("GET", path, token=token or self.admin))

    def reload(self, **config):
        new = config_from_mapping(self.master.config | config)
        for reloader in self.master.parts.reloaders:
            reloader(new)
        self.master.advance(0)

    def audit(self):
        config = self.master.service.config
        self.master.advance(0.2)
        return [json.loads(line) for line in config.audit_path.read_text().splitlines()]

    def assertRefused(self, response, status, words=""):
        self.assertEqual(response.status, status, response.body)
        self.assertIn(words, response.json["return"])
