"""`salt-ssh` shares the master's folders and its bus, and speaks to no master."""

import getpass
from pathlib import Path

from suites.harness import Group, Lab, Site, contains, equal, write_tree
from suites.interop.groups.command import data, tmaster
from tests.ports import LOOPBACK, free_port, listening

ssh = Group("ssh", lambda lab: lab)


@ssh.scenario()
def salt_ssh_works_beside_the_master(lab: Lab) -> None:
    port, host_key, own_key = free_port(), lab.dir / "host", lab.dir / "own"
    for key in (host_key, own_key):
        lab.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).expect()
    Path("/run/sshd").mkdir(exist_ok=True)
    options = (
        f"ListenAddress={LOOPBACK}:{port}",
        f"AuthorizedKeysFile={own_key}.pub",
        "StrictModes=no",
        "PidFile=none",
    )
    options += ("Subsystem=sftp internal-sftp",)
    lab.spawn(["/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", "-h", host_key, *(f"-o{each}" for each in options)])
    lab.eventually(lambda: equal(listening(port), True, "whether sshd listens"))

    site = Site(lab)
    host = {
        "host": LOOPBACK,
        "port": port,
        "user": getpass.getuser(),
        "priv": own_key,
        "set_path": "/usr/bin:/bin",
        "thin_dir": lab.dir / "thin",
    }
    write_tree(site.master.config_dir, {"roster": {"box": host}})
    write_tree(site.master.pillars, {"top.sls": {"base": {"box": ["own"]}}, "own.sls": "word: hello"})
    write_tree(site.master.states, {"greet.sls": "{{ pillar.word }}: test.succeed_with_changes"})
    site.master.start()
    with site.events() as events:
        done = site.tool("salt-ssh", "--ignore-host-keys", "--out=json", "box", "state.apply", "greet").expect().json()
        jid = events.wait("salt/job/*/ret/box").data["jid"]
    equal([state["name"] for state in done["box"].values()], ["hello"])
    lab.eventually(lambda: equal(list(data(site, "runner", "jobs.lookup_jid", jid)), ["box"]))
    lab.eventually(lambda: contains(data(site, "runner", "jobs.list_jobs"), jid))
    lab.eventually(lambda: contains(tmaster(site, "jobs").expect().stdout, jid))
