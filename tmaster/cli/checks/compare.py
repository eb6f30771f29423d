"""`tmaster check --compare`: does each minion get from tmaster the pillar and the tops that Salt would give it?"""

import argparse
import contextlib
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.error import ReactorNotRunning
from twisted.logger import globalLogBeginner
from twisted.python.failure import Failure

from tmaster.app.accounts import account_to_become, become, take_environment
from tmaster.app.daemon.process import prepare_folders
from tmaster.config.installed_salt import find_salt
from tmaster.config.loader import load_config
from tmaster.config.model import Config
from tmaster.content.pillar.survey import Outcome, survey
from tmaster.errors import TmasterError
from tmaster.runtime.service import OrderedService
from tmaster.sansio.targeting import Target
from tmaster.services import assemble

from ..output.pillar_changes import counted, one_line, some_of
from ..signals import interruptible
from ..targets import target_of
from ..terminal import Terminal, clean
from .rehearsal import copy_master

EQUAL, DIFFERENT, CANNOT_TELL = 0, 1, 2
KEYS_SHOWN = 10
PROGRESS_LINES = 10  # Where nobody watches a terminal.

_NEEDED = ("threads", "storage", "content")  # Of the service tree. None of these listens or publishes.


@dataclass
class _Cause:
    minions: dict[str, None] = field(default_factory=dict)
    examples: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)  # By key, of the first minion.
    has_more_keys: bool = False


class Comparison:
    """The outcomes of the task `pillar.compare`, grouped by cause."""

    def __init__(self) -> None:
        self.compared = 0
        self._causes: dict[str, _Cause] = {}
        self._different: list[str] = []
        self._notes: dict[str, list[str]] = {}
        self._unsteady: set[str] = set()
        self._unknown = 0

    @property
    def status(self) -> int:
        return DIFFERENT if self._different else CANNOT_TELL if self._unknown or not self.compared else EQUAL

    def add(self, minion: str, outcome: Outcome) -> None:
        if outcome is None:
            self._note("Left out, for want of cached grains", minion)
            return
        self.compared += 1
        if "failure" in outcome:
            self._unknown += 1
            self._note(f"Could not be compared ({outcome['failure']})", minion)
            return
        self._unsteady.update(outcome.get("unsteady", ()))
        for error in outcome["failing"]:
            self._note(f"Fails under both ({error})", minion)
        if outcome["differences"]:
            self._different.append(minion)
        for difference in outcome["differences"]:
            cause = self._causes.setdefault(difference["cause"], _Cause())
            cause.minions[minion] = None
            if "key" in difference and difference["key"] not in cause.examples:
                if len(cause.examples) < KEYS_SHOWN:
                    cause.examples[difference["key"]] = (minion, difference)
                else:
                    cause.has_more_keys = True

    def lines(self) -> Iterator[str]:
        for name, cause in sorted(self._causes.items(), key=lambda item: (-len(item[1].minions), item[0])):
            yield clean(name)
            yield f"  {counted(len(cause.minions))}: {some_of(sorted(cause.minions))}"
            for key, (minion, sides) in cause.examples.items():
                yield f"  {clean(key)}, on {clean(minion)}"
                for side, label in (("tmaster", "tmaster:"), ("salt", "Salt:")):
                    yield f"    {label:9}{one_line(sides[side]) if side in sides else 'not set'}"
            yield from ["  and more keys", ""] if cause.has_more_keys else [""]
        yield from (f"{clean(note)}: {some_of(sorted(minions))}" for note, minions in self._notes.items())
        if self._unsteady:
            yield f"Left out, since each compile changes them: {some_of(sorted(self._unsteady))}"
        if self._different:
            names = clean(", ".join(sorted(self._different)))
            yield f"Different for {len(self._different)} of {counted(self.compared)}: {names}"
        elif self._unknown:
            yield f"{self._unknown} of {counted(self.compared)} could not be compared."
        else:
            yield f"Equal for {counted(self.compared)}." if self.compared else "No minion with cached grains was found."

    def _note(self, note: str, minion: str) -> None:
        self._notes.setdefault(note, []).append(minion)


def compare(args: argparse.Namespace, terminal: Terminal) -> int:
    config, comparison = load_config(args.config), Comparison()
    python, why_not = find_salt(config.workers)
    try:
        if not python:
            raise TmasterError(f"there is no Salt to compare with: {why_not}")
        if account := account_to_become(config.process.user):  # Templates must not get more rights than they have.
            become(account)
            take_environment(account)
        terminal.note(_announcement(config, python))
        with interruptible(at_once=True), tempfile.TemporaryDirectory(prefix="tmaster-") as scratch:
            _run_reactor(copy_master(config, Path(scratch)), args, comparison, terminal)
    except (TmasterError, OSError) as error:  # The usual status for this would read as "different".
        terminal.error(str(error))
        return CANNOT_TELL
    terminal.show_progress(None)
    terminal.print("\n".join(comparison.lines()))
    return comparison.status


def _announcement(config: Config, python: str) -> str:
    called = [*(name for entry in config.pillar.ext_pillar for name in entry), *config.pillar.master_tops]
    named = f" ({', '.join(dict.fromkeys(called))})" if called else ""
    return clean(
        f"Comparing with the Salt under {python}, on a copy of the master's caches. For each minion, its templates "
        f"will run and the external pillars and tops{named} will be called, two to four times."
    )


def _run_reactor(config: Config, args: argparse.Namespace, comparison: Comparison, terminal: Terminal) -> None:
    from twisted.internet import reactor

    running: Any = reactor
    outcomes: list[Any] = []
    globalLogBeginner.beginLoggingTo([], redirectStandardIO=False)  # The report says what failed.

    def begin() -> None:
        work = Deferred.fromCoroutine(_compare(config, running, args, comparison, terminal)).addBoth(outcomes.append)
        # A signal stops the reactor, which then waits for the workers to be gone.
        running.addSystemEventTrigger("before", "shutdown", work.cancel)
        running.addSystemEventTrigger("before", "shutdown", lambda: work)
        work.addCallback(stop)

    def stop(_: object) -> None:
        with contextlib.suppress(ReactorNotRunning):
            running.stop()

    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, running.sigTerm)
    running.callWhenRunning(begin)
    running.run()
    if isinstance(outcomes[0], Failure):
        if outcomes[0].check(CancelledError):
            raise KeyboardInterrupt
        outcomes[0].raiseException()


async def _compare(
    config: Config, reactor: Any, args: argparse.Namespace, comparison: Comparison, terminal: Terminal
) -> None:
    prepare_folders(config.process, None)
    parts = assemble(config, reactor)
    services = OrderedService(None, *(service for service in parts.tree if service.name in _NEEDED))
    try:
        services.startService()
        target = Target("*") if args.target is None else Target(target_of(args), args.kind, args.delimiter)
        minions, done = sorted((await parts.minions.resolver.resolve(target)).minions), 0

        def report(minion: str, outcome: Outcome) -> None:
            nonlocal done
            comparison.add(minion, outcome)
            done += 1
            line = f"Compared {done} of {counted(len(minions))}"
            if terminal.is_interactive:
                terminal.show_progress(line)
            elif done * PROGRESS_LINES // len(minions) > (done - 1) * PROGRESS_LINES // len(minions):
                terminal.note(line)

        environments = {"saltenv": args.saltenv, "pillarenv": args.pillarenv}
        await survey(parts.pillar.service, "pillar.compare", minions, environments, report)
    finally:
        await services.stopService()
