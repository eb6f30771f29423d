"""Automation and what it stands on, wired as in the master, on a fake clock. Jobs go to a list."""

from types import SimpleNamespace

from twisted.internet.defer import Deferred
from twisted.internet.testing import MemoryReactorClock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.app.preparation import Preparation
from tmaster.app.wiring.access import build_access
from tmaster.app.wiring.automation import build_automation
from tmaster.app.wiring.files import build_files
from tmaster.app.wiring.jobs import build_jobs
from tmaster.app.wiring.minions import build_minions
from tmaster.app.wiring.pillar import build_pillar
from tmaster.app.wiring.stores import file_stores
from tmaster.app.wiring.workers import build_workers
from tmaster.content.pool.inline import InlineWorkers
from tmaster.runtime.service import OrderedService

from ..content.pool.support import base_of, new_folder
from ..fleet.minions.fleet import Keys

MIDNIGHT = 1_800_230_400  # Monday, 18 January 2027, in UTC.


class Outbox:
    def __init__(self):
        self.jobs = []

    async def dispatch(self, job, minions, record, passes_drain):
        await record()
        self.jobs.append(job)

    def away(self, minions):
        return []

    def about_to_get(self, jid):
        return set()

    def drained(self, jid):
        return []


class AutomationCase(SynchronousTestCase):
    def setUp(self):
        self.folder = new_folder(self)
        self.states = self.folder / "states"
        self.states.mkdir()
        self.clock = MemoryReactorClock()
        self.clock.advance(MIDNIGHT)
        self.outbox, self.heard, self.notes, self.held = Outbox(), [], [], []
        self.leads = True

    def base_with(self, options):
        options["tmaster"] = {
            "salt_helper": {"enabled": False},
            "site_code": {"saltenvs": ["base"]},
            **options.get("tmaster", {}),
        }
        return base_of(self.folder, self.clock, file_roots={"base": [self.states]}, **options)

    def start(self, **options):
        base = self.base = self.base_with(options)
        base.events.subscribe(self.heard.append)
        keys = Keys()
        keys.admit("web")
        keys.admit("db")
        files, minions = build_files(base), build_minions(base, file_stores(base), keys)
        workers = build_workers(base, InlineWorkers(), files=files.server)
        jobs = build_jobs(base, file_stores(base), keys, lambda resource: None)
        access = build_access(base, file_stores(base), minions, jobs, SimpleNamespace(dispatcher=self.outbox), workers)
        render = build_pillar(base, workers, files, minions, access).service.render_file
        self.cache, self.operations = jobs.cache, access.operations
        self.area = build_automation(
            base, file_stores(base), workers, self.operations, render, self.cache, set, lambda: self.leads
        )
        for add in (access.functions.add_runner, access.functions.add_wheel):
            add("note.down", lambda *args, **kwargs: self.notes.append([*args, kwargs] if kwargs else [*args]))
        access.functions.add_runner("note.name", lambda name: self.notes.append(name))
        access.functions.add_runner("note.hold", self.hold)
        areas = (files, minions, workers, jobs, access, self.area)
        self.services = OrderedService(
            "test", Preparation(base.config, dict), *(service for area in areas for service in area.services)
        )
        self.services.startService()
        self.addCleanup(self.services.stopService)

    def chore(self, name):
        return next(chore for chore in self.area.chores if chore.name == name)

    def hold(self):
        self.held.append(Deferred())
        return self.held[-1]

    def reload(self, **options):
        for reload in self.area.reloaders:
            reload(self.base_with(options).config)

    def wait(self, coroutine):
        return self.successResultOf(Deferred.fromCoroutine(coroutine))

    def runner(self, fun, *args, **kwargs):
        return self.wait(self.operations.run_runner(self.operations.system_operator("joe"), fun, args, kwargs))

    def fire(self, tag, data=None, **options):
        self.base.events.fire(tag, data or {}, **options)
        self.clock.advance(0)

    def events(self, tag):
        return [event.data for event in self.heard if event.tag == tag]
