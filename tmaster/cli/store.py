"""`tmaster store`"""

import argparse
from typing import TYPE_CHECKING

from tmaster.errors import ConfigError, Problem, StorageError

from . import exits
from .session import add_config_flag
from .terminal import Terminal

if TYPE_CHECKING:
    from tmaster.storage.postgres.transfer import Progress


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("import", "export"),
        help="import adds this master's files to tmaster.database; export writes the database into those files",
    )
    add_config_flag(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    from tmaster.app.accounts import account_to_become, become, take_environment
    from tmaster.cli.checks.start import running_master
    from tmaster.config.loader import load_config

    config = load_config(args.config)
    if config.cluster.database is None:
        raise ConfigError([Problem("tmaster.database is not set", str(config.source))])
    try:
        from tmaster.storage.postgres.moving import export_store, import_store
    except ImportError:
        raise ConfigError([Problem("this needs the extra `postgres`: pip install 'psycopg[binary]'")]) from None
    if args.action == "export" and (master := running_master(config)):
        raise StorageError(f"{master} uses these folders; stop it first")
    if account := account_to_become(config.process.user):  # The files must stay the master's.
        become(account)
        take_environment(account)
    _show((import_store if args.action == "import" else export_store)(config), terminal)
    return exits.OK


def _show(progress: "Progress", terminal: Terminal) -> None:
    step, line = "", ""
    for what, count in progress:
        if line and what != step:
            terminal.show_progress(None)
            terminal.print(line)
            terminal.flush()
        step, line = what, f"{what}: {count}"
        terminal.show_progress(line)
    terminal.show_progress(None)
    terminal.print(line)
