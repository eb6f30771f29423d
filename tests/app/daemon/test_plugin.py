"""The real `twistd tmaster` and `twist tmaster`. Each start costs a second, so each test checks a whole life."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

from twisted.trial.unittest import SynchronousTestCase

from tmaster.config.loader import load_config

from ...ports import listening
from ...waiting import block_until
from .support import ENVIRONMENT, site_with

TWISTD = [sys.executable, "-c", "from twisted.scripts.twistd import run; run()"]
TWIST = [sys.executable, "-m", "twisted"]
PATIENCE = 120


class Detached:
    """A process that is not our child. Some builds of Python have no pidfd, so its open entry in /proc stands in."""

    def __init__(self, pid):
        self._pid = pid
        self._status = os.open(f"/proc/{pid}/stat", os.O_RDONLY)

    def is_running(self):
        try:
            return not os.pread(self._status, 512, 0).rpartition(b") ")[2].startswith(b"Z")
        except ProcessLookupError:
            return False

    def send(self, number):
        with contextlib.suppress(ProcessLookupError):
            if self.is_running():
                os.kill(self._pid, number)

    def wait(self):
        block_until(lambda: not self.is_running(), "the daemon to end", PATIENCE)
        return not self.is_running()

    def close(self):
        self.send(signal.SIGKILL)
        os.close(self._status)


class PluginTests(SynchronousTestCase):
    def spawn(self, root, *command, **environment):
        console = self.enterContext((root / "console").open("wb"))
        argv = [*command, "tmaster", "-c", root]
        process = subprocess.Popen(argv, cwd=root, env=ENVIRONMENT | environment, stdout=console, stderr=console)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def wait_for(self, file, text):
        block_until(lambda: file.exists() and text in file.read_text(), f"{text!r} in {file}", PATIENCE)

    def test_twistd_daemonises_reloads_and_stops(self):
        root = site_with(self, discovery=True)
        self.assertEqual(self.spawn(root, *TWISTD, "--pidfile=").wait(PATIENCE), 0, (root / "console").read_text())
        daemon = Detached(int((root / "master.pid").read_text()))
        self.addCleanup(daemon.close)
        self.assertIn("discovery: tmaster does not honour", (root / "console").read_text())
        with socket.create_connection(("127.0.0.1", load_config(root).network.ret_port), PATIENCE) as connection:
            self.assertEqual(connection.recv(1), b"\xff")  # ZeroMQ's greeting: its thread has survived the fork.

        (root / "master.d").mkdir()
        (root / "master.d/new.conf").write_text("log_level: loud")
        daemon.send(signal.SIGHUP)
        self.wait_for(root / "log/master", "new.conf:1: log_level: expected one of")
        (root / "master.d/new.conf").write_text("log_level: info\nloop_interval: 5")
        daemon.send(signal.SIGHUP)
        self.wait_for(root / "log/master", "need a restart: loop_interval")
        self.assertRegex((root / "log/master").read_text(), r"INFO.*applied: log_level")

        daemon.send(signal.SIGTERM)
        self.assertTrue(daemon.wait())
        self.assertFalse((root / "master.pid").exists())
        self.assertNotIn("Traceback", (root / "log/master").read_text())

    def test_twist_runs_and_a_second_master_is_refused(self):
        root = site_with(self, log_level="info", log_fmt_console="%(levelname)s! %(message)s", master_sign_pubkey=True)
        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(root / "notify"))
        systemd.settimeout(PATIENCE)
        first = self.spawn(root, *TWIST, NOTIFY_SOCKET=str(root / "notify"), WATCHDOG_USEC="600000000")
        self.assertEqual([systemd.recv(99), systemd.recv(99)], [b"READY=1", b"WATCHDOG=1"])
        self.assertTrue(listening(load_config(root).network.publish_port))
        self.assertLessEqual({"master.pub", "master_sign.pub", "minions_autosign"}, set(os.listdir(root / "pki")))
        self.wait_for(root / "console", "INFO! Starting reactor")
        second = subprocess.run(
            [*TWIST, "tmaster", "-c", root], env=ENVIRONMENT, capture_output=True, text=True, timeout=PATIENCE
        )
        self.assertEqual(second.returncode, 1)
        self.assertRegex(second.stderr, r"^tmaster cannot start:\n  publish_port: .*\n  ret_port: .*\n$")
        self.assertEqual(int((root / "master.pid").read_text()), first.pid)
        first.terminate()
        self.assertEqual((first.wait(PATIENCE), systemd.recv(99)), (0, b"STOPPING=1"))
        self.assertFalse((root / "master.pid").exists())

    def test_a_start_that_fails_after_the_fork_tells_the_shell(self):
        root = site_with(self, {"cache/tmaster": "a file in the place of a folder"})
        self.assertEqual(self.spawn(root, *TWISTD, "--pidfile=").wait(PATIENCE), 1)
        self.assertRegex((root / "log/master").read_text(), "cannot start: .*cache/tmaster")
        self.assertNotIn("Traceback", (root / "log/master").read_text())
