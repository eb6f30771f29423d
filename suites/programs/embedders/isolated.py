"""Two masters on a reactor that was never installed. Prints what changed in the process."""

import gc
import json
import locale
import logging
import os
import resource
import signal
import sys
import threading
import warnings
from pathlib import Path

from twisted.internet.defer import Deferred
from twisted.internet.epollreactor import EPollReactor
from twisted.logger import globalLogPublisher

GLOBAL_REACTOR = "twisted.internet.reactor"


def snapshot():
    os.umask(umask := os.umask(0o027))
    return {
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "twisted logging": list(globalLogPublisher._observers),
        "logging": (list(logging.root.handlers), logging.root.level, logging.getLoggerClass()),
        "folder": os.getcwd(),
        "umask": umask,
        "environment": dict(os.environ),
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "locale": locale.setlocale(locale.LC_ALL),
        "interpreter": (list(sys.path), sys.getrecursionlimit(), sys.getswitchinterval()),
        "hooks": (sys.stdout, sys.stderr, sys.excepthook, threading.excepthook, warnings.showwarning),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
    }


async def use(reactor, name, transport):
    from tmaster.client import Order
    from tmaster.client.minion import MinionClient, Tcp, ZeroMq
    from tmaster.services import MasterService
    from tmaster.testing import key_for

    root = Path(sys.argv[1], name)
    (root / "pki").mkdir(0o700, parents=True)
    (root / "pki/master.pem").write_bytes(key_for(name).to_pem())
    config = {"id": name, "root_dir": root, "pki_dir": "pki", "interface": "127.0.0.1", "transport": transport}
    config |= {"ret_port": 0, "publish_port": 0, "auto_accept": True, "pillar_roots": {}, "file_roots": {}}
    master = MasterService(config | {"tmaster": {"salt_helper": {"enabled": False}}}, reactor)
    master.add_pillar("name", lambda minion, pillar: {"master": name}, blocking=True)
    master.startService()
    link = Tcp(reactor) if transport == "tcp" else ZeroMq(reactor)
    minion = MinionClient(reactor, link, "127.0.0.1", master.ports[transport].request, "a", key_for("a"))
    await minion.serve(lambda job: minion.pillar["master"])
    await master.reload(master.config)
    job = await master.publish(Order("a", "pillar.get", hold=60))
    found["results"][transport] = (await master.results(job, timeout=60))["a"].value
    return minion, master


async def main(reactor):
    before = snapshot()
    import tmaster.services  # noqa: F401

    found["reactor_after_import"] = GLOBAL_REACTOR in sys.modules
    running = [await use(reactor, "first", "tcp"), await use(reactor, "second", "zeromq")]
    other = sys.modules[GLOBAL_REACTOR]  # Twisted's LoopingCall and txzmq import it, and must not use it.
    found["on_global_reactor"] = list(map(repr, [*other.getDelayedCalls(), *other.removeAll(), *other.threadCallQueue]))
    during = snapshot()
    for minion, master in running:
        await minion.close()
        await master.stopService()
    found["changed"] = [name for name, value in snapshot().items() if not before[name] == during[name] == value]


def start():
    work = Deferred.fromCoroutine(main(own_reactor)).addTimeout(80, own_reactor)
    work.addErrback(lambda failure: failure.printTraceback(sys.stderr)).addBoth(lambda _: own_reactor.stop())


if __name__ == "__main__":
    found = {"results": {}}
    own_reactor = EPollReactor()
    own_reactor.callWhenRunning(start)
    own_reactor.run(installSignalHandlers=False)
    print(json.dumps(found))
