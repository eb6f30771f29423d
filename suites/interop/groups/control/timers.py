"""What the master does as time passes: presence and its own schedule."""

from collections.abc import Iterator
from contextlib import contextmanager

from suites.harness import Minion, Site, equal, holds

from .setup import control


@contextmanager
def visitor(site: Site, id: str) -> Iterator[Minion]:
    """A minion that is gone afterwards, key and all."""
    try:
        with site.minion(id) as minion:
            yield minion
    finally:
        (site.master.pki_dir / "minions" / id).unlink(missing_ok=True)


@control.scenario()
def presence_reports_a_new_minion(site: Site) -> None:
    with site.events() as events, visitor(site, "laptop"):
        events.wait("salt/presence/change", lambda data: "laptop" in data["new"])
        events.wait("salt/presence/present", lambda data: sorted(data["present"]) == ["db", "laptop", "web"])


@control.scenario(stock_fails="over zeromq it judges presence by IP address, which these minions share")
def presence_reports_a_lost_minion(site: Site) -> None:
    with site.events() as events, visitor(site, "tablet") as tablet:
        events.wait("salt/presence/change", lambda data: "tablet" in data["new"])
        tablet.stop()
        events.wait("salt/presence/change", lambda data: "tablet" in data["lost"], seconds=15)


@control.scenario(stock_fails="over tcp a scheduled runner dies of a RecursionError")
def schedule_runs_a_runner(site: Site) -> None:
    job = {"function": "event.send", "args": ["clock/tick"], "kwargs": {"data": {"from": "schedule"}}, "seconds": 3}
    site.master.configure(schedule={"tick": job})
    site.master.restart()
    with site.events() as events:
        holds(events.wait("clock/tick").data, {"from": "schedule"})
        site.lab.eventually(lambda: equal(len(events.seen("clock/tick")) >= 2, True, "it ran again"))
