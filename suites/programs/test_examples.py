"""The programs in `examples/`, each in a process of its own."""

import json
import os
import sys

from twisted.internet import reactor
from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.protocol import ProcessProtocol
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread
from twisted.trial.unittest import TestCase

from tests.app.daemon.support import ENVIRONMENT, site_with
from tests.embedding.support import EXAMPLES, finger, place_master_key
from tmaster.client import Client
from tmaster.client.minion import KeyPending, MinionClient, Tcp
from tmaster.config.loader import load_config
from tmaster.testing import key_for

TWISTD = "from twisted.scripts.twistd import run; run()"


class Program(ProcessProtocol):
    def __init__(self):
        self.output = ""
        self.ended = Deferred()

    def childDataReceived(self, descriptor, data):
        self.output += data.decode()

    def processEnded(self, reason):
        self.ended.callback(reason.value.exitCode)

    async def prints(self, text):
        while text not in self.output:
            if self.ended.called:
                raise AssertionError(f"it ended without {text!r}:\n{self.output}")
            await deferLater(reactor, 0.01)

    def stop(self):
        if self.transport.pid:
            self.transport.signalProcess("TERM")
        return self.ended


class ExampleTests(TestCase):
    timeout = 100

    def site(self, **options):
        self.root = site_with(self, transport="tcp", **options)
        place_master_key(self.root / "pki")
        self.port = load_config(self.root).network.ret_port

    def launch(self, *arguments):
        program, environment = Program(), {**ENVIRONMENT, "SALT_MASTER_CONFIG": str(self.root)}
        argv = [sys.executable, *map(os.fspath, arguments)]
        reactor.spawnProcess(program, sys.executable, argv, environment, os.fspath(self.root))
        self.addCleanup(program.stop)
        return program

    def minion(self, id, key):
        minion = MinionClient(reactor, Tcp(reactor), "127.0.0.1", self.port, id, key_for(key))
        self.addCleanup(minion.close)
        return minion

    def provision(self, hosts):
        inventory = {host: {"fingerprint": finger("a"), "pillar": {"name": host}} for host in hosts}
        (self.root / "inventory").write_text(json.dumps(inventory))
        return self.launch(EXAMPLES / "provision.py", self.root, "inventory")

    async def test_the_tac_file(self):
        self.site(auto_accept=True)
        twistd = self.launch("-c", TWISTD, "--nodaemon", "--pidfile=", "--python", EXAMPLES / "master.tac")
        await twistd.prints(f"request={self.port}")
        await self.minion("web", "a").fire("salt/minion/web/start", "started")
        await twistd.prints("'web' has started")
        self.assertEqual(await deferToThread(Client(self.root).runner, "greeter.seen"), ["web"])
        await twistd.stop()
        self.assertIn("Server Shut Down", twistd.output)
        self.assertNotIn("Traceback", twistd.output)

    async def test_provisioning_many_hosts_at_once(self):
        hosts, applied = [f"host{number}" for number in range(30)], {}
        self.site()
        program = self.provision(hosts)
        await program.prints("listening")
        await self.assertFailure(self.minion("stranger", "a").sign_in(), KeyPending)

        async def boot(minion):
            await self.assertFailure(minion.sign_in(), KeyPending)
            await program.prints(f"{minion.id}: accepted")
            await minion.refresh_pillar()
            await minion.serve(lambda job: applied.setdefault(minion.id, (job["fun"], minion.pillar["name"])))

        await gatherResults([Deferred.fromCoroutine(boot(self.minion(host, "a"))) for host in hosts])
        self.assertEqual(await program.ended, 0, program.output)
        self.assertEqual(applied, {host: ("state.apply", host) for host in hosts})
        self.assertEqual(os.listdir(self.root / "pki/minions_pre"), ["stranger"])
