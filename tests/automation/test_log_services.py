from unittest import mock

from twisted.logger import Logger

from tmaster.automation import log_services

from ..config.support import write_files
from ..support import FleetCase

HANDLER = """
import logging

__virtualname__ = "notes"

def __virtual__():
    return __virtualname__

class Chatty(logging.FileHandler):
    def emit(self, record):
        logging.getLogger("chatty").error("I was given a line")
        super().emit(record)

def setup_handlers():
    handler = Chatty(__opts__["notes_file"], delay=True)
    handler.setFormatter(logging.Formatter("%(levelname)s %(name)s %(minion_id)s %(message)s"))
    handler.setLevel(logging.WARNING)
    yield handler
"""


class ActivityTests(FleetCase):
    def test_jobs_returns_and_authentications_are_logged_at_info_only(self):
        self.start(log_level_logfile="info")
        self.master.enrol("web")
        jid = self.master.publish("web", "test.echo", "a secret")
        for line in ("authentication of 'web': accept", f"'test.echo' as job {jid}", f"from 'web' for job {jid}"):
            self.assertIn(line, self.log())
        self.assertNotIn("a secret", self.log())
        self.master.wait(self.master.service.reload({**self.master.config, "log_level_logfile": "warning"}))
        self.assertNotIn(self.master.publish("web", "test.ping"), self.log())


class LogHandlerTests(FleetCase):
    def start_with(self, modules, **options):
        self.start(tmaster={"salt_helper": {"enabled": False}})
        folder, self.notes = self.master.folder / "handlers", self.master.folder / "notes"
        write_files(folder, modules)
        self.master.stop()
        self.master.config |= {"log_handlers_dirs": [str(folder)], "notes_file": str(self.notes), **options}
        self.master.start()
        self.logger = Logger("tmaster.fleet.keys.ring")

    def test_a_custom_handler_gets_the_lines_of_its_level_and_the_last_ones_at_a_stop(self):
        self.start_with({"notes_mod.py": HANDLER}, log_level="info")
        self.logger.info("below its level")
        self.logger.warn("{share} for {minion}", share="100%s", minion="web")
        self.master.advance(2)
        self.assertEqual(self.notes.read_text(), "WARNING tmaster.keys.ring [web] 100%s for web\n")
        self.logger.error("the last")
        self.master.stop()
        self.assertEqual(self.notes.read_text().splitlines()[1:], ["ERROR tmaster.keys.ring  the last"])

    def test_a_handler_that_cannot_be_used_is_named_and_stops_no_other(self):
        modules = {"notes_mod.py": HANDLER, "bad.py": "def setup_handlers(): 1 / 0"}
        self.start_with(modules, logstash_udp_handler={"host": "127.0.0.1", "port": 9})
        self.logger.warn("line")
        self.master.advance(2)
        self.assertEqual(self.notes.read_text(), "WARNING tmaster.keys.ring  line\n")
        self.assertIn("bad: setup_handlers raised ZeroDivisionError", self.log())
        self.assertIn("logstash: it is one of Salt's, and the Salt helper is off", self.log())

    def test_lines_past_the_backlog_are_counted(self):
        self.enterContext(mock.patch.object(log_services, "MAX_WAITING_LINES", 2))
        self.start_with({"notes_mod.py": HANDLER})
        for _ in range(5):
            self.logger.warn("line")
        self.master.advance(1)
        self.assertIn("3 lines did not reach the log handlers", self.log())
