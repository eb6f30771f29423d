"""What a master leaves in the process that embeds it."""

import gc
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from twisted.application.service import MultiService
from twisted.internet import reactor
from twisted.internet.task import deferLater

from tests.app.daemon.support import ENVIRONMENT
from tests.embedding.support import QUICK
from tests.embedding.test_lifetime import ANY_PORTS, RealCase
from tmaster.errors import ConfigError


def run_program(case, name, folder):
    """One of `embedders/`, which need a process of their own. Returns what it printed, as JSON."""
    program = Path(__file__).absolute().with_name("embedders") / f"{name}.py"
    ended = subprocess.run(
        [sys.executable, os.fspath(program), os.fspath(folder)],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=100,
        check=False,
    )
    case.assertEqual((ended.returncode, ended.stderr), (0, ""))
    return json.loads(ended.stdout)


def leaves(service):
    return [leaf for child in service for leaf in leaves(child)] if isinstance(service, MultiService) else [service]


def held_by_the_process():
    timers = {call for call in reactor.getDelayedCalls() if "trial" not in getattr(call.func, "__module__", "")}
    return {*os.listdir("/proc/self/fd"), *threading.enumerate(), *reactor.getReaders(), *timers}


class FailedStartTests(RealCase):
    async def test_a_start_that_fails_at_any_step_leaves_nothing(self):
        def fail():
            raise ConfigError([])

        config = {"transport": "zeromq", "transport_opts": {"tcp": ANY_PORTS}, "tmaster": QUICK | {"web": {"port": 0}}}
        whole = self.build(**config)
        whole.startService()  # Whatever a library sets up once, it does now.
        socket.create_connection(("127.0.0.1", whole.web_port)).close()
        await whole.stopService()
        gc.collect()
        before = held_by_the_process()
        for step, _ in enumerate(leaves(whole)):
            master = self.build(**config)
            leaves(master)[step].startService = fail
            ready = master.when_ready()
            master.privilegedStartService()
            self.assertRaises(ConfigError, master.startService)
            self.failureResultOf(ready, ConfigError)
            await master.stopService()
            for _ in range(1000):  # Dismissed threads take a moment to end.
                if not (left := held_by_the_process() - before):
                    break
                await deferLater(reactor, 0.005)
            self.assertEqual(left, set(), leaves(master)[step].name)


class OwnProcessTests(RealCase):
    def test_no_global_state_is_touched(self):
        found = run_program(self, "isolated", self.folder())
        self.assertEqual(found.pop("changed"), [])
        self.assertEqual(found.pop("results"), {"tcp": "first", "zeromq": "second"})
        self.assertEqual(found, {"reactor_after_import": False, "on_global_reactor": []})

    def test_asyncio(self):
        found = run_program(self, "on_asyncio", self.folder())
        expected = {"echo": "from the pillar", "followed": ["a"], "event": "a", "runner": ["a"], "twisted": ["a"]}
        self.assertEqual(found, expected | {"error": "NoMinions", "timeout": "TimeoutError", "cancelled": True})
