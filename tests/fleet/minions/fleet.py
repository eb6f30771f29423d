"""The minions area on real files, with keys that a test hands out."""

import shutil
from pathlib import Path

from twisted.internet.defer import maybeDeferred
from twisted.internet.testing import MemoryReactorClock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.app.wiring.base import Base
from tmaster.app.wiring.minions import build_minions
from tmaster.app.wiring.stores import file_stores
from tmaster.commands.requests.table import Minion, Packed
from tmaster.config.loader import config_from_mapping
from tmaster.fleet.events import EventBus
from tmaster.fleet.keys.directory import Change, KeyChange
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.service import OrderedService
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.targeting import Target
from tmaster.sansio.wire.codec import pack, unpack

from ...support import scratch_folder


class Keys:
    def __init__(self):
        self.keys = {}
        self.listeners = []

    def accepted(self):
        return self.keys.keys()

    def unusable(self):
        return frozenset()

    def fingerprint(self, minion):
        return self.keys.get(minion)

    def subscribe(self, listener):
        self.listeners.append(listener)

    def admit(self, minion, fingerprint="first"):
        self.keys[minion] = fingerprint
        self._announce(KeyChange(Change.ACCEPTED, minion, fingerprint))

    def revoke(self, minion):
        self._announce(KeyChange(Change.REVOKED, minion, self.keys.pop(minion)))

    def _announce(self, change):
        for listener in self.listeners:
            listener(change)


class FleetTestCase(SynchronousTestCase):
    def setUp(self):
        self.root = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, self.root)
        self.cache = self.root / "cache"
        self.keys = Keys()
        self.service = None
        self.addCleanup(self.stop)

    def start(self, threads=None, **options):
        self.stop()
        config = config_from_mapping({"cachedir": str(self.cache), "id": "boss_master", **options})
        self.clock, self.metrics, threads = MemoryReactorClock(), Metrics(), threads or InlineThreads()
        self.events = EventBus(self.clock, self.metrics)
        base = Base(config, self.clock, self.metrics, Tasks(self.clock, self.metrics), self.events, *[threads] * 4)
        self.area = build_minions(base, file_stores(base), self.keys)
        self.service = OrderedService("minions", *self.area.services)
        self.service.startService()

    def stop(self):
        if self.service:
            self.successResultOf(self.service.stopService())
        self.service = None
        self.keys.listeners.clear()

    def enrol(self, minion, grains=None, pillar=None):
        self.keys.admit(minion)
        self.successResultOf(self.area.data.record(minion, grains or {}, pillar or {}))

    def resolve(self, expression, kind="glob", **options):
        return self.successResultOf(self.area.resolver.resolve(Target(expression, kind), **options)).minions

    def send(self, minion, command, **load):
        (declared,) = (each for each in self.area.minion_commands if each.name == command)
        caller = Minion(minion, self.keys.fingerprint(minion), "127.0.0.1")
        return maybeDeferred(lambda: declared.handle(caller, declared.parse(load)))

    def ask(self, minion, command, /, **load):
        result = self.successResultOf(self.send(minion, command, **load))
        return unpack(result.content) if isinstance(result, Packed) else result

    def stored(self, name):
        path = self.cache / name
        return unpack(path.read_bytes()) if path.exists() else None

    def store_as_tool(self, name, value):
        path = self.cache / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name("tmpfile").write_bytes(pack(value))
        path.with_name("tmpfile").rename(path)


class HeldThreads:
    """Runs calls at once, or holds their results back as a slow thread would."""

    def __init__(self):
        self.held = None

    def hold(self):
        self.held = []

    def release(self):
        held, self.held = self.held, None
        for result in held:
            result.unpause()

    def run(self, function, /, *args, **kwargs):
        result = InlineThreads().run(function, *args, **kwargs)
        if self.held is not None:
            result.pause()
            self.held.append(result)
        return result
