import shutil
import socket
import stat
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE, Popen

from twisted.internet import reactor
from twisted.trial.unittest import TestCase

from tmaster.config.bus import BusConfig
from tmaster.errors import ConfigError
from tmaster.fleet.events import EventBus, Origin, Secret
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.events import FILLER_TAG, TRIMMED, EventFrameReader, EventFraming, encode_frame
from tmaster.transports import event_publisher, event_subscriber
from tmaster.transports.event_peers import Needs, has_unread, needs_of, needs_of_release
from tmaster.transports.event_publisher import EventPublisher
from tmaster.transports.event_sockets import PUB_SOCKET, PULL_SOCKET, EventSockets, FiringTools

from ..config.support import section_of
from ..waiting import until


class Listener:
    def __init__(self, connection):
        self.connection = connection
        self.reader = EventFrameReader()
        self.events = []
        self.closed = False

    def read(self):
        try:
            while chunk := self.connection.recv(2**20, socket.MSG_DONTWAIT):
                self.events += self.reader.feed(chunk)
            self.closed = True
        except BlockingIOError:
            pass
        return [tag for tag, _ in self.events]


class EventSocketTests(TestCase):
    timeout = 20

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.metrics, self.held = Metrics(), [False]
        self.bus = EventBus(reactor, self.metrics)
        self.needs = Needs(EventFraming.BARE, filler=False)
        self.patch(event_publisher, "needs_of", lambda connection: self.needs)

    def make(self, **settings):
        config = section_of(BusConfig, **settings)
        publisher = EventPublisher(config, reactor, self.bus, InlineThreads(), self.held.append, self.metrics)
        tools = FiringTools(reactor, self.bus, self.metrics)
        return EventSockets(config, self.folder, ["127.0.0.1"], reactor, publisher, tools)

    def start(self, **settings):
        self.service = self.make(**settings)
        self.service.startService()
        self.addCleanup(lambda: self.service.stopService() if self.service.running else None)

    def connect(self, name):
        connection = socket.socket(socket.AF_UNIX)
        self.addCleanup(connection.close)
        connection.connect(str(self.folder / name))
        return connection

    async def test_listener_still_in_the_queue_misses_nothing(self):
        self.start()
        listener = Listener(self.connect(PUB_SOCKET))
        self.bus.fire("first", {})
        await until(listener.read)
        self.assertEqual((listener.read(), listener.reader.framing), (["first"], EventFraming.BARE))

    async def test_a_secret_goes_only_to_a_trusted_listener_that_came_with_the_call(self):
        self.start()
        stranger = Listener(self.connect(PUB_SOCKET))
        self.bus.fire("first", {})
        await until(stranger.read)
        self.needs = Needs(EventFraming.PREFIXED, filler=False, trusted=True)
        caller = Listener(self.connect(PUB_SOCKET))
        for asked in (reactor.seconds(), reactor.seconds() + 3600):
            self.bus.fire("ret", {"return": "withheld"}, secret=Secret({"return": "token"}, asked))
        await until(lambda: len(caller.read()) == 2 and len(stranger.read()) == 3)
        self.assertEqual([data["return"] for _, data in caller.events], ["token", "withheld"])
        self.assertEqual([data["return"] for _, data in stranger.events[1:]], ["withheld", "withheld"])

    async def test_the_user_key_in_a_request_for_the_reactions_goes_no_further(self):
        self.start()
        self.needs = Needs(EventFraming.BARE, filler=False, trusted=True)
        heard, listener = [], Listener(self.connect(PUB_SOCKET))
        self.bus.subscribe(heard.append)
        tag = "salt/run/1/salt/reactors/manage/delete"
        self.connect(PULL_SOCKET).sendall(encode_frame(tag, pack({"key": "marker", "event": "a"})))
        await until(listener.read)
        self.assertEqual((listener.events, heard[0].data), ([(tag, {"event": "a"})], {"event": "a"}))
        self.assertEqual(heard[0].secret.fields, {"key": "marker"})

    async def test_option_overrides_the_framing(self):
        self.start(framing="prefixed")
        listener = Listener(self.connect(PUB_SOCKET))
        self.bus.fire("first", {})
        await until(listener.read)
        self.assertIs(listener.reader.framing, EventFraming.PREFIXED)

    async def test_tools_fire_in_either_framing_and_garbage_harms_nobody(self):
        self.start()
        heard = []
        self.bus.subscribe(heard.append)
        garbage = Listener(self.connect(PULL_SOCKET))
        garbage.connection.sendall(b"\x7f\xff\xff\xff")
        for framing in EventFraming:
            frames = encode_frame("bad", pack(5), framing) + encode_frame(framing.value, pack({"a": 1}), framing)
            self.connect(PULL_SOCKET).sendall(frames)
        await until(lambda: not garbage.read() and garbage.closed and len(heard) == 2)
        self.assertEqual({(event.tag, event.origin) for event in heard}, {(f.value, Origin.TOOL) for f in EventFraming})

    async def test_listener_that_never_reads_is_cut_off_and_others_miss_nothing(self):
        self.start(backlog_bytes=2**20)
        deaf, keen = Listener(self.connect(PUB_SOCKET)), Listener(self.connect(PUB_SOCKET))
        for number in range(12):
            self.bus.fire(str(number), {"text": "x" * 300_000})
            await until(lambda number=number: len(keen.read()) > number)
        self.assertEqual(keen.read(), [str(number) for number in range(12)])
        self.assertLess(len(deaf.read()), 12)
        self.assertTrue(deaf.closed)
        self.assertEqual(self.metrics.counters["event_listeners_dropped_total"].value("lagging"), 1)

    async def fall_behind(self):
        self.start(backlog_bytes=2**22)
        listener = Listener(self.connect(PUB_SOCKET))
        for number in range(12):
            self.bus.fire(str(number), {"text": "x" * 300_000})
        await until(lambda: self.held[-1])
        return listener

    async def test_large_requests_wait_until_a_listener_has_caught_up(self):
        listener = await self.fall_behind()
        await until(lambda: len(listener.read()) == 12 and not self.held[-1])

    async def test_they_do_not_wait_long_for_one_that_does_not_read(self):
        await self.fall_behind()
        self.patch(event_subscriber, "STRIDE_SECONDS", 0)
        await until(lambda: not self.held[-1])

    async def test_large_event_is_trimmed(self):
        self.start(max_event_size=2000)
        listener = Listener(self.connect(PUB_SOCKET))
        self.bus.fire("large", {"return": "x" * 5000})
        await until(listener.read)
        self.assertEqual(listener.events[0][1]["return"], TRIMMED)

    async def test_filler_follows_job_events_once_they_are_read(self):
        self.needs = needs_of_release((3007, 16))
        self.start()
        listener = Listener(self.connect(PUB_SOCKET))
        self.bus.fire("salt/job/1/ret/web", {})
        await until(lambda: FILLER_TAG in listener.read())
        self.assertEqual(listener.read(), ["salt/job/1/ret/web", FILLER_TAG])

    async def test_files_come_and_go(self):
        (self.folder / PUB_SOCKET).touch()
        self.start()
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in self.folder.iterdir()}
        self.assertEqual(
            modes, {PUB_SOCKET: 0o660, PULL_SOCKET: 0o600, "publish_pull.ipc": 0o600, "workers.ipc": 0o600}
        )
        await self.service.stopService()
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_sockets_of_a_running_master_are_left_alone(self):
        self.start()
        self.assertIn("another master", str(self.assertRaises(ConfigError, self.make().startService)))


class PeerTests(TestCase):
    def test_needs_by_release(self):
        prefixed = [
            needs_of_release(r).framing is EventFraming.PREFIXED for r in [(3006, 25), (3006, 26), (3007, 0), None]
        ]
        self.assertEqual(prefixed, [False, True, False, False])
        self.assertEqual([needs_of_release((line, 4)).filler for line in (3006, 3007, 3008)], [False, True, False])
        self.assertFalse(needs_of_release((3007, 4), b"python\0/usr/bin/salt-syndic\0").filler)

    def test_release_of_the_process_at_the_other_end(self):
        folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)
        (folder / "lib/python3.11/site-packages/salt-3006.29.dist-info").mkdir(parents=True)
        library = folder / "lib/python3.11/site-packages/speedups.so"
        library.write_bytes(b"x")
        tool = (
            "import ast, mmap, socket, sys; f = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 0);"
            "s = socket.socket(int(sys.argv[2])); s.connect(ast.literal_eval(sys.argv[3])); sys.stdin.read()"
        )
        for family, address in [(socket.AF_UNIX, str(folder / "s")), (socket.AF_INET, ("127.0.0.1", 0))]:
            with socket.create_server(address, family=family) as server:
                server.settimeout(20)
                arguments = [str(library), str(int(family)), repr(server.getsockname())]
                with Popen([sys.executable, "-S", "-c", tool, *arguments], stdin=PIPE), server.accept()[0] as end:
                    self.assertEqual(needs_of(end), Needs(EventFraming.PREFIXED, filler=False, trusted=True))
                    self.assertFalse(has_unread(end))
                    end.sendall(b"x")
                    self.assertTrue(has_unread(end))
