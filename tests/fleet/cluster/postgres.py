"""A real PostgreSQL on loopback, in a folder of its own. It uses only the standard library."""

import atexit
import contextlib
import glob
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

QUICK = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "16MB", "autovacuum": "off"}


def programs():
    """The folder of the server's programs, or None."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def _free_port():
    """Below those of outgoing connections, so that none takes it during a restart."""
    for port in random.SystemRandom().sample(range(6000, 10_000), 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no free loopback port")


class Postgres:
    def __init__(self, parent=None, settings=QUICK):
        self.folder = Path(tempfile.mkdtemp(prefix="tm-pg-", dir=parent))
        self.process = None
        atexit.register(self.close)
        self._settings = settings
        self._account = {}
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.port = _free_port()
        options = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._spawn("initdb", "-D", "data", *options).wait()

    def url(self, user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/postgres"

    def start(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **self._settings}
        self.process = self._spawn("postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items()))
        pidfile, deadline = self.folder / "data/postmaster.pid", time.monotonic() + 60
        while not (pidfile.exists() and pidfile.read_text().split()[-1:] == ["ready"]):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.01)
        return self

    def stop(self, how=signal.SIGINT):
        """SIGQUIT is a crash."""
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait()
            self.process = None

    def close(self):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _spawn(self, program, *args):
        with (self.folder / "log").open("ab") as log:
            command = [programs() / program, *args]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._account)
