"""`tmaster jobs`"""

import argparse
import contextlib
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from tmaster.client import CallFailed, Client, NoSuchJob, Order, Result, Status
from tmaster.client.jobs import result_of
from tmaster.errors import AuthorizationError, TmasterError
from tmaster.sansio.find_job import FIND_JOB

from . import exits, runs
from .output.printer import ReturnPrinter, print_value
from .output.summaries import call_line, functions_in, outcome_counts, print_jobs, short_target, started
from .output.text import Cell, fold_names, natural_order, print_table, span
from .parser import UsageError, count, duration, refuse_flags
from .report import JobReport
from .session import ALL_FORMATS, add_common_flags, connect
from .terminal import Terminal, clean

_LISTED = 20
_FOLLOW_SECONDS = 1
_DONE = {"pause": "Paused", "resume": "Resumed", "approve": "Approved", "halt": "Halted", "cancel": "Cancelled"}
_SEARCHED_AT_MOST = 10_000
_FILTERS = ("minion", "user", "since", "failed")
_MASTERS_OWN = ("runner.", "wheel.")
_SILENCES = {"away": Status.AWAY, "held": Status.HELD, "at_work": Status.RUNNING, "lost": Status.LOST}
_NO_RESULT = "no result"

_EXAMPLES = """examples:
  tmaster jobs -n 50 --function 'state.*'
  tmaster jobs --minion web1 --since 1d
  tmaster jobs show                  # the latest job
  tmaster jobs show 20260102030405678901 --group
  tmaster jobs show 20260102030405678901 --follow
  tmaster jobs runs                  # orchestrations and rollouts that have not ended
  tmaster jobs held
  tmaster jobs cancel 20260102030405678901"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [list | show [JID] | held | runs | pause|resume|approve|halt|cancel JID ...] [FLAGS]"
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("action", nargs="?", default="list", choices=tuple(_ACTIONS), metavar="ACTION", help="list if absent")
    add("jids", metavar="JID", nargs="*", help="the id of a job")
    add("-n", "--count", type=count, metavar="N", help=f"list: the latest N jobs ({_LISTED})")
    add("--function", metavar="GLOB", help="list: only jobs of these functions")
    add("--minion", metavar="ID", help="list: only jobs that reached this minion, with its outcome")
    add("--user", metavar="NAME", help="list: only this user's jobs")
    add("--since", type=duration, metavar="TIME", help="list: only jobs of the last 90m or 2d, and all of those")
    add("--failed", action="store_true", help="list: only jobs that failed somewhere")
    add("--all", action="store_true", help="list: also calls of runners and the wheel")
    add("-g", "--group", action="store_true", help="show: print identical answers once")
    add("-f", "--follow", action="store_true", help="show: wait for its end, and tell of each step on the way")
    add_common_flags(parser, ALL_FORMATS)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    if args.action != "list":
        refuse_flags(args, ("count", "function", "all", *_FILTERS), "goes with list")
    if args.action != "show":
        refuse_flags(args, ("group", "follow", "state_output", "state_verbose"), "goes with show")
    if args.action in _DONE and not args.jids:
        raise UsageError(f"name the jobs to {args.action}; `tmaster jobs runs` and `tmaster jobs held` list some")
    if args.action not in _DONE and len(args.jids) > (args.action == "show"):
        raise UsageError(f"too many job ids for {args.action}")
    return _ACTIONS[args.action](connect(args, terminal), args, terminal)


def _list(client: Client, args: argparse.Namespace, terminal: Terminal) -> int:
    is_filtered = any(getattr(args, name) is not None and getattr(args, name) is not False for name in _FILTERS)
    jobs = _recorded(client, args) if is_filtered else _cached(client, args)
    if args.out:
        print_value(terminal, list(map(_as_salt_lists, jobs)), args.out)
    elif jobs:
        print_jobs(terminal, jobs)
    else:
        terminal.note("No jobs.")
    if len(jobs) == _SEARCHED_AT_MOST:
        terminal.note(f"These are only the latest {_SEARCHED_AT_MOST:,}.")
    return exits.OK


def _recorded(client: Client, args: argparse.Namespace) -> list[dict[str, Any]]:
    since, limit = (None, _LISTED) if args.since is None else (int(args.since), _SEARCHED_AT_MOST)
    asked = {"minion": args.minion, "user": args.user and [args.user], "failed": args.failed, "function": args.function}
    limit = min(args.count or limit, _SEARCHED_AT_MOST)
    return list(reversed(client.runner("record.jobs", **asked, since=since, runners=args.all, limit=limit)))


def _cached(client: Client, args: argparse.Namespace) -> list[dict[str, Any]]:
    """These may come from an external job cache, and need only the right `@jobs`. The record adds their outcomes."""
    jobs, known = _latest(client, args.count or _LISTED, args.function or "*", with_masters_own=args.all), {}
    with contextlib.suppress(AuthorizationError, CallFailed):
        if jids := [job["JID"] for job in jobs]:
            known = {job["jid"]: job for job in client.runner("record.jobs", jids=jids, limit=len(jids))}
    return [
        {"user": job.get("User"), "arg": job.get("Arguments")}
        | known.get(job["JID"], {})
        | {"jid": job["JID"], "fun": job.get("Function"), "target": job.get("Target", ""), "listed": job}
        | ({"arg": job["Arguments"]} if job.get("Arguments") else {})
        for job in jobs
    ]


def _as_salt_lists(job: dict[str, Any]) -> dict[str, Any]:
    names = {"JID": "jid", "Function": "fun", "Arguments": "arg", "Target": "target", "User": "user"}
    listed = job.get("listed") or {name: job[ours] for name, ours in names.items()}
    more = {name.capitalize(): job[name] for name in ("origin", "parent", "verdict") if name in job}
    return listed | more | {"Outcome": outcome_counts(job)}


def _latest(client: Client, wanted: int, pattern: str, *, with_masters_own: bool) -> list[dict[str, Any]]:
    """Oldest first. It looks further back until it has enough."""
    asked = wanted * 5
    while True:
        jobs = client.runner("jobs.list_jobs_filter", asked)
        found = [
            job
            for job in sorted(jobs, key=lambda job: job["JID"])
            if any(fnmatchcase(name, pattern) for name in functions_in(job.get("Function")))
            and (with_masters_own or not _is_call(job))
        ]
        if len(found) >= wanted or len(jobs) < asked or asked >= _SEARCHED_AT_MOST:
            return found[-wanted:]
        asked = min(asked * 10, _SEARCHED_AT_MOST)


def _show(client: Client, args: argparse.Namespace, terminal: Terminal) -> int:
    jids = args.jids or [job["JID"] for job in _latest(client, 1, "*", with_masters_own=False)]
    if not jids:
        raise TmasterError("there are no jobs")
    jid = jids[0]
    with contextlib.suppress(NoSuchJob):
        if args.follow:
            runs.follow(client, jid, terminal)
        return runs.show(client, client.plan(jid), args, terminal)
    try:
        job, silent = _look_up(client, jid)
    except NoSuchJob:
        with contextlib.suppress(AuthorizationError, CallFailed):
            if summary := client.runner("record.job", jid=jid):
                return _show_summary(summary, args, terminal)
        raise
    while args.follow and _is_under_way(client, jid, job, silent):
        job, silent = _look_up(client, jid)
    printer = ReturnPrinter(args, client.settings.opts, terminal)
    report = JobReport(terminal, printer, group=args.group, static=True, hide_absent=True)
    if _is_call(job) and job["Result"]:
        for master, answer in job["Result"].items():
            report.add_call(result_of(master, jid, answer))
    else:
        for result in _results(client, jid, job):
            report.add(result)
        report.finish()
    call = call_line(job.get("Function"), job.get("Arguments"), longest_word=60)
    origin = f"on {short_target(job.get('Target', ''))} by {job.get('User')}, {started(jid)}"
    report.summarise(clean(f"Job {jid}: {call} {origin}"), silent=silent)
    if silent is _NO_RESULT:
        terminal.note("This master is not running it: it was killed, unless `salt-run` or another master runs it.")
    return report.exit_status


def _show_summary(job: dict[str, Any], args: argparse.Namespace, terminal: Terminal) -> int:
    if args.out:
        print_value(terminal, job, args.out)
    else:
        print_jobs(terminal, [job])
        for verdict in outcome_counts(job):
            names = fold_names(name for name, own in job["minions"].items() if (own or "no_return") == verdict)
            terminal.print(f"  {verdict.replace('_', ' '):<14}{', '.join(names)}")
    terminal.note("Its returns have left the job cache.")
    return exits.FAILED if job["failed"] or job["no_return"] else exits.OK


def _look_up(client: Client, jid: str) -> tuple[dict[str, Any], str]:
    """The job, and what to say of those that have not returned."""
    job = client.runner("jobs.list_job", jid)
    silent = "no return yet"
    if not job["Result"] and ("Function" not in job or _is_call(job)):
        with contextlib.suppress(AuthorizationError):
            for running in client.runner("jobs.master"):
                if running["jid"] == jid:
                    master = client.settings.opts.get("id", "the master")
                    facts = {"Function": running["fun"], "User": running["user"], "Target": master, "Minions": [master]}
                    return facts | job, "still running"
            job, silent = client.runner("jobs.list_job", jid), _NO_RESULT  # It may have ended just now.
    if "Function" not in job and not job["Result"]:
        raise NoSuchJob(f"there is no job {jid!r}; it may have expired")
    return job, "no return yet" if job["Result"] or not _is_call(job) else silent


def _is_under_way(client: Client, jid: str, job: dict[str, Any], silent: str) -> bool:
    """It takes a moment, and is true once more after the last minion has ended, for its return to be stored."""
    owing = sorted(set(job.get("Minions") or ()) - job["Result"].keys())
    if not owing or silent is _NO_RESULT:
        return False
    time.sleep(_FOLLOW_SECONDS)
    if _is_call(job) or any(answer.ok and answer.value for answer in client.follow(Order(owing, FIND_JOB, [jid]))):
        return True
    return len(client.runner("jobs.list_job", jid)["Result"]) > len(job["Result"])


def _is_call(job: dict[str, Any]) -> bool:
    return str(job.get("Function")).startswith(_MASTERS_OWN)


def _results(client: Client, jid: str, job: dict[str, Any]) -> Iterator[Result]:
    answers = job["Result"]
    yield from (result_of(minion, jid, answer) for minion, answer in answers.items())
    unanswered = set(job.get("Minions") or ()) - answers.keys()
    try:
        held = [one for one in client.runner("held.list") if one["jid"] == jid] if unanswered else []
    except AuthorizationError:
        held = []
    held_for = set(held[0]["minions"] if held else ())
    why: dict[str, str] = {}
    with contextlib.suppress(AuthorizationError, CallFailed):
        why = client.runner("master.silent", jid=jid) if unanswered - held_for and not _is_call(job) else {}
    for minion in unanswered:
        yield Result(minion, Status.HELD if minion in held_for else _SILENCES.get(why.get(minion, ""), Status.SILENT))


def _held(client: Client, args: argparse.Namespace, terminal: Terminal) -> int:
    jobs = sorted(client.runner("held.list"), key=lambda job: natural_order(job["jid"]))
    if args.out:
        print_value(terminal, jobs, args.out)
    elif jobs:
        rows: list[list[Cell]] = [
            [
                (job["jid"], "cyan"),
                str(job["user"]),
                ",".join(functions_in(job["fun"])),
                span(job["expires"] - time.time()),
                ", ".join(fold_names(job["minions"])),
            ]
            for job in jobs
        ]
        print_table(terminal, ("jid", "user", "function", "expires in", "held for"), rows, cut=True)
    else:
        terminal.note("No held jobs.")
    return exits.OK


def _open_runs(client: Client, args: argparse.Namespace, terminal: Terminal) -> int:
    found = client.open_runs()
    if args.out:
        print_value(terminal, found, args.out)
    elif found:
        rows: list[list[Cell]] = [
            [
                (one["jid"], "cyan"),
                str(one["user"]),
                one["status"],
                f"{one['done']}/{one['total']}",
                call_line(one["fun"], one["args"]),
            ]
            for one in found
        ]
        print_table(terminal, ("jid", "user", "status", "done", "function"), rows, cut=True)
    else:
        terminal.note("No orchestration or rollout is open.")
    return exits.OK


def _steer(client: Client, args: argparse.Namespace, terminal: Terminal) -> int:
    done = {}
    for jid in dict.fromkeys(args.jids):
        try:
            answer = client.steer(jid, args.action)
            if answer["kind"] == "job" and not (answer["killed"] or answer["was_held"]):
                unheard = (
                    f"; {', '.join(fold_names(answer['no_answer']))} did not answer" if answer["no_answer"] else ""
                )
                raise CallFailed(f"job {jid!r} is not held, and no minion is at work on it{unheard}")
        except CallFailed as error:
            terminal.error(str(error))
            done[jid] = False
            continue
        done[jid] = True
        if not args.out:
            terminal.print(f"{_DONE[args.action]} {clean(jid)}")
        for label, name in (("Killed on", "killed"), ("No answer from", "no_answer")):
            if answer.get(name):
                terminal.note(f"{label} {', '.join(fold_names(answer[name]))}.")
    if args.out:
        print_value(terminal, done, args.out)
    return exits.OK if all(done.values()) else exits.FAILED


_ACTIONS = {"list": _list, "show": _show, "held": _held, "runs": _open_runs, **dict.fromkeys(_DONE, _steer)}
