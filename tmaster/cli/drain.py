"""`tmaster drain`"""

import argparse
import time

from tmaster.client import Client

from . import exits
from .output.printer import print_value
from .output.text import fold_names, plural, span
from .parser import duration, refuse_flags
from .session import add_common_flags, connect
from .terminal import Terminal, clean

_ASK_SECONDS = 1
_DEADLINE_SECONDS = 600
_KEPT_SECONDS = 900  # After the last question. A drain that no restart follows ends by itself.
_ENDURING = ("runner.state.", "runner.master.", "runner.jobs.")  # They outlast the restart, or only look.

ByJob = dict[str, set[str]]

_EXAMPLES = """examples:
  tmaster drain --deadline 5m && systemctl restart tmaster
  tmaster drain --cancel"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("--deadline", type=duration, metavar="TIME", help="how long to wait for running jobs (10m)")
    parser.add_argument("--cancel", action="store_true", help="end the drain, and send the jobs that it has held")
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    client = connect(args, terminal)
    if args.cancel:
        refuse_flags(args, ["deadline", "out"], "does not go with --cancel")
        client.runner("master.drain", 0)
        terminal.note("The drain has ended.")
        return exits.OK
    deadline = time.monotonic() + (_DEADLINE_SECONDS if args.deadline is None else args.deadline)
    seen: ByJob = {}
    running, silent = _ask(client, None)
    while running and time.monotonic() < deadline:
        for jid, minions in running.items():
            seen.setdefault(jid, set()).update(minions)
        busy = set[str]().union(*running.values())
        left = span(deadline - time.monotonic())
        terminal.show_progress(
            f"Waiting for {plural(len(running), 'job')}, on {plural(len(busy), 'minion')}; {left} left"
        )
        time.sleep(_ASK_SECONDS)
        before, (running, unheard) = running, _ask(client, sorted(busy))
        for jid, minions in before.items():  # A minion that is too busy to answer has not finished.
            if still := minions.intersection(unheard):
                running.setdefault(jid, set()).update(still)
    time.sleep(_ASK_SECONDS)  # A minion no longer lists a job while it sends the return.
    lost = {jid: gone for jid, minions in seen.items() if (gone := minions & _lost(client, jid))}
    if args.out:
        lists = {
            name: {jid: sorted(found[jid]) for jid in found} for name, found in (("running", running), ("lost", lost))
        }
        print_value(terminal, lists | {"silent": silent}, args.out)
    for label, found in (("is still running on", running), ("has ended without a return from", lost)):
        for jid, minions in found.items():
            terminal.note(f"Job {clean(jid)} {label} {', '.join(fold_names(minions))}.")
    if silent:
        terminal.note(f"No answer from {', '.join(fold_names(silent))}.")
    outcome = "The deadline has passed" if running else "Drained"
    terminal.note(
        f"{outcome}. New jobs are held until a restart or `tmaster drain --cancel`, for {span(_KEPT_SECONDS)} at most."
    )
    return exits.FAILED if running else exits.OK


def _ask(client: Client, minions: list[str] | None) -> tuple[ByJob, list[str]]:
    found, running = client.runner("master.drain", _KEPT_SECONDS, minions), ByJob()
    for minion, jids in found["running"].items():
        for jid in jids:
            running.setdefault(jid, set()).add(minion)
    for call in client.runner("jobs.master"):
        if not call["fun"].startswith(_ENDURING):
            running[call["jid"]] = {"the master"}
    return running, list(found["silent"])


def _lost(client: Client, jid: str) -> set[str]:
    return {minion for minion, why in client.runner("master.silent", jid=jid).items() if why == "lost"}
