"""Finding Salt. The helper itself is tested against stock Salt, in the interop group `site_code`."""

import os
from unittest import mock

from twisted.trial.unittest import SynchronousTestCase

from tmaster.config import installed_salt
from tmaster.config.workers import WorkersConfig

from ...config.support import section_of
from .support import new_folder, write


class FindingTests(SynchronousTestCase):
    def setUp(self):
        self.folder = new_folder(self).resolve()
        self.enterContext(mock.patch.dict(os.environ, PATH=str(self.folder / "path")))
        self.patch(installed_salt, "ONEDIR_PYTHON", str(self.folder / "absent"))

    def program(self, name, text=""):
        write(self.folder / name, text).chmod(0o755)
        return str(self.folder / name)

    def find(self, **options):
        return installed_salt.find_salt(section_of(WorkersConfig, **options))

    def test_by_the_first_line_of_a_tool(self):
        python = self.program("venv/bin/python3.10")
        self.program("path/salt-master", f"#!{python} -s\n")
        self.assertEqual(self.find(), (python, ""))
        self.assertIn("tmaster.salt_helper.enabled", self.find(salt_helper=False)[1])

    def test_beside_a_tool_that_starts_through_a_shell(self):
        python = self.program("onedir/bin/python3")
        (self.folder / "path").mkdir()
        (self.folder / "path/salt-call").symlink_to(self.program("onedir/salt-call", "#!/bin/sh\n"))
        self.assertEqual(self.find(), (python, ""))

    def test_by_name(self):
        python = self.program("python")
        self.assertEqual(self.find(salt_python=python), (python, ""))
        self.assertIn("not a program", self.find(salt_python=f"{python}2")[1])
        self.assertIn("install it", self.find()[1])
