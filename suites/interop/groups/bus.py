"""The event sockets with the tools of all three lines at once, and the batches that 3008 hands to the master."""

import json
from functools import partial

from suites.harness import Group, Lab, Site, contains, equal, holds
from suites.harness.stock import LINES
from tests.ports import free_port

MINIONS = ["a", "b", "c"]

# Polls as `salt` does, and starts only when the whole burst is on its way. Nothing else happens on the bus meanwhile.
BURST = """
import sys, time
import salt.config, salt.utils.event
opts = salt.config.client_config(sys.argv[1])
bus = salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=True)
while not (bus.fire_event({}, "ready") and bus.get_event(wait=1, tag="ready")):
    pass
heard = []
for size in (1, 100, 1000):
    for number in range(size):
        bus.fire_event({"return": "x" * 100}, f"salt/job/{size}/ret/{number}")
    count, deadline = 0, time.monotonic() + 20
    while count < size and time.monotonic() < deadline:
        if bus.get_event(wait=0.01, tag=f"salt/job/{size}/", no_block=True):
            count += 1
        else:
            time.sleep(0.01)
    heard.append(count)
print(heard)
"""


def prepare(lab: Lab, ipc_mode: str, minions: list[str]) -> Site:
    ports = {"tcp_master_pub_port": free_port(), "tcp_master_pull_port": free_port()}
    site = Site(lab, auto_accept=True, ipc_mode=ipc_mode, **ports)
    site.master.start()
    # A minion passes its return through its own event bus, which would trim it.
    site.enrol(*(site.minion(id, max_event_size=2**26) for id in minions))
    return site


def tools_of_every_line_get_returns(site: Site) -> None:
    arguments = ["-c", str(site.master.config_dir), "--out=json", "--timeout=60", "a", "test.echo"]
    running = {line: site.lab.spawn([site.lab.stock("salt", line), *arguments, f"line {line}"]) for line in LINES}
    for line, tool in running.items():
        equal(tool.finish(50).expect().json(), {"a": f"line {line}"})  # A stalled tool would wait out its timeout.


def bursts_do_not_stall_3007(site: Site) -> None:
    heard = site.lab.run(site.lab.stock("python", "3007"), "-I", "-c", BURST, site.master.config_dir / "master")
    equal(json.loads(heard.expect().stdout), [1, 100, 1000], "the events heard of each burst")


def group_for(ipc_mode: str, minions: list[str]) -> Group[Site]:
    group = Group("bus", partial(prepare, ipc_mode=ipc_mode, minions=minions))
    group.scenario(prefix=f"{ipc_mode}_", stock_fails="it has one framing for all")(tools_of_every_line_get_returns)
    group.scenario(prefix=f"{ipc_mode}_", stock_fails="it sends no filler")(bursts_do_not_stall_3007)
    return group


over_tcp = group_for("tcp", MINIONS[:1])
over_ipc = group_for("ipc", MINIONS)


def tool_of_3008(site: Site, program: str, *args: str) -> str:
    return site.lab.run(site.lab.stock(program, "3008"), "-c", site.master.config_dir, *args).expect().stdout


def start_batch(site: Site, *args: str) -> str:
    printed = tool_of_3008(site, "salt", "--async", "--timeout=60", "--batch=1", *args)
    contains(printed, "Executed batch command with job ID: ")
    return printed.split()[-1]


@over_ipc.scenario()
def large_return_is_trimmed_on_the_bus_and_whole_in_the_cache(site: Site) -> None:
    with site.events() as events:
        jid = site.submit("a", "cmd.run", "head -c 50000000 /dev/zero | tr '\\0' x", "output_loglevel=quiet")
        holds(events.wait(f"salt/job/{jid}/ret/a").data, {"return": "VALUE_TRIMMED", "retcode": 0})
    equal(len(site.runner("jobs.lookup_jid", jid)["a"]), 50_000_000, "the length of the stored return")


@over_ipc.scenario()
def async_batch_runs_one_at_a_time(site: Site) -> None:
    with site.events() as events:
        jid = start_batch(site, "*", "test.echo", "in turn")
        holds(events.wait(f"salt/batch/{jid}/complete").data, {"completed": 3, "failed": 0})
        equal([event.tag.split("/")[3] for event in events.seen(f"salt/job/{jid}/[nr]e*")], ["new", "ret"] * 3)
    equal(site.runner("jobs.lookup_jid", jid), dict.fromkeys(MINIONS, "in turn"))


@over_ipc.scenario()
def async_batch_outlasts_a_restart(site: Site) -> None:
    gate = site.lab.dir / "gate"
    jid = start_batch(
        site, "*", "cmd.run", f"for i in $(seq 600); do test -e {gate} && break; sleep 0.1; done; echo ok"
    )
    site.master.restart()
    site.wait_for_ping(*MINIONS)  # A minion of 3008 drops a return that it makes while it reconnects.
    gate.touch()

    def finished() -> None:
        status = json.loads(tool_of_3008(site, "salt-run", "--out=json", "batch.status", jid))
        holds(status, {"completed": 3, "failed": 0, "pending": 0})

    site.lab.eventually(finished)
    equal(site.runner("jobs.lookup_jid", jid), dict.fromkeys(MINIONS, "ok"))
