"""What must hold of each parser for any bytes. The seeded tests and `fuzz/parsers.py` both run these."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import msgpack

from tmaster.config.loader import load_config
from tmaster.errors import AuthenticationError, ConfigError, TmasterError
from tmaster.sansio.acl import Acl, invocations
from tmaster.sansio.crypto.crypticle import Crypticle, key_from
from tmaster.sansio.salt_yaml import YamlError, load_yaml
from tmaster.sansio.targeting import KINDS, BadTarget, Target, TargetTooCostly, matches
from tmaster.sansio.wire import events, frames
from tmaster.sansio.wire.authentication import AuthRequest
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.envelope import Clear, parse_envelope
from tmaster.sansio.wire.limits import unpack_untrusted
from tmaster.sansio.wire.loads import pack_return, unpack_load
from tmaster.worker.render.fast_yaml import assemble
from tmaster.worker.render.yaml_lines import Unusual

LIMIT = 2048
GRAINS = {"os": "Debian", "roles": ["web", {"db": [1, None]}], "ipv4": ["192.0.2.1"], "a": {"b": {80: True}}}
GROUPS = {"front": "web* and G@os:Deb*", "names": ["web1", "db1"], "loop": "N@loop or a"}
CRYPTICLE = Crypticle(key_from(bytes(range(56))))


def _read(feed, chunks):
    """What a stream reader yields, and whether it then refuses."""
    found = []
    try:
        for chunk in chunks:
            found.extend(feed(chunk))
    except TmasterError:
        return found, True
    return found, False


def _pieces(data):
    size = data[0] % 16 + 1 if data else 1
    return [data[start : start + size] for start in range(0, len(data), size)]


def check_frames(data):
    def read(chunks):
        reader = frames.FrameReader()
        return _read(lambda chunk: reader.feed(chunk, LIMIT), chunks)

    found, refused = read([data])
    assert (found, refused) == read(_pieces(data)), "the result depends on how the stream is cut"
    assert all(len(head) + len(body) <= LIMIT for head, body in found)


def check_event_socket(data):
    found, _ = _read(events.EventFrameReader(LIMIT).feed_packed, [data])
    assert found == _read(events.EventFrameReader(LIMIT).feed_packed, _pieces(data))[0]
    for _, packed in found:
        with contextlib.suppress(TmasterError):
            events.trim(events.unpack_data(packed), len(packed), 64)


def check_envelope(data):
    with contextlib.suppress(TmasterError):
        envelope = parse_envelope(data, 262144)
        if isinstance(envelope, Clear):
            hash(AuthRequest.parse(envelope))


def check_msgpack(data):
    """Whatever is let in can be stored, read back and stored again unchanged."""
    with contextlib.suppress(TmasterError):
        unpack_load(data + bytes(1024))
    with contextlib.suppress(TmasterError):
        load = unpack_load(pack({"cmd": "_return", "tok": bytes(1024), "return": None})[:-1] + data)
        assert pack(msgpack.unpackb(pack_return(load), strict_map_key=False)) == pack(load["return"])
    try:
        value = unpack_untrusted(data)
    except TmasterError:
        return
    packed = pack(value)
    assert pack(unpack(packed)) == packed


def check_crypticle(data):
    nonce, sealed = data[:4], CRYPTICLE.seal(data, data[:4])
    place = int.from_bytes(data[:2]) % len(sealed)
    for forged in (
        data,
        sealed[:place],
        sealed + data[:1] + b"x",
        sealed[:place] + bytes([sealed[place] ^ 1]) + sealed[place + 1 :],
    ):
        with contextlib.suppress(AuthenticationError):
            CRYPTICLE.open(forged, nonce)
            raise AssertionError("a forged message opens")
    assert CRYPTICLE.open(sealed, nonce) == data


def check_target(data):
    """The first byte picks the kind. A target that can be narrowed means the same in its compound form."""
    try:
        target = Target(data[1:].decode(errors="replace"), KINDS[data[0] % len(KINDS) if data else 0])
        target = target.without_nodegroups(GROUPS)
        verdict = matches(target, "web1", GRAINS, GRAINS, {})
    except BadTarget:
        return
    if (words := target.as_compound_words()) and target.expression:
        with contextlib.suppress(TargetTooCostly):
            assert matches(Target(words, "compound"), "web1", GRAINS, GRAINS, {}) == verdict


def check_acl(data):
    """YAML of a list of entries and a list of arguments. Rights on minions never become rights on the master."""
    try:
        entries, arguments = load_yaml(data)
        entries, arguments = list(entries), list(arguments)
    except (YamlError, TypeError, ValueError):
        return
    acl, calls = Acl(entries), invocations("cmd.run", arguments)
    allowed = acl.allows_job(calls, ["web1"], dict.fromkeys(acl.targets(), frozenset()))
    assert not allowed or "*" in acl.targets(), "a minion outside every target is allowed"
    assert not acl.allows_function("runner", calls[0]) or "@" in repr(entries)


def check_yaml(data):
    """The quick reader gives what the full parser gives, or hands over to it."""
    text = data.decode(errors="replace")
    try:
        full = repr(load_yaml(text))
    except YamlError:
        full = None
    with contextlib.suppress(Unusual):
        assert repr(assemble(text, {})) == full


def check_config(data):
    if b"include" in data or b"sdb" in data:  # These would read the machine's files.
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(ConfigError):
        with open(path := os.path.join(folder, "master"), "wb") as file:
            file.write(data)
        pack(load_config(path).opts)


class Parser(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]


_SIGN_IN = {"cmd": "_auth", "id": "a", "pub": "key", "nonce": "n", "token": b"\xff", "autosign_grains": {"uuid": 1}}
_CLEAR = pack({"enc": "clear", "version": 3, "load": _SIGN_IN})
_SEALED = pack({"enc": "aes", "version": 3, "id": "a", "load": bytes(64), "enc_algo": "OAEP-SHA1"})
_EVENT = pack({"id": "a", "return": {"x": "y" * 300}})
_TARGETS = {
    "glob": "w?b[0-9]*",
    "pcre": r"(?i)web\d{1,2}|[[:alpha:]]",
    "list": "web1,db1",
    "grain": "roles:db:1",
    "pillar_pcre": "*:b:8.",
    "ipcidr": "192.0.2.0/24",
    "compound": "( N@front or not E@db.* ) and L@web1,a and S@::1/128 or P|@a|b|80 or T@vm:a",
}
_CONFIG = b"""\
interface: 127.0.0.1
file_roots: &roots {base: [/srv/salt], __env__: ['/srv/__env__']}
pillar_roots: {<<: *roots}
external_auth: {pam: {'ada%': ['.*', {'@runner': [jobs.*]}]}}
nodegroups: {a: [x, y]}
keep_jobs_seconds: "86400"
reactor: [{'salt/*': [/srv/a.sls]}]
schedule: {a: {function: test.arg, cron: '*/5 * * * *', when: 2026-01-01 10:00, range: {start: 8am, end: 5pm}}}
gitfs_remotes: [{'https://example.test/a.git': [{root: a}, {saltenv: [{dev: [{ref: b}]}]}]}]
ext_pillar: [{git: ['main https://example.test/b.git']}, {cmd_yaml: !!str x}]
tmaster: {limits: {request_bytes: 0x100000}, environments: {'web*': base}}
"""

PARSERS = {
    "frames": Parser(check_frames, [frames.frame(pack({"mid": 1}), _CLEAR) + frames.frame(b"\x80", _SEALED)]),
    "event_socket": Parser(
        check_event_socket, [events.encode_frame("a/b", _EVENT, way) * 2 for way in events.EventFraming]
    ),
    "envelope": Parser(check_envelope, [_CLEAR, _SEALED]),
    "msgpack": Parser(
        check_msgpack, [_CLEAR, b"\x93\xc7\x18\x4e20260101T10:00:00.000000\xd4\x4f\x00\x81\xa1\xff\xd6\xff1234"]
    ),
    "crypticle": Parser(check_crypticle, [_CLEAR]),
    "target": Parser(check_target, [bytes([KINDS.index(kind)]) + text.encode() for kind, text in _TARGETS.items()]),
    "acl": Parser(
        check_acl,
        [b"[[test.*, '@jobs', {'web*': [{cmd.run: {args: [ls, ~], kwargs: {a: 1}}}]}], [ls, a=1, {__kwarg__: true}]]"],
    ),
    "yaml": Parser(
        check_yaml, [b"a: &p\n  - b: 'c'\n    d: [1, {e: 1.5}] # f\n  - |\n    g\nh: *p\n", *_CONFIG.splitlines()]
    ),
    "config": Parser(check_config, [_CONFIG, *_CONFIG.splitlines()]),
}
