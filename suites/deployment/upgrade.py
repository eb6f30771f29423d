"""The last release hands over to this checkout, on files and on PostgreSQL. It is taken from the git history."""

import shlex
import subprocess
from pathlib import Path

from suites.cluster import postgres
from suites.harness import READY, Group, Lab, Site, contains, equal, write_tree
from suites.harness.stock import CHECKOUT
from suites.interop.groups.command import PROGRAM, data, tmaster

RELEASE, ITS_VERSION = "5dedbd8", "0.1.0"


def prepare(lab: Lab) -> Lab:
    tree = write_tree(lab.dir / "release", {})
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    write_tree(lab.dir, {"passwords": "ada:lovelace\n"})
    return lab


upgrade = Group("upgrade", prepare)


def of_the_release(lab: Lab, program: str) -> list[str]:
    tree = lab.dir / "release"
    return ["env", f"--chdir={tree}", f"PYTHONPATH={tree}", str(Path(PROGRAM).with_name(program))]


def ask_release(site: Site, *words: str) -> str:
    argv = [*of_the_release(site.lab, "tmaster"), "-c", str(site.master.config_dir), *words]
    return site.lab.spawn(argv, as_caller=True).finish(site.lab.options.patience).expect().stdout


def released(lab: Lab, name: str, **ours: object) -> Site:
    logins = {"file": {"^filename": lab.dir / "passwords", "ada": ["test.*"]}}
    site = Site(lab, name, id=name, auto_accept=True, external_auth=logins, tmaster=ours)
    site.master.start(
        command=f"{shlex.join(of_the_release(lab, 'twistd'))} --nodaemon --pidfile= tmaster -c {{config}}"
    )
    lab.eventually(lambda: contains(ask_release(site, "status"), f"tmaster {ITS_VERSION} on"))
    return site


def upgrade_with_everything(*sites: Site) -> None:
    """One master after the other, while a job runs on a minion of the last."""
    first, last, lab = sites[0], sites[-1], sites[0].lab
    name = first.master.config["id"]
    busy, away = last.minion(f"busy-{name}", "3006"), first.minion(f"away-{name}")
    last.enrol(busy)
    first.enrol(away)
    ended = first.submit(busy.id, "test.echo", "before")
    token = first.make_token("--auth=file", "--username=ada", "--password=lovelace")
    away.stop()
    lab.eventually(lambda: contains(ask_release(first, "minions", "--away"), away.id))
    held = ask_release(first, "run", away.id, "test.echo", "held", "--hold=1h", "--async").split()[-1]
    gate, keys = lab.dir / f"gate-{name}", first.keys()
    running = first.submit(
        busy.id, "cmd.run", f"until test -e {gate}; do sleep 0.2; done; echo done", "python_shell=True"
    )
    for site in sites:
        site.master.restart()
        for each in sites:
            equal(each.ask(busy.id, "test.echo", "between"), "between")
    gate.touch()
    away.start()
    away.wait_for_log(READY)
    for jid, returns in {ended: {busy.id: "before"}, held: {away.id: "held"}, running: {busy.id: "done"}}.items():
        lab.eventually(lambda jid=jid, returns=returns: equal(data(last, "runner", "jobs.lookup_jid", jid), returns))
    equal(last.keys(), keys)
    equal(last.api("local", tgt=busy.id, fun="test.true", token=token), {busy.id: True})
    lab.eventually(lambda: contains(tmaster(last, "jobs", "--minion", busy.id).expect().stdout, ended))
    contains((first.master.root / "var/log/salt/master-audit/audit.jsonl").read_text(), ended, "the audit log")
    for each in (busy, away, *(site.master for site in sites)):
        each.stop()


@upgrade.scenario()
def on_files(lab: Lab) -> None:
    upgrade_with_everything(released(lab, "single"))


@upgrade.scenario()
def rolling_on_postgresql(lab: Lab) -> None:
    database = postgres.Postgres().start()
    upgrade_with_everything(*(released(lab, name, database=database.url()) for name in "ab"))
