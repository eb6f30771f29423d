"""The entry point: picks the subcommand, imports only that one, and turns failures into exit statuses.

A subcommand is a module with `configure(parser)` and `run(args, terminal) -> int`.
"""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from tmaster import __version__, errors

from . import exits
from .parser import Parser, UsageError
from .signals import Interrupted
from .terminal import Terminal, discard

COMMANDS = {
    "run": "Run a function on minions",
    "key": "List, accept, reject and delete minions' keys",
    "minions": "List minions: who is connected, has failed, drifted or gone missing",
    "states": "List the states that fail most, always change, or take longest",
    "jobs": "List jobs and their returns; list and cancel held jobs",
    "events": "Follow the event bus",
    "runner": "Call a runner on the master",
    "pillar": "Show a minion's pillar, and where each value comes from",
    "status": "Show how the master is doing",
    "reload": "Make the master apply its changed configuration",
    "drain": "Wait for running jobs, and hold new ones, before a restart",
    "backup": "Write an archive of the keys, jobs and state, or verify one",
    "restore": "Put an archive into empty folders",
    "rekey": "Replace the master's key across the fleet",
    "check": "Check a configuration without starting the master",
    "store": "Copy the files into PostgreSQL, or back",
    "completion": "Print the completion script for bash, zsh or fish",
}


def load_command(name: str) -> tuple[Any, Parser]:
    module = importlib.import_module(f"tmaster.cli.{name}")
    parser = Parser(prog=f"tmaster {name}", description=f"{COMMANDS[name]}.")
    module.configure(parser)
    return module, parser


def main(argv: Sequence[str] | None = None, terminal: Terminal | None = None) -> int:
    terminal = terminal or Terminal.of_process()
    try:
        status = _report_failures(list(sys.argv[1:] if argv is None else argv), terminal)
        terminal.flush()
    except Interrupted as signal:
        return signal.exit_status
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except BrokenPipeError:
        discard(terminal.out)
        return exits.PIPE_CLOSED
    return status


def _report_failures(words: list[str], terminal: Terminal) -> int:
    try:
        return _dispatch(words, terminal)
    except UsageError as error:
        terminal.error(str(error))
        return exits.USAGE
    except errors.TmasterError as error:
        terminal.error(str(error))
        return exits.status_for(error)
    except BrokenPipeError:
        raise
    except OSError as error:
        terminal.error(str(error))
        return exits.FAILED
    finally:
        terminal.show_progress(None)


def _dispatch(words: list[str], terminal: Terminal) -> int:
    name, rest = split_command(words)
    if name == "--version":
        terminal.print(f"tmaster {__version__}")
        return exits.OK
    if name in ("-h", "--help", "help"):
        if not rest:
            terminal.print(_overview())
            return exits.OK
        name, rest = rest[0], ["--help"]
    if not name:
        terminal.note(_overview())
        return exits.USAGE
    if name not in COMMANDS:
        from tmaster.config.schema import suggestion

        raise UsageError(f"no command {name!r}" + (suggestion(name, COMMANDS, 0.6) or "; see `tmaster --help`"))
    module, parser = load_command(name)
    args = parser.parse_words(rest)
    terminal.choose_color(getattr(args, "color", None))
    status: int = module.run(args, terminal)
    return status


def split_command(words: list[str]) -> tuple[str, list[str]]:
    """`-c` may come before the command, so that an alias can hold it."""
    first = words[0] if words else ""
    start = 2 if first in ("-c", "--config", "--config-dir") else 1 if first.startswith(("-c", "--config")) else 0
    return "".join(words[start : start + 1]), words[:start] + words[start + 1 :]


def _overview() -> str:
    commands = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: tmaster COMMAND [-c CONFIG] [ARGS]\n\n{commands}\n\n"
        "`tmaster COMMAND --help` says more. `twistd tmaster -c CONFIG` starts the master itself."
    )
