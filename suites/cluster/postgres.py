"""A real PostgreSQL on loopback, in a folder of its own."""

import atexit
import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.ports import free_port
from tests.waiting import block_until

QUICK = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "16MB", "autovacuum": "off"}


def programs():
    """The folder of the server's programs, or None."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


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
        self.port = free_port()
        options = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._spawn("initdb", "-D", "data", *options).wait()

    def url(self, user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/postgres"

    def start(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **self._settings}
        self.process = self._spawn("postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items()))
        block_until(self._is_ready, "PostgreSQL to start", 60)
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

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()}")
        pidfile = self.folder / "data/postmaster.pid"
        return pidfile.exists() and pidfile.read_text().split()[-1:] == ["ready"]

    def _spawn(self, program, *args):
        with (self.folder / "log").open("ab") as log:
            command = [programs() / program, *args]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._account)
