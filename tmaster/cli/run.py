"""`tmaster run`"""

import argparse
import shlex

from tmaster.client import Client, NoMinions, Order, Rollout, Status
from tmaster.client.following import Run
from tmaster.errors import BadMessage, TmasterError
from tmaster.sansio.arguments import parse_arguments, parse_value, split_arguments, with_keywords

from . import exits
from .output.printer import ReturnPrinter, print_value
from .output.text import fold_names, natural_order, plural, span
from .parser import UsageError, duration, refuse_flags
from .report import JobReport
from .runs import print_jid, watch_rollout
from .session import ALL_FORMATS, add_common_flags, connect
from .signals import Interrupted, interruptible
from .targets import add_target_flags, preview, target_of
from .terminal import Terminal, clean

_FRAME_SECONDS = 0.1
_BATCH_FLAGS = ("batch_wait", "max_failures", "failhard", "health", "approve")
_WAITING_FLAGS = ("group", "static", "hide_timeout")

_EXAMPLES = """examples:
  tmaster run '*' test.ping
  tmaster run -G os:Debian pkg.version openssl --group
  tmaster run 'web*' state.apply nginx test=True --batch 10% --max-failures 2
  tmaster run 'web*' state.apply --batch 1,10%,50% --health 'service.status nginx' --approve --async
  tmaster run 'laptop*' state.apply --hold 2d"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] TARGET FUNCTION [ARG ...] [KEY=VALUE ...]"
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("target", metavar="TARGET", help="the minions")
    add("function", metavar="FUNCTION", nargs="?", help="module.function, or several with commas between them")
    add("words", metavar="ARG", nargs="*", help="read as YAML; put -- before one that starts with a dash")
    add(
        "-t",
        "--timeout",
        type=duration,
        metavar="TIME",
        help="how long to wait before asking a minion if it is at work",
    )
    add("--preview", "--preview-target", action="store_true", help="list the target's minions, and run nothing")
    add("--async", dest="async_", action="store_true", help="print the job's id, and do not wait")
    add("--hold", type=duration, metavar="TIME", help="keep the job for minions that are away: 90s, 15m, 2h, 1d")
    add("-g", "--group", action="store_true", help="print identical answers once, at the end")
    add("-s", "--static", action="store_true", help="print all answers at the end, as one document")
    add("-q", "--quiet", action="store_true", help="no progress bar and no summary")
    add("--hide-timeout", action="store_true", help="print no entry for minions that did not answer")
    add_target_flags(parser)
    add = parser.add_argument_group("batches").add_argument
    add(
        "-b",
        "--batch",
        "--batch-size",
        metavar="N",
        help="run on N minions at a time, or N%%; or in stages: 1,10%%,50%%",
    )
    add("--batch-wait", type=duration, metavar="TIME", help="pause between stages, or else after each minion")
    add("--max-failures", metavar="N", help="start no more once more than N, or N%%, have failed")
    add("--failhard", action="store_true", help="the same as --max-failures 0")
    add("--health", metavar="CALL", help="a function and its arguments, which must succeed on a stage before the next")
    add("--approve", action="store_true", help="each further stage waits for `tmaster jobs approve`")

    add = parser.add_argument_group("the job").add_argument
    add("--metadata", metavar="MAP", help="kept with the job and its returns: '{ticket: 12}'")
    add("--return", dest="returner", default="", metavar="NAMES", help="returners that the minions also send to")
    add("--no-parse", default="", metavar="KEYS", help="keywords whose values stay text, with commas between them")
    add("--args-separator", default=",", metavar="TEXT", help="between the arguments of several functions (,)")
    add_common_flags(parser, ALL_FORMATS)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    _check_flags(args)
    if args.preview:
        return _preview(connect(args, terminal), args, terminal)
    order = _order_of(args)
    client = connect(args, terminal)
    if args.batch is not None:
        return _roll_out(client, order, args, terminal)
    if args.async_:
        return _submit(client, order, args, terminal)
    printer = ReturnPrinter(args, client.settings.opts, terminal)
    report = JobReport(terminal, printer, group=args.group, static=args.static, hide_absent=args.hide_timeout)
    with interruptible() as signals, client.follow(order, timeout=args.timeout) as job:
        try:
            _watch(job, report, args, signals)
        except (KeyboardInterrupt, TmasterError):
            for result in job.finish_early():
                report.add(result)
            report.finish()
            _take_leave(job, report, terminal)
            raise
        report.finish()
    if not report.total:
        raise NoMinions("no minion answered")
    if not args.quiet:
        _summarise(job, report, terminal)
    return report.exit_status


def _check_flags(args: argparse.Namespace) -> None:
    if args.function is None and not args.preview:
        raise UsageError("name a target and a function, as in: tmaster run '*' test.ping")
    if args.batch is None:
        refuse_flags(args, _BATCH_FLAGS, "needs --batch")
    if args.failhard:
        refuse_flags(args, ["max_failures"], "contradicts --failhard")
    if args.async_:
        refuse_flags(
            args,
            (*_WAITING_FLAGS, *(() if args.batch else ["timeout"])),
            "does not go with --async, which waits for nothing",
        )
    if args.hold == 0:
        raise UsageError("--hold needs a time above zero")
    if not args.args_separator:
        raise UsageError("--args-separator cannot be empty")


def _order_of(args: argparse.Namespace) -> Order:
    metadata = {} if args.metadata is None else parse_value(args.metadata)
    if not isinstance(metadata, dict):
        raise UsageError("--metadata takes a map, such as '{ticket: 12}'")
    order = Order(
        target_of(args),
        args.function,
        target_type=args.kind,
        delimiter=args.delimiter,
        hold=args.hold,
        metadata=metadata,
        returner=args.returner,
    )
    verbatim, functions = args.no_parse.split(","), args.function.split(",")
    for function in functions:
        if not all(function.partition(".")):
            hint = "; if the shell expanded the target, put it in quotes" if args.words else ""
            raise UsageError(f"{function!r} is not of the form module.function{hint}")
    if len(functions) > 1:
        try:
            lists = split_arguments(len(functions), args.words, args.args_separator, verbatim)
        except BadMessage as error:
            raise UsageError(str(error)) from None
        return order._replace(function=functions, args=lists)
    positional, keywords = parse_arguments(args.words, verbatim)
    return order._replace(args=positional, kwargs=keywords)


def _roll_out(client: Client, order: Order, args: argparse.Namespace, terminal: Terminal) -> int:
    try:
        function, *words = shlex.split(args.health or "") or [""]
        health = [function, *with_keywords(*parse_arguments(words))] if args.health is not None else []
        rollout = Rollout(
            args.batch, 0 if args.failhard else args.max_failures, args.batch_wait or 0, health, args.approve
        )
        printer = ReturnPrinter(args, client.settings.opts, terminal)
        with interruptible() as early_signals:  # Else nobody would know the jid by which to stop it.
            jid = client.roll_out(order, rollout, timeout=args.timeout)
    except ValueError as error:
        raise UsageError(f"--batch: {error}") from None
    if args.async_:
        print_jid(terminal, jid, args.out)
        return exits.OK
    report = JobReport(terminal, printer, group=args.group, static=args.static, hide_absent=args.hide_timeout)
    return watch_rollout(client.attach(jid), report, terminal, early_signals, quiet=args.quiet)


def _watch(job: Run, report: JobReport, args: argparse.Namespace, signals: list[Interrupted]) -> None:
    draw_at = 0.0
    while not job.done:
        if signals:
            raise signals[0]
        for result in job.poll(_FRAME_SECONDS):
            report.add(result)
        if not args.quiet and report.elapsed >= draw_at:
            report.show_progress(len(job.expected), job.running)
            draw_at = report.elapsed + _FRAME_SECONDS


def _summarise(job: Run, report: JobReport, terminal: Terminal) -> None:
    report.summarise(f"Job {clean(job.jobs[0].jid)}: {plural(report.total, 'minion')} in {span(report.elapsed)}")
    if report.minions[Status.HELD]:
        jid = clean(job.jobs[0].jid)
        terminal.note(f"Later: `tmaster jobs show {jid}`, or `tmaster jobs cancel {jid}`.")


def _take_leave(job: Run, report: JobReport, terminal: Terminal) -> None:
    report.summarise(f"Stopped waiting after {span(report.elapsed)}")
    if job.running:
        names = ", ".join(fold_names(job.running))
        terminal.note(f"Still running on {names}. Its returns: tmaster jobs show {clean(job.jobs[0].jid)}")


def _submit(client: Client, order: Order, args: argparse.Namespace, terminal: Terminal) -> int:
    job = client.publish(order)
    if args.out:
        print_value(terminal, job._asdict(), args.out)
    else:
        terminal.print(f"Executed command with job ID: {clean(job.jid)}")
    for label, minions in {
        "Held for" if order.hold else "Not connected:": job.away,
        "No accepted key:": job.missing,
    }.items():
        if minions and not args.quiet:
            terminal.note(f"{label} {', '.join(fold_names(minions))}")
    return exits.OK


def _preview(client: Client, args: argparse.Namespace, terminal: Terminal) -> int:
    found = preview(client, args)
    minions = sorted(found["minions"], key=natural_order)
    print_value(terminal, minions, args.out)
    away = set(minions).difference(found["connected"])
    if not args.quiet:
        terminal.note(f"The target has {plural(len(minions), 'minion')}. Nothing was run.")
        for label, names in {"Not connected": away, "No accepted key": found["missing"]}.items():
            if names:
                terminal.note(f"{terminal.paint_note(label, 'yellow')}: {', '.join(fold_names(names))}")
    return exits.OK if minions else exits.NO_MATCH
