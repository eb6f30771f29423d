"""The example application, which embeds a master, with stock minions."""

import sys
from pathlib import Path

from suites.harness import Group, Lab, Site, Skip, contains, equal, write_tree

APPLICATION = Path(__file__).resolve().parents[3] / "examples/provision.py"
STATES = {
    "top.sls": {"base": {"*": ["role"]}},
    "role.sls": """
        {{ opts['root_dir'] }}/role:
          file.managed:
            - contents: {{ pillar['role'] }}
    """,
}
LINES = {"web": "3008", "db": "3006", "cache": "3007"}


def prepare(lab: Lab) -> Site:
    if lab.options.master_command is None:
        raise Skip("this group needs tmaster")
    site = Site(lab)
    write_tree(site.master.states, STATES)
    return site


embedding = Group("embedding", prepare)


@embedding.scenario()
def the_application_provisions_hosts_of_every_line(site: Site) -> None:
    lab, hosts = site.lab, [site.minion(id, line) for id, line in LINES.items()]
    site.launch(*hosts)
    inventory = {}
    for host in hosts:
        lab.eventually(lambda host=host: equal((host.pki_dir / "minion.pub").exists(), True, "a key pair"))
        inventory[host.id] = {"fingerprint": host.call("--local", "key.finger"), "pillar": {"role": f"a {host.id}"}}
    file = write_tree(lab.dir, {"inventory": inventory}) / "inventory"
    argv = [sys.executable, APPLICATION, site.master.config_dir, file, f"--patience={lab.options.patience}"]
    printed = lab.spawn(argv, as_caller=True).finish(3 * lab.options.patience).expect().stdout
    for host in hosts:
        contains(printed, f"{host.id}: succeeded")
        equal((host.root / "role").read_text(), f"a {host.id}\n")
    equal(site.keys()["accepted"], sorted(LINES))
