"""Finds an installed Salt's interpreter, under which the helper script runs."""

import json
import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tmaster.errors import TmasterError

from .workers import WorkersConfig

ONEDIR_PYTHON = "/opt/saltstack/salt/bin/python3"
HELPER_SCRIPT = Path(__file__).absolute().parents[1] / "worker/salt_helper/script.py"
ANSWER_SECONDS = 120


def find_salt(config: WorkersConfig) -> tuple[str, str]:
    """The interpreter and "", or else "" and why there is none, with the remedy."""
    if not config.salt_helper:
        return "", "the Salt helper is off: set tmaster.salt_helper.enabled to true"
    if config.salt_python:
        if named := shutil.which(config.salt_python):
            return named, ""
        return "", f"tmaster.salt_helper.python names {config.salt_python!r}, which is not a program"
    tools = filter(None, map(shutil.which, ("salt-call", "salt-master")))
    for python in (*map(_interpreter_of, tools), ONEDIR_PYTHON):
        if python and os.access(python, os.X_OK):
            return python, ""
    return "", "no Salt was found: install it on the master, or name its Python in tmaster.salt_helper.python"


def ask_once(python: str, why_not: str, kind: str, question: Mapping[str, Any]) -> dict[str, Any]:
    """Runs the helper for one of its `questions`. The first two arguments are what `find_salt` gave."""
    import subprocess

    if not python:
        raise TmasterError(why_not)
    try:
        asked = json.dumps(question, default=str, skipkeys=True).encode()
        argv = [python, str(HELPER_SCRIPT), kind]
        done = subprocess.run(argv, input=asked, capture_output=True, timeout=ANSWER_SECONDS, check=True)
        return dict(json.loads(done.stdout))
    except subprocess.CalledProcessError as error:
        # Only the kind of error: its message may quote a secret.
        last_line = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TmasterError(
            f"it failed with {last_line.partition(':')[0][:50] or f'status {error.returncode}'}"
        ) from None
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise TmasterError(f"it failed: {error}") from None


def _interpreter_of(tool: str) -> str | None:
    path = Path(tool).resolve()
    try:
        with path.open("rb") as file:
            words = shlex.split(file.readline(500).decode().removeprefix("#!"))
    except (OSError, ValueError):
        words = []
    for word in words:  # Perhaps after `env`.
        if os.path.basename(word).startswith("python"):
            return shutil.which(word)
    # Salt's own packages start their tools through a shell.
    return next((str(one) for one in (path.parent / "bin/python3", path.parent / "python3") if one.exists()), None)
