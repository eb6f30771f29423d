"""Stock Salt, which `install-salt` keeps apart from the project."""

import functools
import subprocess
from pathlib import Path

LINES = ("3006", "3007", "3008")
CHECKOUT = Path(__file__).resolve().parents[2]


@functools.cache
def install_salt(*lines: str) -> Path:
    """Gives the folder that holds one virtual environment for each line. No line named means all."""
    command = [CHECKOUT / "suites/install-salt", *lines]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip())


def stock_program(line: str, name: str) -> Path:
    return install_salt(line) / line / "bin" / name
