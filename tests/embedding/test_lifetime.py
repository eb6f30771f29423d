"""Starting and stopping, on the real reactor."""

import gc
import shutil
import socket
from pathlib import Path

from twisted.application.service import MultiService
from twisted.internet import reactor
from twisted.internet.task import deferLater
from twisted.internet.testing import EventLoggingObserver
from twisted.logger import formatEvent, globalLogPublisher
from twisted.trial.unittest import TestCase

from tmaster.client import MasterDown
from tmaster.client.minion import MinionClient, Tcp
from tmaster.errors import ConfigError
from tmaster.services import MasterService
from tmaster.testing import key_for

from ..support import scratch_folder
from .support import QUICK, place_master_key

ANY_PORTS = {"ret_port": 0, "publish_port": 0}


class RealCase(TestCase):
    timeout = 60

    def folder(self):
        folder = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, folder)
        return folder

    def build(self, **config):
        root = self.folder()
        place_master_key(root / "pki")
        defaults = {"id": "test", "root_dir": root, "pki_dir": "pki", "interface": "127.0.0.1", "transport": "tcp"}
        master = MasterService({**defaults, **ANY_PORTS, "tmaster": QUICK, **config}, reactor)
        self.addCleanup(master.stopService)
        return master


class LifetimeTests(RealCase):
    async def test_two_masters_join_a_running_collection_and_leave_it(self):
        application = MultiService()
        application.startService()
        first, second = self.build(), self.build()
        ready = first.when_ready()
        self.assertNoResult(ready)
        first.add_runner("app.name", lambda: "first")
        for master in (first, second):
            master.setServiceParent(application)
        self.successResultOf(ready)
        second.add_runner("app.name", lambda: "second")
        self.assertEqual([await master.runner("app.name") for master in (first, second)], ["first", "second"])

        await second.keys.preseed({"a": key_for("a").public.pem})
        await first.disownServiceParent()
        minion = MinionClient(reactor, Tcp(reactor), "127.0.0.1", second.ports["tcp"].request, "a", key_for("a"))
        await minion.subscribe(lambda job: None)
        await minion.close()  # While it still connects to the publish port.
        del minion
        gc.collect()  # A failure that was dropped would be logged now.
        await application.stopService()
        self.assertFalse(first.running or second.running)

    async def test_it_runs_once(self):
        master = self.build()
        self.assertIn("not been started", str(self.failureResultOf(master.connected(), MasterDown).value))
        self.assertRaises(MasterDown, getattr, master, "ports")
        master.startService()
        self.assertIn("running already", str(self.assertRaises(RuntimeError, master.startService)))
        self.assertEqual(await master.connected(), {})
        first, again = master.stopService(), master.stopService()
        self.assertNoResult(again)
        await first
        await again
        self.assertIn("make a new", str(self.assertRaises(RuntimeError, master.startService)))
        self.failureResultOf(master.when_ready(), MasterDown)

    async def test_a_taken_port_frees_those_that_were_bound(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            master = self.build(ret_port=taken.getsockname()[1])
            self.assertRaises(ConfigError, master.privilegedStartService)
        await deferLater(reactor, 0)
        await deferLater(reactor, 0)
        socket.create_server(
            ("127.0.0.1", master.getServiceNamed("publish").getServiceNamed("tcp-publish").port)
        ).close()
        self.assertIn("failed to start", str(self.assertRaises(RuntimeError, master.startService)))

    def test_it_makes_its_folders_and_logs_its_warnings(self):
        logged = EventLoggingObserver.createWithCleanup(self, globalLogPublisher)
        master = self.build(pki_dir="new/pki", file_root={})
        self.assertFalse(master.config.process.cachedir.exists())
        master.startService()
        self.assertEqual(master.config.process.pki_dir.stat().st_mode & 0o777, 0o700)
        self.assertIn("did you mean file_roots", "\n".join(map(formatEvent, logged)))

    def test_what_bars_a_start_is_named(self):
        master = self.build(cachedir="pki/master.pem/cache")
        self.assertIn("cachedir: ", str(self.assertRaises(ConfigError, master.startService)))
        self.assertIn("user: ", str(self.assertRaises(ConfigError, self.build(user="daemon").startService)))
