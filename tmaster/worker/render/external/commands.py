"""Pillar and state assignments that a command prints."""

import json
import logging
import re
import shlex
import subprocess
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.salt_yaml import YamlError, load_yaml

from ..functions.host import run_command
from ..scope import RenderScope

_log = logging.getLogger(__name__)

_PLAIN_WORD = re.compile(r"\w[\w.@:+=,-]*")


def _for_minion(command: str, minion: str) -> str:
    """The site's own quotes may surround `%s`, so no quoting of ours could be trusted."""
    if "%s" in command and not _PLAIN_WORD.fullmatch(minion):
        raise TmasterError("the minion's id holds characters that are not safe in a command")
    return command.replace("%s", minion)


def cmd_json(scope: RenderScope, pillar: Any, command: str) -> Any:
    command = _for_minion(command, scope.subject.id)
    try:
        return json.loads(run_command(scope, command, redirect_stderr=True)["stdout"].removeprefix("\ufeff"))
    except (ValueError, TmasterError) as error:
        _log.error("cmd_json gave %r no pillar: %s", scope.subject.id, error)
        return {}


def cmd_yaml(scope: RenderScope, pillar: Any, command: str) -> Any:
    output = run_command(scope, _for_minion(command, scope.subject.id), python_shell=True)["stdout"]
    try:
        return scope.engine.yaml.load(output)
    except YamlError as error:
        _log.error("cmd_yaml gave %r no pillar: %s", scope.subject.id, error)
        return {}


def ext_nodes(command: str, minion: str) -> dict[str, list[Any]]:
    """An external node classifier in Puppet's format."""
    if minion.startswith("-"):
        raise TmasterError("the minion's id would be taken for an option")
    done = subprocess.run([*shlex.split(command), minion], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise TmasterError(f"the command ended with status {done.returncode}")
    node = load_yaml(done.stdout)
    if not isinstance(node, dict) or not isinstance(node.get("classes"), dict | list):
        return {}
    return {node.get("environment", "base"): list(node["classes"])}
