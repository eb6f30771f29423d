"""Starting a process that imports what this one does."""

import os
import sys
from pathlib import Path

# PYTHONPATH would do, but the commands that the process runs would inherit it, and may be written for another Python.
_PATH_VARIABLE = "TMASTER_WORKER_PATH"
_PROLOGUE = f"import os, sys; sys.path[:] = os.environ.pop('{_PATH_VARIABLE}').split(os.pathsep); "


def own_python(code: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command that runs `code`, and what it needs in its environment."""
    home = str(Path(os.path.abspath(__file__)).parents[2])
    path = [os.path.abspath(entry) for entry in sys.path if entry]
    return (
        [sys.executable, "-P", "-c", _PROLOGUE + code, *arguments],
        {_PATH_VARIABLE: os.pathsep.join(path if home in path else [home, *path])},
    )
