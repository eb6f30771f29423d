"""Seeded damage to each parser's input, and odd values in each field of each command."""

import datetime
import os
import random
import warnings

import msgpack
from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.wire.codec import pack, unpack

from ..support import FleetCase
from .parsers import PARSERS

JID = "20260101000000000000"


def damaged(seed, chance):
    data = bytearray(seed)
    for _ in range(chance.randint(1, 3)):
        start, source = chance.randrange(len(data) + 1), chance.randrange(len(seed))
        data[start : start + chance.randint(0, 3)] = chance.choice(
            [b"", chance.randbytes(1), seed[source : source + 6]]
        )
    return bytes(data)


class ParserTests(SynchronousTestCase):
    def test_damaged_input(self):
        chance = random.Random(1)
        self.enterContext(warnings.catch_warnings(action="ignore"))
        for name, (check, seeds) in PARSERS.items():
            for data in (
                *seeds,
                *(damaged(chance.choice(seeds), chance) for _ in range(20 if name == "config" else 300)),
            ):
                check(data)

    def test_an_early_year_can_be_read_back(self):
        moment = datetime.datetime(226, 1, 1)
        self.assertEqual(unpack(pack(moment)), moment)

    def test_only_a_constant_that_salt_can_read_stays_one(self):
        sound = msgpack.ExtType(79, pack(["NOT_SET", None]))
        self.assertEqual(unpack(pack(sound)), sound)
        for body in (b"\xc1", pack(1), pack(["a"]), pack(["a", []])):
            self.assertEqual(unpack(pack(msgpack.ExtType(79, body))), body)


ODD = [
    *(None, True, -1, 2**64 - 1, float("nan"), float("inf"), datetime.datetime(2026, 1, 1)),
    *("", "\0", "../x", "é" * 300, "{x}%s(", b"\xff", b"text"),
    *([], [None], [[]], [{}], ["\0"], {}, {1: 2}, {None: {}}, {"a": [{}]}, {"__kwarg__": True, 1: 2}),
]
FILE = {"path": "a", "saltenv": "base", "loc": 0, "gzip": 1}
LISTING = {"saltenv": "base", "prefix": ""}
JOB = {"tgt": "a", "tgt_type": "glob", "fun": "test.ping", "arg": ["x"], "ret": ""}
RETURN = {"jid": "req", "return": {"a_|-b": {"result": False}}, "fun": "state.sls", "retcode": 1, "out": "x"}
MINION_REQUESTS = [
    ("_return", RETURN | {"fun_args": [], "user": "a", "metadata": {}, "resource_id": "a", "success": True}),
    ("_syndic_return", {"jid": JID, "return": {"below": {"return": 1}}, "load": JOB, "fun": "a", "out": "x"}),
    ("_minion_event", {"tag": "_salt_error", "data": {}}),
    ("_minion_event", {"events": [{"tag": "a", "data": {"jid": JID, "minions": ["b"]}}], "pretag": "syndic/a"}),
    ("_pillar", {"grains": {}, "saltenv": "base", "pillarenv": "base", "pillar_override": {}, "ext": {}}),
    ("_master_tops", {"opts": {}}),
    ("_master_opts", {"env_only": True}),
    ("_mine", {"data": {"f": 1}, "clear": False}),
    ("_mine_get", {"tgt": "*", "tgt_type": "glob", "fun": "f"}),
    ("_mine_delete", {"fun": "f"}),
    ("_register_resources", {"resources": {"vm": ["v"]}, "resource_grains": {}}),
    *((name, FILE) for name in ("_serve_file", "_file_find", "_file_hash_and_stat")),
    ("_file_list", LISTING),
    ("_file_recv", {"path": ["a"], "loc": 0, "data": "x", "size": 1}),
    ("minion_pub", JOB | {"no_parse": [], "tmo": 1}),
    ("minion_runner", {"fun": "test.arg", "arg": ["a=1"], "no_parse": []}),
    ("pub_ret", {"jid": JID}),
]
LOCAL_REQUESTS = [
    ("publish", JOB | {"jid": JID, "to": 1, "user": "root", "key": "x", "kwargs": {}}),
    ("runner", {"fun": "test.arg", "arg": [], "kwarg": {}, "wait": True}),
    ("wheel", {"fun": "key.list", "match": "all"}),
    ("runs", {"action": "start", "jid": "1", "position": 0, "job": {"tgt": "*", "fun": "a.b"}, "pace": {"batch": 1}}),
    ("mk_token", {"eauth": "x", "username": "a", "password": "b", "token_expire": 1}),
    ("get_token", {"token": "ab"}),
    ("_auth", {"id": "b", "pub": "x", "nonce": "n", "token": "", "enc_algo": "OAEP-SHA1", "autosign_grains": {}}),
]


class CommandTests(FleetCase):
    """Any exception that is not one of the expected kinds is logged as a failure, which fails the test."""

    share = float(os.environ.get("FUZZ_SHARE", 0.1))  # Of all pairs of a field and a value. `make fuzz` tries them all.

    def variants(self, requests):
        chance = random.Random(1)
        for name, fields in requests:
            for field in fields:
                for value in ODD:
                    if chance.random() < self.share:
                        self.master.reactor.advance(61)  # Past the log's throttle.
                        yield name, fields | {field: value}
                        self.assertEqual(self.flushLoggedErrors(), [], (name, field, value))

    def test_minions_commands(self):
        everything = {".*": [".*"]}
        self.start(order_masters=True, file_recv=True, peer=everything, peer_run=everything, publish_session=0)
        (self.master.states / "a").write_text("content")
        session = self.signed_in("a")
        for name, fields in self.variants(MINION_REQUESTS):
            self.ask(session, self.load(session, name, **fields))

    def test_operators_commands(self):
        self.start()
        self.signed_in("a")
        for name, fields in self.variants(LOCAL_REQUESTS):
            self.master.command(name, **fields)
