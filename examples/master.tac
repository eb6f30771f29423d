"""A master beside a service of the application's own.

    SALT_MASTER_CONFIG=master.conf twistd --nodaemon --pidfile= --python examples/master.tac
"""

import os

from twisted.application.service import Application, Service
from twisted.internet import reactor
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from tmaster.services import MasterService

log = Logger(namespace="greeter")


class Greeter(Service):
    """Logs each minion that starts, and offers the list as the runner `greeter.seen`."""

    def __init__(self, master):
        self.master = master
        self.seen = set()
        master.add_runner("greeter.seen", lambda: sorted(self.seen))

    def startService(self):
        super().startService()
        log.info("minions can connect to {ports}", ports=self.master.ports)
        self.starts = self.master.events("salt/minion/*/start")
        self.greeting = Deferred.fromCoroutine(self.greet())

    def stopService(self):
        super().stopService()
        self.starts.close()
        return self.greeting

    async def greet(self):
        async for event in self.starts:
            self.seen.add(event.data["id"])
            log.info("{minion!r} has started", minion=event.data["id"])


application = Application("greeter")

master = MasterService(os.environ.get("SALT_MASTER_CONFIG", "/etc/salt/master"), reactor)
master.setServiceParent(application)
Greeter(master).setServiceParent(application)
