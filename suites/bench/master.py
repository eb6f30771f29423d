"""A master under test: its folder, its configuration and its process."""

import atexit
import contextlib
import getpass
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from suites.harness import Failure
from suites.harness.process import Process
from suites.harness.stock import CHECKOUT, stock_program
from tests.ports import free_port, listening
from tests.waiting import sleep, until, within
from tmaster.sansio.crypto.rsa import PublicKey

from . import usage
from .keys import master_key

HOST = "127.0.0.1"
TMASTER = "tmaster"
_QUIET_SHARE = 0.05  # Of a core.


class Master:
    """`kind` is "tmaster", or a release line of Salt such as "3006". Every other option keeps its default."""

    def __init__(self, kind: str = TMASTER, transport: str = "zeromq", **options: Any) -> None:
        self.kind, self.transport = kind, transport
        self.root = Path(tempfile.mkdtemp(prefix="bench-"))
        self.config_dir = self.root / "etc/salt"
        self.pki_dir = self.config_dir / "pki/master"
        self.cachedir = self.root / "var/cache/salt/master"
        self.event_socket = self.root / "var/run/salt/master/master_event_pub.ipc"
        self.states, self.pillars = self.root / "srv/salt", self.root / "srv/pillar"
        self.port, publish_port = free_port(), free_port()
        self.started_at = 0.0
        self._process: Process | None = None
        atexit.register(self._discard)  # After an interrupt, no `finally` of a coroutine runs.
        for folder in (self.states, self.pillars, self.pki_dir / "minions"):
            folder.mkdir(parents=True)
        self.pki_dir.chmod(0o700)
        key = master_key()
        self.public_key = key.public
        (self.pki_dir / "master.pub").write_text(key.public.pem + "\n")
        (self.pki_dir / "master.pem").write_bytes(key.to_pem())
        (self.pki_dir / "master.pem").chmod(0o400)
        self.options: dict[str, Any] = {
            "root_dir": str(self.root),
            "user": getpass.getuser(),
            "interface": HOST,
            "ret_port": self.port,
            "publish_port": publish_port,
            "transport": transport,
            "file_roots": {"base": [str(self.states)]},
            "pillar_roots": {"base": [str(self.pillars)]},
        }
        if kind != TMASTER:  # Salt runs a minion's code inside the master, which must look nothing up.
            self.options |= {"master": HOST, "enable_fqdns_grains": False}
        self.configure(**options)

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    def configure(self, **options: Any) -> None:
        self.options |= options
        (self.config_dir / "master").write_text(json.dumps(self.options))

    def accept(self, keys: Mapping[str, PublicKey]) -> None:
        for minion, key in keys.items():
            (self.pki_dir / "minions" / minion).write_text(key.pem + "\n")

    def accept_pending(self, minion: str) -> None:
        (self.pki_dir / "minions_pre" / minion).rename(self.pki_dir / "minions" / minion)

    def delete_key(self, minion: str) -> None:
        """As `salt-key --delete` does: the file goes, and the dropfile asks for a rotation."""
        (self.pki_dir / "minions" / minion).unlink()
        draft = self.cachedir / ".dfn-next"
        draft.touch(0o400)
        draft.rename(self.cachedir / ".dfn")

    async def start(self) -> None:
        """Ends when the request port takes connections."""
        command = self._command()
        # An installed package has its byte code, so the master may keep that.
        env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.started_at = monotonic()
        self._process = Process(command, self.root / "output", env, CHECKOUT)
        await until(self._is_listening, f"{self.kind} to listen", step=0.005)

    async def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.send(how)
            await within(30, lambda: process.status is not None)
            process.kill()

    def reload(self) -> None:
        os.kill(self.pid, signal.SIGHUP)

    def cpu_seconds(self) -> float:
        return usage.cpu_seconds(self.pid)

    def footprint(self) -> usage.Footprint:
        return usage.footprint(self.pid)

    async def settle(self, *, journal: bool = False) -> None:
        """Waits for work that was put off. With `journal`, that includes tmaster's next checkpoint."""
        if journal:
            await until(lambda: not any(self.cachedir.glob("*/journal/*")), "a checkpoint", step=0.2)
        before = self.cpu_seconds()
        for _ in range(60):
            await sleep(0.3)
            earlier, before = before, self.cpu_seconds()
            if before - earlier < 0.3 * _QUIET_SHARE:
                return

    def log(self) -> str:
        """What it has printed, over all its starts."""
        return "".join(file.read_text(errors="replace") for file in sorted(self.root.glob("output.*")))

    def log_tail(self, lines: int = 15) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Master"]:
        """Starts it, and in the end stops it and removes its folder."""
        try:
            await self.start()
            yield self
        except Exception:
            if self.started_at:
                print(f"The end of {self.kind}'s log:\n{self.log_tail()}", file=sys.stderr)
            raise
        finally:
            await self.stop(signal.SIGTERM if self.kind == TMASTER else signal.SIGKILL)
            self._discard()

    def _discard(self) -> None:
        if self._process is not None:
            self._process.kill()
        shutil.rmtree(self.root, ignore_errors=True)

    def _command(self) -> list[str]:
        if self.kind != TMASTER:
            return [str(stock_program(self.kind, "salt-master")), "-c", str(self.config_dir)]
        twistd = Path(sys.executable).with_name("twistd")
        return [str(twistd), "--nodaemon", "--pidfile=", "tmaster", "-c", str(self.config_dir / "master")]

    def _is_listening(self) -> bool:
        assert self._process is not None
        if self._process.status is not None:
            raise Failure(f"{self.kind} exited with status {self._process.status}")
        return listening(self.port)
