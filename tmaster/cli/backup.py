"""`tmaster backup`"""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import exits
from .session import add_config_flag
from .terminal import Terminal, clean

_EXAMPLES = """examples:
  tmaster backup /srv/backups/master-$(date +%F).tar.gz
  tmaster backup --verify /srv/backups/master.tar.gz"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("file", metavar="FILE", type=Path, help="the archive, which must not exist")
    parser.add_argument("--verify", action="store_true", help="only check an archive that exists")
    add_config_flag(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    from tmaster.app.backup.taking import take_backup
    from tmaster.config.loader import load_config
    from tmaster.storage.archive import ArchiveReader

    if args.verify:
        with args.file.open("rb") as file:
            manifest = ArchiveReader(file, args.file).verify()
    else:
        manifest = take_backup(load_config(args.config), args.file, progress(terminal))
    terminal.show_progress(None)
    terminal.print(f"{clean(str(args.file))} is sound: {described(manifest)}")
    if not args.verify:
        terminal.note("It holds the master's private key. Whoever reads it can command every minion.")
    return exits.OK


def progress(terminal: Terminal) -> Callable[[], None]:
    counter = itertools.count(1)

    def on_file() -> None:
        if not (count := next(counter)) % 1000:
            terminal.show_progress(f"{count:,} files")

    return on_file


def described(manifest: dict[str, Any]) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(manifest["at"]))
    files = sum(manifest["files"].values())
    return clean(f"{files:,} files from {manifest['host']}, {when}, tmaster {manifest['version']}")
