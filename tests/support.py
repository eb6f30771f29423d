"""What tests of a whole master share."""

import os
import shutil
import tempfile

from twisted.internet.testing import EventLoggingObserver
from twisted.logger import formatEvent, globalLogPublisher
from twisted.trial.unittest import SynchronousTestCase

from tmaster.client.minion.session import MinionSession, new_nonce
from tmaster.sansio.wire.codec import pack
from tmaster.testing import MemoryMaster, key_for


def scratch_folder():
    """In memory where possible: the master syncs what it writes, which on a busy disk takes seconds."""
    return tempfile.mkdtemp(prefix="tm-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


def connected(master):
    return sorted(master.wait(master.service.connected()))


def accepted(master):
    return [key.minion for key in master.wait(master.service.keys.list("accepted"))]


def held(master):
    return {job.jid: job.minions for job in master.wait(master.service.held())}


class FleetCase(SynchronousTestCase):
    transport = "tcp"

    def start(self, **config):
        folder = scratch_folder()
        self.addCleanup(shutil.rmtree, folder)
        self.logged = EventLoggingObserver.createWithCleanup(self, globalLogPublisher)
        self.master = MemoryMaster(folder, {"transport": self.transport, **config})
        self.pki = self.master.service.config.process.pki_dir
        self.cache = self.master.service.config.process.cachedir
        self.addCleanup(self.master.close)
        return self.master.start()

    @property
    def parts(self):
        return self.master.parts

    def count(self, counter, *labels):
        return self.parts.base.metrics.counters[counter].value(*labels)

    def log(self):
        return "\n".join(formatEvent(event) for event in self.logged)

    def keys(self, folder):
        return sorted(file.name for file in (self.pki / folder).iterdir())

    def delete_key(self, minion):
        """As `salt-key -d` does it."""
        (self.pki / "minions" / minion).unlink()
        (self.cache / ".dfn").touch()

    def rotations(self):
        return len(self.master.fired("key"))

    def signed_in(self, id):
        """The session of an accepted minion, to build requests by hand."""
        session, nonce = MinionSession(id, key_for(id)), new_nonce()
        (self.pki / "minions" / id).write_text(session.key.public.pem)
        session.take_sign_in_reply(pack(self.master.send(session.sign_in_request(nonce))), nonce)
        return session

    def load(self, session, command, **fields):
        return session.load(command, fields, new_nonce(), self.master.reactor.seconds())

    def ask(self, session, load):
        return session.result(pack(self.master.send(session.request(load))), load["nonce"])
