import os
import shutil
import subprocess
import sys

from twisted.trial.unittest import SkipTest, SynchronousTestCase

import tmaster as package

from ..client.scripted import folder_for, write_config
from .support import tmaster

# Each asks the shell's own function for the completions of `tmaster run --out j`.
DRIVERS = {
    "bash": 'COMP_LINE="tmaster run --out j"; COMP_POINT=${#COMP_LINE}; _tmaster tmaster; echo "${COMPREPLY[@]}"',
    "zsh": "compadd() { print ${(P)2} }; words=(tmaster run --out j); CURRENT=4; _tmaster",
    "fish": "complete --do-complete 'tmaster run --out j'",
}


class CompletionTests(SynchronousTestCase):
    def setUp(self):
        self.folder = folder_for(self)
        self.config = write_config(self.folder, 1)
        for key in ("minions/web1", "minions_pre/web2", "minions_pre/web$(id)"):
            (self.folder / "pki" / key).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "pki" / key).touch()

    def complete(self, line):
        return tmaster("completion", "bash", "--", *line.split(" ")).out.split()

    def test_commands_flags_and_values(self):
        self.assertEqual(self.complete("ru"), ["run", "runner"])
        self.assertEqual(self.complete("-c x jobs h"), ["halt", "held"])
        self.assertEqual(self.complete("run --ho"), ["--hold"])
        self.assertEqual(self.complete("key --state p"), ["pending"])
        self.assertEqual(self.complete("run -t 5 -g web test.p"), ["test.ping"])
        self.assertEqual(self.complete("run -c "), [])

    def test_ids_that_the_shell_would_run_are_not_offered(self):
        self.assertEqual(self.complete(f"run -c {self.config} w"), ["web1"])
        self.assertEqual(self.complete(f"key -c {self.config} accept "), ["web2"])

    def assert_shell_completes(self, shell, preamble=""):
        if not shutil.which(shell):
            if os.environ.get("CI"):
                self.fail(f"{shell} is not installed")
            raise SkipTest(f"{shell} is not installed")
        (self.folder / "tmaster").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tmaster.cli "$@"\n')
        (self.folder / "tmaster").chmod(0o755)
        environment = {**os.environ, "PATH": f"{self.folder}:{os.environ['PATH']}"}
        environment["PYTHONPATH"] = os.path.dirname(package.__path__[0])
        script = "\n".join((preamble, tmaster("completion", shell).out, DRIVERS[shell]))
        ran = subprocess.run([shell, "-c", script], env=environment, capture_output=True, text=True, timeout=60)
        self.assertEqual(ran.stdout, "json\n", ran.stderr)

    def test_bash(self):
        self.assert_shell_completes("bash")

    def test_zsh(self):
        self.assert_shell_completes("zsh", "compdef() {}")

    def test_fish(self):
        self.assert_shell_completes("fish")
