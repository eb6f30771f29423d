"""`tmaster completion`

The scripts only call back here with the words typed so far, so they never go out of date.
"""

import argparse
import os
import re
from collections.abc import Iterable

from tmaster.client.settings import load_settings
from tmaster.errors import TmasterError

from . import exits
from .keyring import FOLDERS
from .main import COMMANDS, load_command, split_command
from .terminal import Terminal

_SCRIPTS = {
    "bash": """\
_tmaster() {
    local words
    read -ra words <<< "${COMP_LINE:0:COMP_POINT}"
    [[ ${COMP_LINE:COMP_POINT-1:1} == " " ]] && words+=("")
    mapfile -t COMPREPLY < <("$1" completion bash -- "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _tmaster tmaster""",
    "zsh": """\
#compdef tmaster
_tmaster() {
    local -a found
    found=(${(f)"$(${words[1]} completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _tmaster ]]; then _tmaster; else compdef _tmaster tmaster; fi""",
    "fish": """\
function __tmaster_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    command $words[1] completion fish -- $words[2..] "$current" 2>/dev/null
    or __fish_complete_path "$current"
end
complete -c tmaster -f -a '(__tmaster_complete)'""",
}
_INSTALLING = """to install it:
  bash  echo 'eval "$(tmaster completion bash)"' >> ~/.bashrc
  zsh   echo 'eval "$(tmaster completion zsh)"' >> ~/.zshrc     # after compinit
  fish  tmaster completion fish > ~/.config/fish/completions/tmaster.fish"""

_EVERYDAY_FUNCTIONS = """
    cmd.run cmd.run_all cmd.script disk.usage grains.get grains.item grains.items mine.update network.ip_addrs
    pillar.get pillar.items pkg.install pkg.remove pkg.upgrade pkg.version saltutil.kill_job saltutil.refresh_pillar
    saltutil.running saltutil.sync_all service.restart service.start service.status service.stop state.apply
    state.highstate state.show_sls state.single state.sls status.uptime sys.doc test.ping test.version
"""
# Anyone can make a key wait under any id, and bash would put it on the command line unquoted.
_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]*")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s bash|zsh|fish"
    parser.epilog = _INSTALLING
    parser.add_argument("shell", choices=tuple(_SCRIPTS), metavar="SHELL", help="bash, zsh or fish")
    parser.add_argument("typed", nargs="*", help=argparse.SUPPRESS)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    if not args.typed:
        terminal.print(_SCRIPTS[args.shell])
        return exits.OK
    *before, current = args.typed
    found = sorted({word for word in _candidates(before, current) if word.startswith(current)})
    if found:
        terminal.print("\n".join(found))
    return exits.OK if found else exits.FAILED


def _candidates(before: list[str], current: str) -> Iterable[str]:
    command, words = split_command(before)
    if command not in COMMANDS:
        return () if command or len(before) == 1 else COMMANDS
    actions = load_command(command)[1].actions
    flags = {flag: action for action in actions for flag in action.option_strings}
    positionals: list[str] = []
    config, awaited = None, None
    for word in words:
        if awaited:
            config = os.path.expanduser(word) if awaited.dest == "config" else config
            awaited = None
        elif word.startswith("-"):
            awaited = flags[word] if word in flags and flags[word].nargs != 0 else None
        else:
            positionals.append(word)
    if awaited:
        return awaited.choices or ()
    if current.startswith("-"):
        return (flag for flag in flags if flag.startswith("--"))
    first = next((action for action in actions if not action.option_strings), None)
    if first and first.choices and not positionals:
        return first.choices
    return _names(command, positionals, config)


def _names(command: str, positionals: list[str], config: str | None) -> Iterable[str]:
    if command == "key":
        return _ids(config, ["pending"] if positionals[0] in ("accept", "reject") else FOLDERS)
    if (command, len(positionals)) in (("run", 0), ("minions", 0), ("pillar", 1)) or (command, positionals) == (
        "minions",
        ["show"],
    ):
        return _ids(config, ["accepted"])
    return _EVERYDAY_FUNCTIONS.split() if (command, len(positionals)) == ("run", 1) else ()


def _ids(config: str | None, states: Iterable[str]) -> list[str]:
    """From the folders, so that pressing a key leaves no line in the audit trail."""
    try:
        folders = [load_settings(config).pki_dir / FOLDERS[state] for state in states]
        return [
            name for folder in folders if folder.is_dir() for name in os.listdir(folder) if _PLAIN_ID.fullmatch(name)
        ]
    except (TmasterError, OSError):
        return []
