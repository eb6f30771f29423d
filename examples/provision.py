"""Enrols the hosts of an inventory, however many come at once, and applies each one's states.

    python examples/provision.py master.conf inventory.yaml

The inventory gives each id the fingerprint that `salt-call --local key.finger` prints there, and its pillar:

    web1:
      fingerprint: "9d:4f:..."
      pillar: {role: web}

A host whose key does not match stays pending. The exit status is 0 once every host has applied its states.
"""

import argparse
import contextlib
from pathlib import Path
from typing import Any

import yaml
from twisted.internet.defer import Deferred, TimeoutError
from twisted.internet.task import deferLater, react

from tmaster.client import MasterDown, Order
from tmaster.errors import ConfigError
from tmaster.services import MasterService

ROUND_SECONDS = 0.25  # Hosts that come within one round share one job.


class Provisioner:
    def __init__(self, master: MasterService, reactor: Any, inventory: dict[str, Any], patience: float) -> None:
        self.master = master
        self.reactor = reactor
        self.inventory = inventory
        self.patience = patience
        self.progress = dict.fromkeys(inventory, "waiting")
        master.add_pillar("inventory", self.pillar)
        master.add_runner("provision.progress", lambda: self.progress)

    def pillar(self, minion: str, so_far: dict[str, Any]) -> dict[str, Any]:
        return dict(self.inventory.get(minion, {}).get("pillar") or {})

    async def run(self) -> None:
        jobs: list[Deferred[None]] = []
        with contextlib.suppress(TimeoutError):
            await Deferred.fromCoroutine(self.enrol(jobs)).addTimeout(self.patience, self.reactor)
        for job in jobs:
            await job

    async def enrol(self, jobs: list[Deferred[None]]) -> None:
        """Looks at the keys once, and again a round after any host has tried to authenticate."""
        while True:
            with self.master.events("salt/auth") as sign_ins:
                if hosts := await self.master.keys.accept(self.awaited()):
                    self.report(dict.fromkeys(hosts, "accepted"))
                    jobs.append(Deferred.fromCoroutine(self.configure(hosts)))
                if not self.awaited():
                    return
                await anext(sign_ins)
            await deferLater(self.reactor, ROUND_SECONDS)

    async def configure(self, hosts: list[str]) -> None:
        # They have yet to authenticate again, so the master holds the job until each is there.
        job = await self.master.publish(Order(hosts, "state.apply", hold=self.patience))
        results = await self.master.results(job, timeout=self.patience)
        self.report({host: result.status.value for host, result in results.items()})

    def awaited(self) -> dict[str, str]:
        return {host: self.inventory[host]["fingerprint"] for host, step in self.progress.items() if step == "waiting"}

    def report(self, steps: dict[str, str]) -> None:
        self.progress |= steps
        for host, step in sorted(steps.items()):
            print(f"{host}: {step}", flush=True)


def read_inventory(path: Path) -> dict[str, Any]:
    try:
        hosts = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise SystemExit(f"cannot read the inventory: {error}") from None
    if not isinstance(hosts, dict):
        raise SystemExit(f"{path}: expected a map of hosts")
    for host, facts in hosts.items():
        if not isinstance(facts, dict) or not isinstance(facts.get("fingerprint"), str):
            raise SystemExit(f"{path}: {host!r} needs a fingerprint")
    return {str(host): facts for host, facts in hosts.items()}


async def main(reactor: Any, args: argparse.Namespace) -> None:
    try:
        master = MasterService(args.config, reactor)
        provisioner = Provisioner(master, reactor, read_inventory(args.inventory), args.patience)
        master.startService()
    except ConfigError as error:
        raise SystemExit(f"the master cannot start:\n{error}") from None
    reactor.addSystemEventTrigger("before", "shutdown", master.stopService)
    for transport, ports in master.ports.items():
        print(f"listening for {transport} on port {ports.request}", flush=True)
    try:
        await provisioner.run()
    except (MasterDown, StopAsyncIteration):
        print("interrupted")
    if left := {host: step for host, step in provisioner.progress.items() if step != "succeeded"}:
        raise SystemExit("not provisioned: " + ", ".join(f"{host} ({step})" for host, step in sorted(left.items())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", help="the master's config file")
    parser.add_argument("inventory", type=Path)
    parser.add_argument("--patience", type=float, default=600, help="seconds to wait for keys, and then for states")
    react(main, [parser.parse_args()])
