"""A master under test: its folder, its configuration and its process."""

import atexit
import contextlib
import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from tmaster.sansio.crypto.rsa import PublicKey

from . import usage
from .keys import CACHE, master_key
from .waiting import Wrong, sleep, until, within

HOST = "127.0.0.1"
TMASTER = "tmaster"
CHECKOUT = Path(__file__).parents[2]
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
        self.port, publish_port = _free_ports(2)
        self.started_at = 0.0
        self._process: subprocess.Popen[bytes] | None = None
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
        with (self.root / "output").open("ab") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=CHECKOUT,
                env=env,
                start_new_session=True,
            )
        await until(self._is_listening, f"{self.kind} to listen", step=0.005)

    async def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.send_signal(how)
            await within(30, lambda: process.poll() is not None)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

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

    def log_tail(self, lines: int = 15) -> str:
        return "\n".join((self.root / "output").read_text(errors="replace").splitlines()[-lines:])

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
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        shutil.rmtree(self.root, ignore_errors=True)

    def _command(self) -> list[str]:
        if self.kind != TMASTER:
            return [str(stock_program(self.kind, "salt-master")), "-c", str(self.config_dir)]
        twistd = Path(sys.executable).with_name("twistd")
        return [str(twistd), "--nodaemon", "--pidfile=", "tmaster", "-c", str(self.config_dir / "master")]

    def _is_listening(self) -> bool:
        assert self._process is not None
        if self._process.poll() is not None:
            raise Wrong(f"{self.kind} exited with status {self._process.returncode}")
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


def stock_program(line: str, name: str) -> Path:
    """Installs that line of Salt if it is not there."""
    home = Path(os.environ.get("SALT_PEERS") or CACHE / "salt-peers") / line
    if not (home / ".complete").exists():
        subprocess.run([CHECKOUT / "suites/install-salt", line], check=True, stdout=subprocess.DEVNULL)
    return home / "bin" / name


def _free_ports(count: int) -> list[int]:
    """Below the range of outgoing connections, of which a fleet takes thousands."""
    ports: list[int] = []
    while len(ports) < count:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 10_000
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            ports += {port} - set(ports)
    return ports
