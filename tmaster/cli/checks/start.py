"""The checks that a start makes."""

import os
import socket
from pathlib import Path

from tmaster.app import preflight
from tmaster.app.accounts import account_to_become
from tmaster.config.model import Config
from tmaster.errors import ConfigError
from tmaster.services import assemble

from .report import CheckReport, Severity


def check_start(config: Config, report: CheckReport, *, ports: bool) -> None:
    report.add(Severity.OK, f"read {', '.join(map(str, config.files_read))}")
    report.add_problems(Severity.WARNING, config.warnings)
    report.add_problems(Severity.OK, config.notes)
    account = None
    try:
        account = account_to_become(config.process.user)
    except ConfigError as error:
        report.add_problems(Severity.ERROR, error.problems)
    report.add_problems(Severity.ERROR, preflight.problems(config, account, ports=ports))
    if isinstance(config.logs.log_file, Path):
        report.add_problems(Severity.ERROR, preflight.log_problems(config.logs.log_file))


def build_master(config: Config, report: CheckReport) -> dict[str, list[str]]:
    """Building starts nothing, but finds a missing library. Returns the native runners and wheel functions."""
    from twisted.internet import reactor

    try:
        functions = assemble(config, reactor).access.functions
    except ConfigError as error:
        report.add_problems(Severity.ERROR, error.problems)
        return {"runner": [], "wheel": []}
    return {"runner": functions.names("runner"), "wheel": functions.names("wheel")}


def running_master(config: Config) -> str | None:
    """Names a master, Salt's or ours, that runs on these very folders. It holds the ports, and that is no mistake."""
    if config.bus.ipc_mode == "tcp":
        try:
            pid = int(config.process.pidfile.read_text())
            command = Path(f"/proc/{pid}/cmdline").read_bytes()
        except (OSError, ValueError):
            return None
        return f"the running master (process {pid})" if b"master" in command else None
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(5)
        try:
            probe.connect(os.fspath(config.process.sock_dir / "master_event_pull.ipc"))
        except OSError:
            return None
    return "the running master"
