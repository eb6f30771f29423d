"""The jobs area on a fake clock, entered through its commands."""

import shutil

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.task import Clock
from twisted.trial.unittest import TestCase

from tmaster.app.wiring.base import Base
from tmaster.app.wiring.jobs import build_jobs
from tmaster.app.wiring.stores import file_stores
from tmaster.commands.requests.table import Minion
from tmaster.config.loader import config_from_mapping
from tmaster.fleet.events import EventBus
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.wire.job import Job

from ...support import scratch_folder
from ..minions.fleet import Keys

JID = "20270115080000000000"


class JobsTestCase(TestCase):
    def build(self, **settings):
        root = scratch_folder()
        self.addCleanup(shutil.rmtree, root)
        self.clock, self.metrics, threads = Clock(), Metrics(), InlineThreads()
        self.clock.advance(1_800_000_000)
        self.config = config_from_mapping(
            {"root_dir": root, "id": "boss", "tmaster": {"syndics": ["relay"]}, **settings}
        )
        self.bus = EventBus(self.clock, self.metrics)
        self.heard = []
        self.bus.subscribe(self.heard.append)
        self.base = Base(
            config=self.config,
            reactor=self.clock,
            metrics=self.metrics,
            tasks=Tasks(self.clock, self.metrics),
            events=self.bus,
            crypto=threads,
            publishing=threads,
            disk=threads,
            slow=threads,
        )
        self.keys = Keys()
        for minion in ("web", "db", "relay"):
            self.keys.admit(minion)
        self.jobs = build_jobs(self.base, file_stores(self.base), self.keys, {"switch": "web", "db": "web"}.get)
        self.cache = self.jobs.cache
        for service in self.jobs.services:
            service.startService()
            self.addCleanup(service.stopService)

    def wait(self, coroutine):
        return self.successResultOf(Deferred.fromCoroutine(coroutine))

    def start_sending(self, minion, name, load):
        (command,) = (command for command in self.jobs.minion_commands if command.name == name)
        query = command.parse({**load, "cmd": name, "id": minion})
        return maybeDeferred(command.handle, Minion(minion, "", "127.0.0.1"), query)

    def send(self, minion, name, load):
        sending = self.start_sending(minion, name, load)
        self.clock.advance(0)
        return self.successResultOf(sending)

    def send_return(self, minion, value=True, **fields):
        self.send(minion, "_return", {"jid": JID, "fun": "test.ping", "return": value, "retcode": 0, **fields})

    def save_job(self, minions=("web", "db"), **extras):
        self.wait(self.cache.save(Job(JID, "test.ping", [], "*", "glob", "root", extras=extras), minions))

    def stored(self, jid=JID):
        return {minion: result["return"] for minion, result in self.wait(self.cache.returns(jid)).items()}

    def tags(self):
        return [event.tag for event in self.heard]
