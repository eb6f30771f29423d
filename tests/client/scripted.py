"""A master that follows a script, on real sockets and in a thread, since the client under test blocks.

It writes a job's events before it replies to the publish, so no test depends on which of two things comes first.
"""

import contextlib
import itertools
import json
import os
import select
import shutil
import socket
import threading
from pathlib import Path

import msgpack

from tmaster.client.credentials import account_name
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.events import encode_frame

from ..support import scratch_folder

USER_KEY = "the-user-key"
STILL_AT_WORK = object()  # As an answer: the minion confirms one probe, and then returns "late".
NO_ANSWER = object()


class Failed(str):
    """As the result of a function: it failed with this message."""


def folder_for(test):
    folder = Path(scratch_folder())
    test.addCleanup(shutil.rmtree, folder)
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH", "CI")}
    test.patch(os, "environ", {**environment, "HOME": str(folder)})
    return folder


def write_config(folder, port, **options):
    for name in ("cache", "sock"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "cache" / f".{account_name(os.geteuid())}_key").write_text(USER_KEY)
    config = {"root_dir": str(folder), "cachedir": "cache", "sock_dir": "sock", "pki_dir": "pki"}
    config |= {"interface": "127.0.0.1", "ret_port": port, "transport": "tcp"}
    (folder / "master").write_text(json.dumps({**config, "timeout": 0.01, "gather_job_timeout": 0.01, **options}))
    return str(folder)


def closed_port(test):
    """Bound, so that nobody else can take it, and not listening."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    test.addCleanup(holder.close)
    return holder.getsockname()[1]


class Server:
    """Calls `serve(connection)` for each connection, one after the other."""

    def __init__(self, test, serve):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        thread = threading.Thread(target=self._accept, args=(serve,))
        thread.start()
        test.addCleanup(self._listener.close)
        test.addCleanup(thread.join)
        test.addCleanup(self._listener.shutdown, socket.SHUT_RDWR)

    def _accept(self, serve):
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            with connection, contextlib.suppress(OSError):
                connection.settimeout(20)
                serve(connection)


def answer_tcp(connection, reply_to):
    unpacker = msgpack.Unpacker()
    while chunk := connection.recv(65536):
        unpacker.feed(chunk)
        for frame in unpacker:
            connection.sendall(pack({"head": frame["head"], "body": reply_to(frame["body"]["load"])}))


class ScriptedMaster:
    def __init__(self, test, *, event_socket=True, **options):
        self.folder = folder_for(test)
        self.config = write_config(self.folder, Server(test, self._serve).port, **options)
        self.answers = {}  # For each minion: the fields of its return, STILL_AT_WORK or NO_ANSWER.
        self.away = []
        self.functions = {"jobs.list_job": lambda jid: {"Result": self.cache.get(jid, {})}}
        self.refusals = {}  # For a command or a function: the name of the error.
        self.tokens = {}
        self.requests = []
        self.cache = {}
        self.on_publish = lambda jid, load: None
        self._probed = set()
        self._jids = (str(number) for number in itertools.count(20260102030405000001))
        self._bus = socket.socket(socket.AF_UNIX)
        self._subscribers = []
        test.addCleanup(self._bus.close)
        test.addCleanup(self.drop_subscribers)
        if event_socket:
            self._bus.bind(str(self.folder / "sock/master_event_pub.ipc"))
            self._bus.listen()
        self._has_bus = event_socket

    @property
    def published(self):
        return [load for load in self.requests if load["cmd"] == "publish"]

    def fire(self, tag, data):
        self._accept_subscribers()
        for subscriber in self._subscribers:
            with contextlib.suppress(OSError):
                subscriber.sendall(encode_frame(tag, pack(data)))

    def drop_subscribers(self):
        self._accept_subscribers()
        while self._subscribers:
            self._subscribers.pop().close()

    def give_return(self, jid, minion, fields):
        self.cache.setdefault(jid, {})[minion] = fields
        self.fire(f"salt/job/{jid}/ret/{minion}", {"id": minion, "jid": jid, **fields})

    def _accept_subscribers(self):
        while self._has_bus and select.select([self._bus], [], [], 0)[0]:
            self._subscribers.append(self._bus.accept()[0])

    def _serve(self, connection):
        answer_tcp(connection, self._reply_to)

    def _reply_to(self, load):
        self.requests.append(load)
        if name := self.refusals.get(load["cmd"]) or self.refusals.get(str(load.get("fun"))):
            return {"error": {"name": name, "message": "refused"}}
        return getattr(self, f"_{load['cmd']}")(load)

    def _runs(self, load):
        return {"refusal": "NoSuchRun", "message": "there is none"}

    def _publish(self, load):
        listed = load["tgt"] if load["tgt_type"] == "list" else self.answers
        minions = [minion for minion in listed if minion in self.answers]
        if not minions:
            return {"enc": "clear", "load": {"jid": None, "minions": []}}
        jid = next(self._jids)
        self.on_publish(jid, load)
        self.fire(f"salt/job/{jid}/new", {"minions": minions})
        for minion in minions:
            if minion not in self.away:
                self._play(jid, minion, load)
        missing = [minion for minion in listed if minion not in minions]
        away = [minion for minion in minions if minion in self.away]
        return {"enc": "clear", "load": {"jid": jid, "minions": minions, "missing": missing, "away": away}}

    def _play(self, jid, minion, load):
        answer = self.answers[minion]
        if load["fun"] == "saltutil.find_job":
            if answer is STILL_AT_WORK and minion in self._probed:
                self.give_return(load["arg"][0], minion, ok("late"))
            elif answer is STILL_AT_WORK:
                self._probed.add(minion)
                self.give_return(jid, minion, ok({"pid": 1}))
        elif load["fun"] == "test.ping" and answer is not NO_ANSWER:
            self.give_return(jid, minion, ok(True))
        elif isinstance(answer, dict):
            self.give_return(jid, minion, answer)

    def _runner(self, load):
        return self._call(load["fun"], load["kwarg"]["arg"], load["kwarg"]["kwarg"])

    def _wheel(self, load):
        return self._call(load["fun"], load["arg"], load["kwarg"])

    def _call(self, name, args, kwargs):
        if name not in self.functions:
            return {"data": {"success": False, "return": f"'{name}' is not available."}}
        value = self.functions[name](*args, **kwargs)
        return {"data": {"success": not isinstance(value, Failed), "return": value}}

    def _mk_token(self, load):
        if load["password"] != "right":
            return ""
        self.tokens["abc123"] = {"token": "abc123", "name": load["username"], "eauth": load["eauth"]}
        return self.tokens["abc123"]

    def _get_token(self, load):
        return self.tokens.get(load["token"], {})


def ok(value, **fields):
    return {"return": value, "retcode": 0, **fields}


def failure(value, **fields):
    return {"return": value, "retcode": 1, **fields}
