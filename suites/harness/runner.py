"""Plays scenarios and prints one line for each."""

import signal
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .checks import Failure, Skip
from .lab import Lab, Options
from .suite import Group, Scenario

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Runner:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._counts: Counter[str] = Counter()

    def play(self, group: Group[Any], scenarios: Sequence[Scenario[Any]]) -> None:
        started = time.monotonic()
        lab = Lab(self._options)
        try:
            self._play_in(lab, group, scenarios)
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # A second Ctrl-C must not cut the cleanup short.
            lab.close()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        kept = f", kept in {lab.dir}" if self._options.keep else ""
        print(f"# {group.name} took {time.monotonic() - started:.0f} s{kept}", flush=True)

    def finish(self) -> int:
        """Prints the totals and returns the exit status."""
        if self._counts["skip"]:
            print(f"{self._counts['skip']} skipped")
        if self._counts["stock"]:
            print(f"{self._counts['stock']} known to fail on stock Salt")
        print(f"{self._counts['ok']} passed, {self._counts['FAIL']} failed")
        return 1 if self._counts["FAIL"] else 0

    def _play_in(self, lab: Lab, group: Group[Any], scenarios: Sequence[Scenario[Any]]) -> None:
        try:
            state = group.prepare(lab)
        except Skip as skip:
            for scenario in scenarios:
                self._report("skip", scenario, str(skip))
            return
        except Exception as error:  # noqa: BLE001 - any error is the scenario's verdict
            self._report_failure(lab, scenarios[0], f"in the group's setup: {_cause(error)}")
            self._report_blocked(scenarios[1:], "the group's setup")
            return
        for place, scenario in enumerate(scenarios):
            if not self._play_one(lab, scenario, state) and scenario.step:
                self._report_blocked(scenarios[place + 1 :], scenario.name)
                return

    def _play_one(self, lab: Lab, scenario: Scenario[Any], state: object) -> bool:
        started = time.monotonic()
        try:
            scenario.play(state)
            lab.require_alive()
        except Skip as skip:
            self._report("skip", scenario, str(skip))
        except Exception as error:  # noqa: BLE001 - any error is the scenario's verdict
            if scenario.stock_fails and self._options.master_command is None:
                self._report("stock", scenario, f"{scenario.stock_fails} [{_cause(error)}]")
            else:
                self._report_failure(lab, scenario, _cause(error))
        else:
            self._report("ok", scenario, f"{time.monotonic() - started:.1f} s")
            return True
        return False

    def _report_failure(self, lab: Lab, scenario: Scenario[Any], cause: str) -> None:
        self._report("FAIL", scenario, cause)
        for daemon in lab.watched:
            for line in daemon.log_tail():
                print(f"      {line}", flush=True)

    def _report_blocked(self, scenarios: Sequence[Scenario[Any]], blocker: str) -> None:
        for scenario in scenarios:
            self._report("FAIL", scenario, f"not run, because {blocker} failed")

    def _report(self, verdict: str, scenario: Scenario[Any], detail: str) -> None:
        self._counts[verdict] += 1
        print(f"{verdict:5} {scenario.name}: {detail}", flush=True)


def _cause(error: Exception) -> str:
    """The error, with the last line of scenario code that led to it."""
    text = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.parent != Path(__file__).parent and not path.is_relative_to(Path(traceback.__file__).parent):
            return f"{text} ({path.name}:{frame.lineno})"
    return text
