"""Pillar, wired as in the master, on real folders. Workers run in this process."""

import logging
import shutil
import tempfile
import textwrap
from pathlib import Path

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.testing import MemoryReactorClock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.app.wiring.base import Base
from tmaster.app.wiring.files import build_files
from tmaster.app.wiring.minions import build_minions
from tmaster.app.wiring.pillar import build_pillar
from tmaster.app.wiring.stores import file_stores
from tmaster.app.wiring.workers import build_workers
from tmaster.commands.requests.table import Minion, Packed
from tmaster.commands.runners.pillar import PillarRunners
from tmaster.config.loader import config_from_mapping
from tmaster.content.pool.inline import InlineWorkers
from tmaster.fleet.events import EventBus
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.service import OrderedService
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.wire.codec import unpack

from ...fleet.minions.fleet import Keys

TOP = "base: {'*': [a]}"


def failed(sls):
    return f"Rendering SLS '{sls}' failed. Please see master log for details."


def missing(sls, env="base"):
    return f"Specified SLS '{sls}' in environment '{env}' is not available on the salt master"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder


class Log(logging.Handler):
    text = ""

    def emit(self, record):
        self.text += record.getMessage() + "\n"


class PillarTestCase(SynchronousTestCase):
    def setUp(self):
        self.dir = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.dir)
        self.root = self.dir / "pillar"
        self.log = Log()
        logging.getLogger("tmaster").addHandler(self.log)
        self.addCleanup(logging.getLogger("tmaster").removeHandler, self.log)
        self.keys = Keys()
        self.fired = []
        self.area = None

    def config(self, tmaster=None, **options):
        return config_from_mapping(
            {
                "root_dir": self.dir,
                "id": "boss_master",
                "pillar_roots": {"base": [self.root]},
                "file_roots": {"base": [self.dir / "states"]},
                "extension_modules": self.dir / "extmods",
                "tmaster": {"salt_helper": {"enabled": False}, **(tmaster or {})},
                **options,
            }
        )

    def configure(self, **options):
        """Starts the master, or reloads it."""
        config = self.config(**options)
        if self.area:
            for reload in self.workers.reloaders + self.area.reloaders:
                reload(config)
            return
        clock, self.metrics, threads = MemoryReactorClock(), Metrics(), InlineThreads()
        self.clock = clock
        events = self.events = EventBus(clock, self.metrics)
        events.subscribe(self.fired.append)
        base = Base(config, clock, self.metrics, Tasks(clock, self.metrics), events, *[threads] * 4)
        self.workers = build_workers(base, InlineWorkers())
        self.minions = build_minions(base, file_stores(base), self.keys)
        self.files = build_files(base)
        self.area = build_pillar(base, self.workers, self.files, self.minions)
        service = OrderedService("minions", *self.minions.services)
        service.startService()
        self.addCleanup(service.stopService)

    def write(self, files):
        write(self.root, files)

    def result(self, awaitable):
        return self.successResultOf(Deferred.fromCoroutine(awaitable))

    def ask(self, command, id="web1", **load):
        if not self.area:
            self.configure()
        if id not in self.keys.keys:
            self.keys.admit(id)
        (declared,) = (each for each in self.area.minion_commands if each.name == command)
        caller = Minion(id, self.keys.fingerprint(id), "127.0.0.1")
        result = self.successResultOf(maybeDeferred(declared.handle, caller, declared.parse({"id": id, **load})))
        return unpack(result.content) if isinstance(result, Packed) else result

    def pillar(self, files=None, id="web1", grains=None, **load):
        self.write(files or {})
        return self.ask("_pillar", id, grains=grains or {}, **load)

    def rendered(self, text, **load):
        """The pillar of a tree with this one file."""
        return self.pillar({"top.sls": TOP, "a.sls": text}, **load)

    def value(self, expression, **load):
        pillar = self.rendered("v: {{ (" + expression + ") | tojson }}", **load)
        self.assertEqual(list(pillar), ["v"], self.log.text)
        return pillar["v"]

    def show(self, id="web1", **options):
        return self.result(PillarRunners(self.area.service).show(id, **options))
