"""Through the front door of a whole master."""

import shutil
import tempfile
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tmaster.testing import MemoryMaster

from .site import TOP, write


class MasterTests(SynchronousTestCase):
    def setUp(self):
        folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)
        text = "password: hunter2\npeers: {{ salt.saltutil.runner('cache.grains', tgt='db') | list }}"
        roots = {"base": [write(folder / "pillar", {"top.sls": TOP, "a.sls": text})]}
        self.master = MemoryMaster(folder, {"pillar_roots": roots}).start()
        self.addCleanup(self.master.close)
        self.master.enrol("db")
        self.web = self.master.enrol("web")

    def test_a_template_calls_a_runner(self):
        self.assertEqual(self.web.pillar, {"password": "hunter2", "peers": ["db"]})

    def test_a_runners_pillar_reaches_no_event_or_file(self):
        """CVE-2021-25284"""
        order = {"fun": "pillar.show_pillar", "kwarg": {"arg": ["web"], "kwarg": {}}, "wait": True}
        self.assertIn("hunter2", str(self.master.command("runner", **order)))
        self.assertNotIn("hunter2", str(self.master.fired("*")))
        jobs = self.master.service.config.process.cachedir / "jobs"
        self.assertFalse([path for path in jobs.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()])
