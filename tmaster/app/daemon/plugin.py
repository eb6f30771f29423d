"""The master as a daemon, under `twistd` or `twist`.

twistd builds the service, starts its log, forks, calls `privilegedStartService`, switches to `--uid`, and calls
`startService`. twist calls only `startService`, and starts its log after that.
"""

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Protocol

from twisted.application.service import IService, Service
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.error import CannotListenError, ReactorNotRunning
from twisted.internet.task import LoopingCall
from twisted.logger import ILogObserver, Logger, LogLevel, globalLogPublisher
from twisted.python.failure import Failure
from twisted.python.usage import Options

from tmaster.app import preflight
from tmaster.app.accounts import Account, account_to_become, become, take_environment
from tmaster.config.access import BESIDE_THE_LOG
from tmaster.config.loader import load_config
from tmaster.config.logs import Syslog
from tmaster.config.model import Config
from tmaster.errors import ConfigError, Problem, TmasterError

from .diagnostics import Diagnostics
from .log_destinations import SyslogHandler, open_log
from .log_observer import SaltLog
from .process import (
    PidFile,
    prepare_folder,
    prepare_folders,
    prepare_keys,
    raise_open_files_limit,
    release_free_memory,
    reuse_large_buffers,
)
from .systemd import SystemdNotifier

TRIM_SECONDS = 20

_log = Logger(namespace="tmaster.daemon")


class DaemonService(Protocol):
    def on_reload(self, reloader: Callable[[Config], object]) -> None: ...

    def privilegedStartService(self) -> None: ...

    def startService(self) -> None: ...

    def stopService(self) -> Deferred[None]: ...

    def reload(self) -> Deferred[Any]: ...


class StartFailed(SystemExit, Exception):
    """twistd passes only an Exception on to the waiting shell, and Python prints no traceback for a SystemExit."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.code = 1


def load_or_exit(path: str | None) -> Config:
    try:
        return load_config(path)
    except ConfigError as error:
        _exit(error.problems)


def run_as_daemon(config: Config, options: Options, master: DaemonService) -> IService:
    """`options` are the plugin's; their parent is the command line of twistd or twist."""
    runner: Any = options.parent
    destination = _log_destination(config, runner)
    account = _check_or_exit(config, runner, destination)
    try:
        file = open_log(destination, config.logs, account) if destination else None
    except OSError as error:
        _exit([Problem(f"log_file: {error}")])
    log = _twist_log(config, file, runner) if _is_twist(runner) else _twistd_log(config, file, runner)
    master.on_reload(lambda new: log.apply(new.logs))
    master.on_reload(_log_warnings)
    _log_warnings(config)
    pidfile = None if runner.get("pidfile") == str(config.process.pidfile) else config.process.pidfile
    after_fork = [file.start] if isinstance(file, SyslogHandler) else []
    daemon = Daemon(config, master, account, log, PidFile(pidfile), after_fork)
    daemon.setName("tmaster")
    return daemon


class Daemon(Service):
    def __init__(
        self,
        config: Config,
        master: DaemonService,
        account: Account | None,
        log: SaltLog,
        pidfile: PidFile,
        after_fork: Iterable[Callable[[], None]],
    ) -> None:
        self._config = config
        self._process = config.process
        self._transports = config.network.listeners
        self._master = master
        self._account = account
        self._salt_log = log
        self._after_fork = after_fork
        self._pidfile = pidfile
        self._is_bound = False
        self._systemd = SystemdNotifier()
        self._trimming: LoopingCall | None = None

    def setServiceParent(self, parent: Any) -> None:
        parent.setComponent(ILogObserver, self._salt_log)  # Where twistd looks for an application's own observer.
        super().setServiceParent(parent)

    def privilegedStartService(self) -> None:
        self._or_fail(self._bind)

    def startService(self) -> None:
        self._or_fail(self._start)
        super().startService()

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return Deferred.fromCoroutine(self._stop())

    def _bind(self) -> None:
        self._is_bound = True
        for start in self._after_fork:
            start()
        raise_open_files_limit(self._process.max_open_files)
        reuse_large_buffers()
        if self._process.verify_env:
            prepare_folders(self._process, self._account)
        if self._config.access.audit_file == BESIDE_THE_LOG and (audit := self._config.audit_path):
            prepare_folder(audit.parent, 0o700, self._account)
        if self._account:
            take_environment(self._account)
        prepare_keys(self._config, self._account)
        self._master.privilegedStartService()
        self._pidfile.write()

    def _start(self) -> None:
        from twisted.internet import reactor

        if not self._is_bound:
            self._bind()
        if self._account and os.geteuid() != self._account.uid:  # With --uid, twistd has seen to it.
            become(self._account)
        threads: Any = reactor
        signal.signal(signal.SIGHUP, lambda *_: threads.callFromThread(self._reload))
        _stop_on_signals(threads)
        threads.callWhenRunning(_stop_on_signals, threads)  # The reactor installs its own handlers as it starts.
        Diagnostics(threads, self._process.state_dir / "diagnostics").install()
        self._master.startService()
        gc.freeze()  # What exists by now stays for good, so collections need not walk it.
        gc.set_threshold(10_000)  # A burst's requests then mostly end before a collection has seen them.
        sys.setswitchinterval(0.001)  # After each system call, the reactor waits so long for a busy thread.
        self._trimming = LoopingCall(release_free_memory)
        self._trimming.start(TRIM_SECONDS, now=False)
        threads.callWhenRunning(self._systemd.ready)
        for one in self._transports:
            ports = f"{one.publish_port} and {one.ret_port}"
            _log.info("serving {name} on {host}, ports {ports}", name=one.transport, host=one.host, ports=ports)

    async def _stop(self) -> None:
        self._systemd.stopping()
        if self._trimming is not None:
            self._trimming.stop()
        try:
            await self._master.stopService()
        finally:
            self._systemd.stopped()
            self._pidfile.remove()

    def _reload(self) -> None:
        if self.running:
            maybeDeferred(self._master.reload).addErrback(_report_refused_reload)

    def _or_fail(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:  # noqa: BLE001 - logged, with its traceback if it is our bug
            is_expected = isinstance(error, TmasterError | OSError | CannotListenError)
            event = {"log_format": "tmaster cannot start: {error}", "error": error, "log_level": LogLevel.critical}
            # Straight to the observer: twist has not started its log, and now never will.
            self._salt_log(event if is_expected else {**event, "log_failure": Failure()})
            self._pidfile.remove()
            raise StartFailed(str(error)) from None


def _stop_on_signals(reactor: Any) -> None:
    """Twisted's handlers end the process by the signal once it has stopped. salt-master exits with status 0."""

    def stop() -> None:
        with contextlib.suppress(ReactorNotRunning):  # It is stopping already.
            reactor.stop()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: reactor.callFromThread(stop))


def _log_warnings(config: Config) -> None:
    for warning in config.warnings:
        _log.warn("{warning}", warning=warning)
    for note in config.notes:
        _log.info("{note}", note=note)


def _report_refused_reload(failure: Failure) -> None:
    if isinstance(failure.value, ConfigError):
        _log.error("The configuration was not reloaded, and the old one stays:\n{problems}", problems=failure.value)
    else:
        _log.failure("The reload failed", failure)


def _check_or_exit(config: Config, runner: Mapping[str, Any], log: Path | Syslog | None) -> Account | None:
    problems = list(preflight.log_problems(log)) if isinstance(log, Path) else []
    account = None
    try:
        account = account_to_become(config.process.user, runner.get("uid"), runner.get("gid"))
    except ConfigError as error:
        problems += error.problems
    if problems := [*preflight.problems(config, account), *problems]:
        _exit(problems)
    return account


def _exit(problems: Iterable[Problem]) -> NoReturn:
    sys.exit("\n".join(["tmaster cannot start:", *(f"  {problem}" for problem in problems)]))


def _is_twist(runner: Mapping[str, Any]) -> bool:
    return "fileLogObserverFactory" in runner


def _log_destination(config: Config, runner: Mapping[str, Any]) -> Path | Syslog | None:
    """twistd's own flags win over `log_file`."""
    if runner.get("syslog"):
        return Syslog("file", "/dev/log", "user")
    if runner.get("logfile") == "-":
        if not runner.get("nodaemon"):
            _exit([Problem("--logfile=- needs --nodaemon")])
        return None
    return Path(runner["logfile"]).absolute() if runner.get("logfile") else config.logs.log_file


def _twistd_log(config: Config, file: Any, runner: Mapping[str, Any]) -> SaltLog:
    if runner.get("logger"):  # twistd installs that observer in place of ours. It stands for the console.
        log = SaltLog(config.logs, file, lambda event: None)
        globalLogPublisher.addObserver(log)
        return log
    return SaltLog(config.logs, file, sys.stdout if runner.get("logfile") == "-" else sys.stderr)


def _twist_log(config: Config, file: Any, runner: dict[str, Any]) -> SaltLog:
    # twist's options do not tell a default from a choice, and only a choice should win over the configuration.
    chosen = {argument.partition("=")[0] for argument in sys.argv}
    stream = runner["logFile"] if "--log-file" in chosen else sys.stderr
    console = runner["fileLogObserverFactory"](runner["logFile"]) if "--log-format" in chosen else stream
    log = SaltLog(config.logs, file, console, runner["logLevel"] if "--log-level" in chosen else None)
    runner.update(logLevel=LogLevel.debug, fileLogObserverFactory=lambda stream: log)
    return log
