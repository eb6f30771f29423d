"""The access check with the real job cache, targeting and site code, above a delivery that only takes note."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.testing import MemoryReactorClock
from twisted.logger import formatEvent, globalLogPublisher
from twisted.trial.unittest import SkipTest, SynchronousTestCase

from tmaster.access.auth import PresentedCredentials
from tmaster.app.wiring.access import build_access
from tmaster.app.wiring.base import Base
from tmaster.app.wiring.jobs import build_jobs
from tmaster.app.wiring.minions import build_minions
from tmaster.app.wiring.stores import file_stores
from tmaster.app.wiring.workers import build_workers
from tmaster.commands.requests.table import Minion
from tmaster.config.loader import config_from_mapping
from tmaster.content.pool.inline import InlineWorkers
from tmaster.fleet.events import EventBus
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.service import OrderedService
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.returns import Return
from tmaster.sansio.wire.codec import pack, unpack

from ..fleet.minions.fleet import Keys
from ..support import scratch_folder

HERE = "127.0.0.1"
PASSWORD = "marker-of-a-password"
FLEET = {"web1": "web", "web2": "web", "db1": "db"}


def need(found, what):
    if not found:
        raise (AssertionError if os.environ.get("CI") else SkipTest)(f"{what} is not installed")
    return found


def login(username="ada", password=PASSWORD, eauth="file"):
    return {"eauth": eauth, "username": username, "password": password}


class Delivery:
    def __init__(self):
        self.jobs = []
        self.absent = set()
        self.refusal = None
        self.on_job = lambda job, minions: None

    async def dispatch(self, job, minions, record, passes_drain):
        if self.refusal:
            raise self.refusal
        await record()
        self.jobs.append(job)
        self.on_job(job, minions)

    def away(self, minions):
        return sorted(self.absent.intersection(minions))

    def about_to_get(self, jid):
        return set()

    def drained(self, jid):
        return []


class AccessCase(SynchronousTestCase):
    def setUp(self):
        self.root = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, self.root)
        self.cache = self.root / "cache"
        self.passwords = self.root / "passwords"
        self.passwords.write_text(f"ada:{PASSWORD}\nbob:{PASSWORD}\n")
        self.logged = []
        globalLogPublisher.addObserver(self.logged.append)
        self.addCleanup(globalLogPublisher.removeObserver, self.logged.append)
        self.service = None
        self.addCleanup(self.stop)

    def configuration(self, rights=None, tmaster=None, **options):
        """`rights` are those of the password file's users."""
        if rights is not None:
            options["external_auth"] = {"file": {"^filename": str(self.passwords), **rights}}
        folders = {"root_dir": str(self.root), "cachedir": "cache", "extension_modules": "extmods"}
        ours = {"salt_helper": {"enabled": False}, **(tmaster or {})}
        return config_from_mapping({"id": "m_master", **folders, "tmaster": ours, **options})

    def start(self, rights=None, fleet=(), **options):
        self.stop()
        self.clock, self.metrics, threads = MemoryReactorClock(), Metrics(), InlineThreads()
        self.clock.advance(1_800_000_000)
        self.bus, self.events = EventBus(self.clock, self.metrics), []
        self.bus.subscribe(self.events.append)
        config, tasks = self.configuration(rights, **options), Tasks(self.clock, self.metrics)
        self.config = config
        base = Base(config, self.clock, self.metrics, tasks, self.bus, *[threads] * 4)
        self.keys, self.delivery = Keys(), Delivery()
        self.minions = build_minions(base, file_stores(base), self.keys)
        self.jobs = build_jobs(base, file_stores(base), self.keys, self.minions.resources.owner_of)
        workers = build_workers(base, InlineWorkers())
        self.area = build_access(
            base, file_stores(base), self.minions, self.jobs, SimpleNamespace(dispatcher=self.delivery), workers
        )
        self.operations, self.functions = self.area.operations, self.area.functions
        self.service = OrderedService("test", *self.minions.services, *self.jobs.services, *self.area.services)
        self.service.startService()
        for id in FLEET:
            self.keys.admit(id)
        for id in fleet:
            self.done(self.minions.data.record(id, {"role": FLEET[id]}, {"secret": f"{id}-secret"}))

    def stop(self):
        if self.service:
            self.successResultOf(self.service.stopService())
        self.service = None

    def reload(self, rights=None, **options):
        config = self.configuration(rights, **options)
        for reloader in self.area.reloaders:
            reloader(config)

    def done(self, awaitable):
        """Its result, after the delay of a failed login if there is one."""
        result = awaitable if isinstance(awaitable, Deferred) else Deferred.fromCoroutine(awaitable)
        if self.clock.getDelayedCalls():
            self.clock.advance(1)
        return self.successResultOf(result)

    def key(self, account="root"):
        return (self.cache / f".{account}_key").read_text()

    def sending(self, cmd, address=HERE, **load):
        (command,) = (each for each in self.area.local_commands if each.name == cmd)
        return maybeDeferred(command.handle, address, command.parse(unpack(pack({"cmd": cmd, **load}))))

    def send(self, cmd, address=HERE, **load):
        return self.done(self.sending(cmd, address, **load))

    def publish(self, tgt="*", fun="test.ping", arg=(), **load):
        """As `salt` sends it."""
        usual = {
            "tgt_type": "glob",
            "ret": "",
            "jid": "",
            "user": "root",
            "key": "" if "kwargs" in load else self.key(),
        }
        return self.send("publish", tgt=tgt, fun=fun, arg=list(arg), **{**usual, **load})

    def verdict(self, *args, **load):
        """ "sent", or the name of the error. A refusal must have sent and announced nothing."""
        before = len(self.delivery.jobs), len(self.tags("/new"))
        reply = self.publish(*args, **load)
        sent = bool(reply.get("load", {}).get("jid"))
        self.assertEqual((len(self.delivery.jobs), len(self.tags("/new"))), tuple(count + sent for count in before))
        return "sent" if sent else reply["error"]["name"] if "error" in reply else "no match"

    def asking(self, minion, cmd, **load):
        (command,) = (each for each in self.area.minion_commands if each.name == cmd)
        return maybeDeferred(lambda: command.handle(Minion(minion, "first", HERE), command.parse(load)))

    def operator(self, username="ada"):
        return self.done(self.operations.authenticate(PresentedCredentials(**login(username)), HERE))

    def answer(self, jid, minion, value):
        data = {"jid": jid, "id": minion, "fun": "test.ping", "return": value, "retcode": 0}
        self.successResultOf(self.jobs.cache.save_return(Return.of(data["jid"], data["id"], data)))
        self.bus.fire(f"salt/job/{jid}/ret/{minion}", data)

    def chore(self, name):
        (chore,) = (each for each in self.area.chores if each.name == name)
        self.done(chore.run(self.clock.seconds()))

    def tags(self, ending=""):
        return [event.tag for event in self.events if event.tag.endswith(ending)]

    def audit(self):
        return [json.loads(line) for line in self.config.audit_path.read_text().splitlines()]

    def log(self):
        return "\n".join(formatEvent(event) for event in self.logged)

    def assert_kept_secret(self, secret):
        """From events, logs, the audit log and the job cache."""
        files = [path for name in ("jobs", "tmaster") for path in (self.cache / name).rglob("*") if path.is_file()]
        files += self.config.audit_path.parent.glob("*")
        for content in (*(event.packed for event in self.events), *(path.read_bytes() for path in files)):
            self.assertNotIn(secret.encode(), content)
        self.assertNotIn(secret, self.log())
