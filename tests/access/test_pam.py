"""The real libpam, reading a service file from a folder of ours by way of pam_wrapper."""

import glob
import json
import os
import pwd
import subprocess
import sys

from twisted.trial.unittest import SynchronousTestCase

from ..config.support import folder_with, write_files
from .world import need

PROGRAM = """
import ctypes.util, json, os, sys

# ctypes looks symbols up in the library that it is given, and would pass the wrapper by.
find_library = ctypes.util.find_library
ctypes.util.find_library = lambda name: os.environ["LD_PRELOAD"] if name == "pam" else find_library(name)

from tmaster.access.auth.pam import check_pam
answers = [check_pam("tmaster-test", *login) for login in json.load(sys.stdin)]
json.dump([answer and list(answer.groups) for answer in answers], sys.stdout)
"""


class PamTests(SynchronousTestCase):
    def check(self, *logins):
        [wrapper, *_] = need(glob.glob("/usr/lib/*/libpam_wrapper.so"), "libpam-wrapper")
        folder = folder_with(self, {"passwords": "root:right:any\nghost:right:any\nlocked:right:any\n"})
        service = f"""
            auth required {os.path.dirname(wrapper)}/pam_wrapper/pam_matrix.so passdb={folder}/passwords
            account required pam_succeed_if.so quiet user != locked
        """
        write_files(folder, {"pam.d/tmaster-test": service, "pam.d/other": "auth required pam_deny.so"})
        environment = {"LD_PRELOAD": wrapper, "PAM_WRAPPER": "1", "PAM_WRAPPER_SERVICE_DIR": str(folder / "pam.d")}
        environment |= {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", PROGRAM]
        output = subprocess.check_output(command, input=json.dumps(logins), text=True, env=environment, timeout=60)
        return json.loads(output)

    def test_password_account_and_groups(self):
        """CVE-2022-22967: `locked` has the right password, and fails the account check."""
        self.assertRaises(KeyError, pwd.getpwnam, "ghost")
        root, *others = self.check(("root", "right"), ("ghost", "right"), ("root", "wrong"), ("locked", "right"))
        self.assertIn("root", root)
        self.assertEqual(others, [[], None, None])
