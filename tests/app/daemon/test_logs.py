import io
import socket
import stat
from importlib import import_module

from twisted.logger import Logger
from twisted.python.failure import Failure
from twisted.trial.unittest import SynchronousTestCase

from tmaster.app.daemon.log_destinations import open_log
from tmaster.app.daemon.log_observer import SaltLog
from tmaster.config.logs import LogConfig, Syslog, destination
from tmaster.config.schema import BadValue
from tmaster.fleet.keys.ring import KeyRing
from tmaster.runtime.logs import PARTS

from ...config.support import folder_with, section_of


class LogTests(SynchronousTestCase):
    def start(self, **options):
        self.file = folder_with(self, {}) / "log/master"
        self.console = io.StringIO()
        config = section_of(LogConfig, **{"log_file": str(self.file), "log_fmt_logfile": "%(message)s", **options})
        self.handler = open_log(config.log_file, config, None)
        self.addCleanup(self.handler.close)
        self.observer = SaltLog(config, self.handler, self.console)
        return Logger("tmaster.keys.store", observer=self.observer)

    def test_the_console_and_the_file_have_their_own_level_and_format(self):
        log = self.start(log_level_logfile="INFO", log_fmt_logfile="%(colorlevel)s %(name)s %(message)s%(jid)s")
        log.debug("none")
        log.info("{share}", share="100%s")
        log.warn("both")
        self.assertEqual(self.console.getvalue(), "[WARNING ] both\n")
        self.assertEqual(
            self.file.read_text(), "[INFO    ] tmaster.keys.store 100%s\n[WARNING ] tmaster.keys.store both\n"
        )
        self.assertEqual(self.file.stat().st_mode & stat.S_IRWXO, 0)

    def test_granular_levels_go_by_the_longest_name(self):
        log = self.start(log_level="debug", log_granular_levels={"salt": "error", "tmaster.keys": "info"})
        log.debug("hidden")
        log.info("shown")
        Logger("tmaster.jobs", observer=self.observer).warn("hidden")
        self.assertEqual(self.file.read_text(), "shown\n")

    def test_a_part_keeps_its_name_wherever_its_source_lies(self):
        self.start(log_fmt_logfile="%(name)s", log_granular_levels={"tmaster.keys": "error", "salt.pillar": "error"})
        for module in PARTS:
            Logger(import_module(module).__name__ + ".inner", observer=self.observer).warn("line")
        expected = [f"{part}.inner" for part in PARTS.values() if part not in ("tmaster.keys", "tmaster.pillar")]
        self.assertEqual(self.file.read_text().split(), expected)
        Logger(KeyRing.__module__, observer=self.observer).warn("hidden")
        self.assertEqual(self.file.read_text().split(), expected)

    def test_a_line_names_its_job_and_minion(self):
        log = self.start(log_fmt_logfile="%(jid)s%(minion_id)s %(message)s", log_fmt_minion_id="<%(minion_id)s>")
        log.warn("both", jid="123", minion="web\x1b")
        log.warn("neither")
        self.assertEqual(self.file.read_text(), "[JID: 123]<web\\x1b> both\n neither\n")

    def test_a_new_level_applies(self):
        log = self.start()
        log.info("hidden")
        self.observer.apply(section_of(LogConfig, log_level="info"))
        log.info("shown")
        self.assertEqual(self.console.getvalue(), "[INFO    ] shown\n")

    def test_a_peers_text_stays_text(self):
        self.start().warn("{id}", id="é\x1b[2J\r\x9b\u202e\udc80\n[ERROR   ] forged")
        self.assertEqual(self.file.read_text("utf-8"), "é\\x1b[2J\\r\\x9b\\u202e\\udc80\n    [ERROR   ] forged\n")

    def test_a_failure_brings_its_traceback(self):
        self.start().failure("it broke", Failure(KeyError("cause")))
        self.assertRegex(self.file.read_text(), r"(?s)it broke\n.*KeyError: 'cause'")

    def test_rotation(self):
        log = self.start(log_rotate_max_bytes=10, log_rotate_backup_count=1)
        for word in ("first", "second", "third"):
            log.warn(word)
        self.assertEqual(
            {file.name: file.read_text() for file in self.file.parent.iterdir()},
            {"master": "third\n", "master.1": "second\n"},
        )

    def test_a_file_that_is_moved_away_is_opened_anew(self):
        log = self.start()
        self.file.rename(self.file.with_name("old"))
        log.warn("new")
        self.assertEqual(self.file.read_text(), "new\n")

    def test_a_file_that_cannot_be_written_is_reported_once_and_heals(self):
        log = self.start()
        self.file.unlink()
        self.file.parent.rmdir()
        log.warn("lost")
        log.warn("lost")
        self.file.parent.mkdir()
        log.warn("kept")
        self.assertEqual(self.console.getvalue().count("lines are being lost"), 1)
        self.assertEqual(self.file.read_text(), "kept\n")

    def test_syslog_over_a_unix_socket_udp_and_tcp(self):
        for scheme, family, kind, address in (
            ("file", socket.AF_UNIX, socket.SOCK_DGRAM, str(folder_with(self, {}) / "log")),
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("tcp", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        ):
            server = self.enterContext(socket.socket(family, kind))
            server.settimeout(30)
            server.bind(address)
            if scheme == "tcp":
                server.listen()
            place = address if scheme == "file" else f"127.0.0.1:{server.getsockname()[1]}"
            self.start(log_file=f"{scheme}://{place}/LOG_DAEMON").error("hello")
            self.handler.start()
            reader = self.enterContext(server.accept()[0]) if scheme == "tcp" else server
            self.assertEqual(reader.recv(100).rstrip(), b"<27>hello")


class OptionTests(SynchronousTestCase):
    def test_destinations(self):
        self.assertEqual(destination("file:///dev/log"), Syslog("file", "/dev/log", "user"))
        self.assertEqual(destination("udp://[::1]"), Syslog("udp", ("::1", 514), "user"))
        for bad in ("http://localhost", "udp://localhost:port", "udp://", "file:///dev/log/LOG_NOTHING"):
            self.assertRaises(BadValue, destination, bad)

    def test_a_bad_format_is_found_at_load(self):
        for bad in ("%(nothing)s", "%(message)d", "100%"):
            self.assertRaises(BadValue, section_of, LogConfig, log_fmt_console=bad)
