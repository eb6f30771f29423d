"""What a person sees of an orchestration or a rollout: its steps as they start and end, and its plan."""

import argparse
import contextlib
import signal
import time
from collections.abc import Iterator
from typing import Any

from tmaster.client import Client, NoMinions, Result, Status
from tmaster.client.runs import WAIT_SECONDS, Batch
from tmaster.errors import TmasterError

from . import exits
from .output.printer import ReturnPrinter, print_value
from .output.text import fold_names, plural, span
from .report import JobReport
from .signals import Interrupted, interruptible
from .terminal import Terminal, clean, clean_lines

_COLORS = {
    **dict.fromkeys(("failed", "blocked", "unknown"), "red"),
    **dict.fromkeys(("changed", "running", "retrying"), "cyan"),
    **dict.fromkeys(("would_change", "skipped"), "yellow"),
    "succeeded": "green",
}
_BY_OPERATORS = ("paused", "resumed", "approved", "cancelled")


def tell(terminal: Terminal, jid: str, entry: dict[str, Any], *, with_steps: bool = True) -> None:
    """One entry of the run's log, if it is news to a person."""
    kind, name = entry["is"], clean(entry.get("id"))
    stage = f"Stage {entry.get('stage', 0) + 1} of {entry.get('stages_in_all')}"
    if kind in _BY_OPERATORS:
        text = f"{kind.title()} by {clean(entry['by'])}."
    elif kind == "awaiting":
        text = f"{stage} awaits approval: tmaster jobs approve {clean(jid)}"
    elif kind == "passed" and entry["stages_in_all"] > 1:
        text = f"{stage} is done."
    elif kind == "halted":
        text = f"Halted: {clean(entry['reason'])}."
    elif kind in ("began", "retry") and with_steps:
        text = _line(terminal, "running" if kind == "began" else "retrying", f"{name} ({clean(entry['function'])})")
    elif kind == "ended" and with_steps:
        result = entry["data"]
        text = _line(
            terminal, entry["status"], f"{name}, {span(result['duration'] / 1000)}: {clean_lines(result['comment'])[0]}"
        )
    elif kind == "returned" and with_steps:
        text = f"{'':14}{clean(entry['minion'])}: {entry['status']}"
    else:
        return
    terminal.note(f"{time.strftime('%H:%M:%S', time.localtime(entry['at']))}  {text}")


def print_jid(terminal: Terminal, jid: str, out: str | None) -> None:
    if out:
        print_value(terminal, {"jid": jid}, out)
    else:
        terminal.print(f"Executed command with job ID: {clean(jid)}")


def follow(client: Client, jid: str, terminal: Terminal) -> None:
    try:
        with interruptible(at_once=True):
            for entry in client.news(jid):
                tell(terminal, jid, entry)
    except KeyboardInterrupt:
        terminal.note(f"\nIt goes on in the master. `tmaster jobs cancel {clean(jid)}` ends it.")
        raise


def watch_rollout(
    batch: Batch, report: JobReport, terminal: Terminal, early_signals: list[Interrupted], *, quiet: bool
) -> int:
    """Ctrl-C, SIGTERM or a closed pipe keep further minions from starting. A terminal that closes does not."""
    jid, has_halted = clean(batch.jid), False

    def take(wait: float) -> None:
        nonlocal has_halted
        for result in batch.poll(wait):
            report.add(result)
        while batch.notices:
            has_halted |= (entry := batch.notices.pop(0))["is"] == "halted"
            if not quiet:
                tell(terminal, jid, entry, with_steps=False)

    try:
        with interruptible(at_once=True):
            if early_signals:
                raise early_signals[0]
            while not batch.done:
                take(1 if terminal.is_interactive else WAIT_SECONDS)
                if not quiet:
                    report.show_progress(len(batch.expected), batch.running)
    except (KeyboardInterrupt, BrokenPipeError, TmasterError) as error:
        goes_on = isinstance(error, TmasterError) or getattr(error, "exit_status", 0) == 128 + signal.SIGHUP
        try:
            if not goes_on:
                batch.close()
        except TmasterError:
            goes_on = True
        with contextlib.suppress(TmasterError, BrokenPipeError):
            take(0)
        with contextlib.suppress(BrokenPipeError):
            report.finish()
        report.summarise(f"Stopped waiting after {span(report.elapsed)}")
        if batch.running:
            terminal.note(
                f"Still running on {', '.join(fold_names(batch.running))}. Its returns: tmaster jobs show {jid}"
            )
        reported = set().union(*(names for status, names in report.minions.items() if status is not Status.SKIPPED))
        if goes_on:
            terminal.note(f"The rollout goes on in the master. `tmaster jobs halt {jid}` starts no more minions.")
        elif unreached := batch.expected - batch.running - reported:
            terminal.note(f"Never started on {', '.join(fold_names(unreached))}. To go on: tmaster jobs resume {jid}")
        raise
    report.finish()
    if not report.total:
        raise NoMinions("no minion answered")
    if not quiet:
        report.summarise(f"Rollout {jid}: {plural(report.total, 'minion')} in {span(report.elapsed)}")
    return exits.FAILED if has_halted else report.exit_status


def show(client: Client, view: dict[str, Any], args: argparse.Namespace, terminal: Terminal) -> int:
    """`view` is that of `Client.plan`."""
    jid, printer = view["jid"], ReturnPrinter(args, client.settings.opts, terminal)
    if view["kind"] == "rollout":
        report = JobReport(terminal, printer, group=args.group, static=True, hide_absent=True)
        for result in _results(client, view):
            report.add(result)
        report.finish()
        report.summarise(clean(f"Rollout {jid}: {view['fun']} by {view['user']}, {view['status']}"), silent="no return")
    else:
        has_succeeded = view["status"] == "succeeded"
        if printer.is_data:  # As the job cache has a runner's result, and with the plan beside it.
            stored = {name: view[name] for name in ("fun", "jid", "user", "status", "steps")} | {
                "fun_args": view["args"]
            }
            printer.print_data({view["master"]: stored | {"return": view["result"], "success": has_succeeded}})
        else:
            printer.print_call(view["result"], failed=not has_succeeded)
        terminal.note(
            "\n" + terminal.paint_note(clean(f"Orchestration {jid} by {view['user']}: {view['status']}"), "bold")
        )
        for step in view["steps"]:
            terminal.note(f"  {_line(terminal, step['status'], clean(step['id']))}")
    for sentence in _advice(view):
        terminal.note(sentence)
    return exits.OK if view["status"] == "succeeded" else exits.FAILED


def _results(client: Client, view: dict[str, Any]) -> Iterator[Result]:
    """Each minion's latest."""
    batch, latest = client.attach(view["jid"]), dict[str, Result]()
    while (found := batch.poll(0)) or not (batch.done or batch.is_current):
        latest |= {result.minion: result for result in found}
    for minion in batch.expected:
        if minion in batch.running:
            latest[minion] = Result(minion, Status.RUNNING)
        elif minion not in latest or (latest[minion].status is Status.SKIPPED and not batch.done):
            latest[minion] = Result(minion, Status.WAITING)
    return iter(latest.values())


def _advice(view: dict[str, Any]) -> Iterator[str]:
    jid = clean(view["jid"])
    for step in view["steps"]:
        if view["kind"] == "rollout" and step.get("comment"):
            yield f"{clean(step['comment'])}."
        elif at_work := [one for stage in step.get("stages", ()) for one in stage["minions"].get("running", ())]:
            yield f"At work on {', '.join(fold_names(at_work))}."
    actions = {"awaiting approval": "approve", "paused": "resume", "failed": "resume", "cancelled": "resume"}
    if view["status"] in actions and view["may_steer"]:
        yield f"To go on: tmaster jobs {actions[view['status']]} {jid}"


def _line(terminal: Terminal, status: str, text: str) -> str:
    return f"{terminal.paint_note(status.replace('_', ' ').ljust(14), _COLORS.get(status))}{text}"
