"""Input past each limit, against a master whose memory is capped. Strangers are loopback aliases."""

import contextlib
import hashlib
import os
import resource
import socket
import struct
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path

from suites.harness import Failure, Group, Lab, Site, Skip, contains, equal, write_tree
from tests.ports import LOOPBACK, free_port

MIB = 2**20
MEMORY_CAP = 1024 * MIB  # Of address space for data, which counts the threads' stacks.
FLOOD_GROWTH = 512 * MIB
REFUSAL_SECONDS = 20
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
ENVIRONMENTS = ("base", "bomb", "large")
PILLAR = {
    "top.sls": "{{ saltenv }}: {'*': [{{ saltenv }}]}",
    "base.sls": "a: 1",
    "bomb.sls": BOMB,
}


def text(value: str) -> bytes:
    return b"\xda" + struct.pack(">H", len(value)) + value.encode()


def clear_request(**fields: bytes) -> bytes:
    """A frame of the TCP transport. The values are msgpack already."""
    load = bytes([0x80 + len(fields)]) + b"".join(text(name) + value for name, value in fields.items())
    return b"\x82\xa4head\x80\xa4body\x83\xa3enc\xa5clear\xa7version\x03\xa4load" + load


def zeromq_greeting(kind: bytes) -> bytes:
    ready = b"\x05READY\x0bSocket-Type" + struct.pack(">I", len(kind)) + kind
    return b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0") + bytes([4, len(ready)]) + ready


class Capped(Site):
    def __init__(self, lab: Lab) -> None:
        self.tcp = {"ret_port": free_port(), "publish_port": free_port()}
        limits = {"handshake_seconds": 10, "pending_keys": 3, "listener_backlog_bytes": 8 * MIB}
        ours = {"limits": limits, "zeromq": {"signed_in_subscribers": True}}
        super().__init__(lab, transport="zeromq", transport_opts={"tcp": self.tcp}, tmaster=ours)

    def start(self) -> None:
        self.master.restart()
        with self.lab.eventually(lambda: self.event_socket("pull")) as connection:
            self.pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        resource.prlimit(self.pid, resource.RLIMIT_DATA, (MEMORY_CAP, resource.getrlimit(resource.RLIMIT_DATA)[1]))

    def event_socket(self, name: str) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(str(self.master.root / f"var/run/salt/master/master_event_{name}.ipc")):
            connection.close()
            raise Failure("the event bus is not open")
        return connection

    def peak_memory(self) -> int:
        return 1024 * int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0])

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def expect_descriptors(self, level: int) -> None:
        self.lab.eventually(lambda: equal(max(self.descriptors(), level + 5), level + 5), REFUSAL_SECONDS)

    def connect(self, port: int, source: str) -> socket.socket:
        return socket.create_connection((LOOPBACK, port), REFUSAL_SECONDS, (source, 0))

    def expect_log(self, words: str) -> None:
        self.lab.eventually(lambda: contains("\n".join(self.master.log_tail()), words, "the log"), REFUSAL_SECONDS)

    def expect_reply(self, source: str, requests: Iterable[bytes], words: str) -> None:
        with self.connect(self.tcp["ret_port"], source) as connection:
            reply = b""
            for request in requests:
                connection.sendall(request)
                if words.encode() in (reply := connection.recv(65536)):
                    return
        raise Failure(f"no reply named {words!r}; the last was {reply[:200]!r}")

    def expect_cut(self, port: int, source: str, opening: bytes, filling: bytes, words: str) -> None:
        """Sends up to twice the master's memory."""
        with contextlib.suppress(ConnectionError), self.connect(port, source) as connection:
            connection.sendall(opening)
            heard = b""
            while b"READY" in opening and b"READY" not in heard and (more := connection.recv(1024)):
                heard += more
            for _ in range(2 * MEMORY_CAP // len(filling)):
                connection.sendall(filling)
            raise Failure(f"the master took all that {source} sent")
        self.expect_log(words)


def prepare(lab: Lab) -> Capped:
    if lab.options.master_command is None:
        raise Skip("these are tmaster's limits")
    site = Capped(lab)
    write_tree(site.master.pillars, PILLAR)
    site.master.configure(pillar_roots={env: [site.master.pillars] for env in ENVIRONMENTS})
    site.start()
    site.enrol(site.minion("a", pillarenv="base", max_event_size=10**8, grains={"long": "a" * 100 + "!"}))
    return site


limits = Group("limits", prepare)


@limits.scenario()
def endless_messages_are_cut_off(site: Capped) -> None:
    before, zeromq = site.peak_memory(), site.master.config
    request, subscriber = zeromq_greeting(b"REQ"), zeromq_greeting(b"SUB")
    site.expect_cut(zeromq["ret_port"], "127.0.0.21", request, b"\x01\x00" * 50_000, "127.0.0.21 is closed: a request")
    site.expect_cut(zeromq["ret_port"], "127.0.0.22", request, (b"\x01\xff" + bytes(255)) * 500, "22 is closed: a req")
    topics = b"".join(b"\x00\x65\x01%-100d" % number for number in range(50_000))
    site.expect_cut(zeromq["publish_port"], LOOPBACK, subscriber, topics, "bytes of subscriptions")
    site.expect_cut(zeromq["publish_port"], "127.0.0.23", subscriber, topics, "tmaster.zeromq.signed_in_subscribers")
    endless = clear_request(cmd=b"\xdd\xff\xff\xff\xff")
    site.expect_cut(site.tcp["ret_port"], "127.0.0.24", endless, bytes(MIB), "tmaster.limits.stranger_bytes")
    equal(site.peak_memory() - before < FLOOD_GROWTH, True, f"whether {site.peak_memory() - before} bytes is little")
    site.expect_cut(site.tcp["ret_port"], LOOPBACK, endless, bytes(MIB), "tmaster.limits.request_bytes")
    site.wait_for_ping("a")


@limits.scenario()
def broken_frames_leave_nothing_behind(site: Capped) -> None:
    before, request = site.descriptors(), clear_request(cmd=text("ping"))
    for number in range(1000):
        port, whole = (
            (site.tcp["ret_port"], request)
            if number % 2
            else (site.master.config["ret_port"], zeromq_greeting(b"REQ") + b"\x01\x00\x00\x30")
        )
        with site.connect(port, f"127.0.1.{1 + number % 200}") as connection:
            connection.sendall(whole[: 1 + number // 2 % len(whole)])
    site.expect_descriptors(before)
    site.wait_for_ping("a")


@limits.scenario()
def depth_items_and_rate_are_named(site: Capped) -> None:
    ping = text("ping")
    site.expect_reply("127.0.0.31", [clear_request(cmd=ping, deep=b"\x91" * 200 + b"\x00")], "deeper than 128 levels")
    many = b"\xdc\x00\x64" + (b"\xdc\xff\xff" + bytes(0xFFFF)) * 100
    site.expect_reply(LOOPBACK, [clear_request(cmd=ping, many=many)], "more than 5000000 items")
    padded = clear_request(cmd=text("unknown"), padding=text("x" * 60_000))
    site.expect_reply("127.0.0.32", repeat(padded, 5000), "tmaster.limits.stranger_rate")


@limits.scenario()
def a_strangers_connections_are_few_and_brief(site: Capped) -> None:
    before = site.descriptors()
    with contextlib.ExitStack() as stack:
        for _ in range(513):
            with contextlib.suppress(ConnectionError):  # The refusal can overtake the end of `connect`.
                stack.enter_context(site.connect(site.tcp["ret_port"], "127.0.0.41"))
        site.expect_log("tmaster.limits.stranger_connections")
        site.expect_descriptors(before)
    site.expect_log("tmaster.limits.handshake_seconds")


@limits.scenario()
def pending_keys_stop_growing(site: Capped) -> None:
    key = text(site.minions["a"].public_key)
    for number in range(5):
        request = clear_request(cmd=text("_auth"), id=text(f"new{number}"), pub=key, nonce=text("n"))
        site.expect_reply("127.0.0.51", [request], "sig")
    site.expect_log("tmaster.limits.pending_keys")
    equal(sorted(os.listdir(site.master.pki_dir / "minions_pre")), ["new0", "new1", "new2"])
    for pending in (site.master.pki_dir / "minions_pre").iterdir():  # Later minions need the room.
        pending.unlink()


@limits.scenario()
def a_listener_that_never_reads_is_cut_off(site: Capped) -> None:
    body = b"flood\n\n\x81" + text("data") + text("x" * 60_000)
    with site.event_socket("pub"), site.event_socket("pull") as pull:
        for _ in range(500):
            pull.sendall(b"\x82\xa4head\x80\xa4body\xc6" + struct.pack(">I", len(body)) + body)
        site.expect_log("tmaster.limits.listener_backlog_bytes")


@limits.scenario()
def costly_targets_and_yaml_are_refused(site: Capped) -> None:
    contains(site.try_salt("--grain-pcre", r"long:(a|aa)+\1$", "test.ping").output, "seconds of CPU time")
    contains(site.try_salt("*a" * 3000, "test.ping").output, "more than 4096 characters")
    contains(site.ask("a", "pillar.items", "pillarenv=bomb"), "_errors")
    site.expect_log("aliases expand to more than")


@limits.scenario()
def a_10_mb_pillar_arrives_whole(site: Capped) -> None:
    """A template on the minion digests it, since 3008 masks the values that `pillar.item` and its kin return."""
    parts = [f"part-{number:05}".ljust(1000, "x") for number in range(10_000)]
    write_tree(site.master.pillars, {"large.sls": "parts:\n" + "".join(f"- {part}\n" for part in parts)})
    minion = site.minion("large", pillarenv="large")
    site.enrol(minion)
    template = "string=sha256-{{ pillar['parts'] | join | sha256 }}"
    digest = hashlib.sha256("".join(parts).encode()).hexdigest()
    equal(site.ask("large", "slsutil.renderer", template), f"sha256-{digest}")
    minion.stop()


@limits.scenario()
def a_50_mb_return_passes_after_a_restart(site: Capped) -> None:
    site.start()
    site.wait_for_ping("a")
    jid = site.submit("a", "cmd.run", "head -c 50000000 /dev/zero | tr '\\0' x", "output_loglevel=quiet")
    site.lab.eventually(lambda: equal(len(site.runner("jobs.lookup_jid", jid).get("a", "")), 50_000_000))
