"""The file server, wired as in the master, on real folders."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import SkipTest

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.testing import MemoryReactorClock
from twisted.logger import formatEvent, globalLogPublisher
from twisted.trial.unittest import TestCase

from tmaster.app.wiring.base import Base
from tmaster.app.wiring.files import build_files
from tmaster.commands.requests.table import Minion, Packed
from tmaster.config.loader import config_from_mapping
from tmaster.content.fileserver import witness
from tmaster.fleet.events import EventBus
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.service import OrderedService
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.wire.codec import as_bytes, pack, unpack


def need(program):
    found = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    if not found:
        raise (AssertionError if os.environ.get("CI") else SkipTest)(f"{program} is not installed")
    return found


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class Reactor(MemoryReactorClock):
    """A fake clock, with real processes."""

    def __init__(self):
        super().__init__()
        self.processes = []

    def spawnProcess(self, *args, **kwargs):
        from twisted.internet import reactor

        self.processes.append(reactor.spawnProcess(*args, **kwargs))
        return self.processes[-1]


class CountingThreads(InlineThreads):
    hops = 0

    def run(self, function, /, *args, **kwargs):
        self.hops += 1
        return super().run(function, *args, **kwargs)


class SiteTestCase(TestCase):
    timeout = 60

    def setUp(self):
        self.dir = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.dir)
        self.root = self.dir / "states"
        self.root.mkdir()
        self.logged = []
        observer = lambda event: self.logged.append(formatEvent(event))  # noqa: E731
        globalLogPublisher.addObserver(observer)
        self.addCleanup(globalLogPublisher.removeObserver, observer)

    def config(self, **options):
        folders = {"root_dir": str(self.dir), "pki_dir": "pki", "cachedir": "cache"}
        return config_from_mapping({**folders, "file_roots": {"base": [str(self.root)]}, **options})

    def start(self, config=None, **options):
        self.clock, self.metrics, self.threads = Reactor(), Metrics(), CountingThreads()
        self.events, self.fired = EventBus(self.clock, self.metrics), []
        self.events.subscribe(self.fired.append)
        tasks, threads = Tasks(self.clock, self.metrics), self.threads
        base = Base(
            config=config or self.config(**options),
            reactor=self.clock,
            metrics=self.metrics,
            tasks=tasks,
            events=self.events,
            crypto=threads,
            publishing=threads,
            disk=threads,
            slow=threads,
        )
        self.area = build_files(base)
        self.service = OrderedService("files", *self.area.services)
        self.service.startService()
        self.addCleanup(self.service.stopService)

    def reload(self, **options):
        for reloader in self.area.reloaders:
            reloader(self.config(**options))

    def settle(self):
        """Makes every file count as written long ago, so that answers about it are remembered."""
        self.patch(witness, "_is_recent", lambda status: False)

    def chore(self, name):
        [chore] = [chore for chore in self.area.chores if chore.name == name]
        self.successResultOf(maybeDeferred(chore.run, self.clock.seconds()))

    async def send(self, name, minion="web1", **load):
        [command] = [command for command in self.area.minion_commands if command.name == name]
        query = command.parse(unpack(pack({"cmd": name, "saltenv": "base", **load})))
        result = command.handle(Minion(minion, "fingerprint", "127.0.0.1"), query)
        result = result if isinstance(result, Packed) else await result
        return unpack(result.content if isinstance(result, Packed) else pack(result))

    def ask(self, name, **load):
        """For answers that need no other process."""
        outcome = []
        Deferred.fromCoroutine(self.send(name, **load)).addBoth(outcome.append)
        if hasattr(outcome[0], "raiseException"):
            outcome[0].raiseException()
        return outcome[0]

    async def download(self, path, **load):
        """As a minion does it. None for a missing file."""
        if await self.send("_file_hash", path=path, **load) == "":
            return None
        content = b""
        while data := (await self.send("_serve_file", path=path, loc=len(content), **load))["data"]:
            content += as_bytes(data)
        return content

    def get(self, path, **load):
        return self.successResultOf(self.download(path, **load))

    def assertHidden(self, path, **load):
        self.assertEqual(self.ask("_file_hash", path=path, **load), "")
        self.assertEqual(self.ask("_file_find", path=path, **load), {"path": "", "rel": ""})
        self.assertEqual(self.ask("_serve_file", path=path, loc=0, **load), {"data": "", "dest": ""})
        self.assertNotIn(path, self.ask("_file_list", **load))

    def assertLogged(self, text):
        self.assertTrue(any(text in line for line in self.logged), self.logged)
