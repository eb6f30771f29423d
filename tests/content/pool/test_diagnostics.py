import pstats
from types import SimpleNamespace

from twisted.trial.unittest import SynchronousTestCase

from tmaster.app.daemon.diagnostics import Diagnostics

from .support import new_folder


class DiagnosticsTests(SynchronousTestCase):
    def setUp(self):
        self.folder = new_folder(self) / "diagnostics"
        self.diagnostics = Diagnostics(SimpleNamespace(callFromThread=lambda *args, **fields: None), self.folder)

    def test_stacks(self):
        self.diagnostics.dump_stacks()
        self.assertIn("in test_stacks", (self.folder / "stacks.txt").read_text())

    def test_profile(self):
        self.diagnostics.toggle_profile()
        new_folder(self)
        self.diagnostics.toggle_profile()
        self.assertIn("new_folder", [name for _, _, name in pstats.Stats(str(self.folder / "profile.pstats")).stats])
