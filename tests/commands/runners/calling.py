"""Runners and wheel functions, called through the access check of a master in memory."""

import shutil
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tmaster.access.operator import system_operator
from tmaster.testing import MemoryMaster

from ...support import scratch_folder


class FunctionTestCase(SynchronousTestCase):
    def setUp(self):
        self.folder = Path(scratch_folder()).resolve()
        self.addCleanup(shutil.rmtree, self.folder)

    def start(self, **config):
        self.master = MemoryMaster(self.folder, config).start()
        self.addCleanup(self.master.close)

    def begin(self, fun, /, *args, **kwargs):
        operations = self.master.parts.access.operations
        return operations.start_function("runner", system_operator("tester"), fun, args, kwargs)

    def outcome(self, kind, fun, /, *args, **kwargs):
        run = getattr(self.master.parts.access.operations, f"run_{kind}")
        return self.master.wait(run(system_operator("tester"), fun, args, kwargs))

    def runner(self, fun, /, *args, **kwargs):
        outcome = self.outcome("runner", fun, *args, **kwargs)
        self.assertTrue(outcome.success, outcome.value)
        return outcome.value

    def wheel(self, fun, /, *args, **kwargs):
        outcome = self.outcome("wheel", fun, *args, **kwargs)
        self.assertTrue(outcome.success, outcome.value)
        return outcome.value

    def assert_refused(self, cause, kind, fun, /, *args, **kwargs):
        outcome = self.outcome(kind, fun, *args, **kwargs)
        self.assertFalse(outcome.success, outcome.value)
        self.assertIn(cause, outcome.value)

    def everything_written(self):
        """All events, the job cache and the audit log."""
        files = (file for file in self.master.service.config.process.cachedir.rglob("*") if file.is_file())
        return b"".join([*(event.packed for event in self.master.events), *(file.read_bytes() for file in files)])
