"""Jobs reach stock minions whatever happens to keys and to the master: bursts of deletions, holds, restarts."""

import os
import signal
from pathlib import Path

from suites.harness import Group, Lab, Site, Skip, equal, write_tree

LINES = {"old": "3006", "middle": "3007", "new": "3008"}


def prepare(lab: Lab) -> Site:
    if lab.options.master_command is None:
        raise Skip("salt-master makes none of these promises")
    site = Site(lab)
    site.master.start()
    site.enrol(*(site.minion(id, line, grains={"fleet": "yes"}) for id, line in LINES.items()))
    return site


delivery = Group("delivery", prepare)


def mark(site: Site, name: str, *target: str) -> Path:
    """Publishes a job that appends each minion's id to a file."""
    trace = site.lab.dir / name
    trace.touch()
    site.submit(*target, "cmd.run", f"echo {{{{ grains.id }}}} >> {trace}", "template=jinja")
    return trace


def expect_runs(site: Site, trace: Path, *ids: str) -> None:
    site.lab.eventually(lambda: equal(sorted(trace.read_text().split()), sorted(ids), f"who ran {trace.name}"))


def add_and_delete_a_key(site: Site, id: str) -> None:
    write_tree(site.master.pki_dir / "minions", {id: site.minions["old"].public_key})
    site.delete(id)


@delivery.scenario()
def a_stream_of_deletions_costs_no_job(site: Site) -> None:
    traces = []
    for number in range(6):
        add_and_delete_a_key(site, f"host-{number}")
        traces.append(mark(site, f"stream-{number}", *(("--grain", "fleet:yes") if number % 2 else ("*",))))
    site.wait_for_ping(*LINES)
    for trace in traces:
        expect_runs(site, trace, *LINES)


@delivery.scenario()
def a_deleted_minion_runs_no_later_job(site: Site) -> None:
    with site.minion("gone", grains={"fleet": "yes"}) as gone:
        site.wait_for_key("gone", "pending")
        site.accept("gone")
        site.wait_until_ready(gone)
        (site.master.pki_dir / "minions/gone").unlink()
        trace = mark(site, "after-deletion", "--compound", "G@fleet:yes and not nobody")
        expect_runs(site, trace, *LINES)
        site.wait_for_ping(*LINES)
        expect_runs(site, trace, *LINES)


@delivery.scenario()
def a_frozen_minion_gets_what_two_rotations_cost_it(site: Site) -> None:
    pids = [int((minion.root / "var/run/salt-minion.pid").read_text()) for minion in site.minions.values()]
    with site.events() as events:
        add_and_delete_a_key(site, "first")
        events.wait("key")
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        trace = mark(site, "frozen", "*")
        with site.events() as events:
            add_and_delete_a_key(site, "second")
            events.wait("key")
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
    expect_runs(site, trace, *LINES)


@delivery.scenario()
def a_held_job_outlasts_the_minion_and_the_master(site: Site) -> None:
    site.minions["old"].stop()
    site.minions["new"].stop()
    trace = mark(site, "held", "--metadata={hold: 600}", "--grain", "fleet:yes")
    expect_runs(site, trace, "middle")
    site.master.restart()
    for _ in range(2):
        for id in ("old", "new"):
            site.minions[id].stop()
            site.minions[id].start()
        site.wait_for_ping(*LINES)
        expect_runs(site, trace, *LINES)


@delivery.scenario()
def idle_minions_are_present_again_after_a_restart(site: Site) -> None:
    site.wait_for_ping(*LINES)
    site.master.configure(presence_events=True, loop_interval=2)
    site.master.restart()
    with site.events() as events:
        events.wait("salt/presence/present", present=sorted(LINES))
        equal(site.salt("*", "test.ping"), dict.fromkeys(LINES, True))
        equal(events.seen("key"), [], "the rotations")
