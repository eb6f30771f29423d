"""`tmaster restore`"""

import argparse
from pathlib import Path

from tmaster.errors import StorageError

from . import exits
from .backup import described, progress
from .session import add_config_flag
from .terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="an archive of `tmaster backup`")
    parser.add_argument(
        "--resume", action="store_true", help="also take held jobs and open runs: nothing has run since the backup"
    )
    add_config_flag(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    from tmaster.app.backup.restoring import restore
    from tmaster.cli.checks.start import running_master
    from tmaster.config.loader import load_config

    config = load_config(args.config)
    if master := running_master(config):
        raise StorageError(f"{master} uses these folders; stop it first")
    manifest = restore(config, args.file, progress(terminal), resume=args.resume)
    terminal.show_progress(None)
    terminal.print(f"Restored {described(manifest)}")
    if manifest["unfinished"] and not args.resume:
        terminal.note("Held jobs and open runs were left out, since they may have run. --resume takes them.")
    terminal.note("Keys and tokens that were deleted after the backup are back. Look at `tmaster key list`.")
    return exits.OK
