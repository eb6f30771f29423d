"""Three masters on one PostgreSQL, with a minion of its own, one that fails over, and one behind HAProxy."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suites.cluster import postgres
from suites.harness import Group, Lab, Site, Skip, contains, equal, excludes, write_tree
from tests.ports import LOOPBACK, free_port, listening

PASSWORD = "open-sesame"
IDS = ["balanced", "fixed", "roaming"]
PROGRAM = shutil.which("tmaster", path=Path(sys.executable).parent) or shutil.which("tmaster") or ""
# Jobs from each master in turn. Each line is a jid, and the minions whose returns the caller was shown.
TRAFFIC = """
import itertools, sys, time
from tmaster.client import Client, Order
from tmaster.errors import TmasterError
for folder in itertools.cycle(sys.argv[1:]):
    time.sleep(0.3)
    try:
        answers = [each for each in Client(folder).follow(Order("*", "test.ping"), timeout=3) if each.ok]
    except (TmasterError, OSError):  # That master, or the database, is down.
        answers = []
    print(answers[0].jid if answers else "-", *sorted(each.minion for each in answers), flush=True)
"""
BALANCER = """
defaults
  mode tcp
  timeout connect 2s
  timeout client 1h
  timeout server 1h
  default-server check inter 500ms fall 1 rise 1
listen requests
  bind {host}:{ret_port}
  option httpchk GET /readyz
  use_backend requests-wait if {{ nbsrv(requests) eq 0 }}
  server a {host}:{a[ret_port]} port {a[tmaster][web][port]}
  server b {host}:{b[ret_port]} port {b[tmaster][web][port]} backup
listen publishes
  bind {host}:{publish_port}
  option httpchk GET /readyz
  use_backend publishes-wait if {{ nbsrv(publishes) eq 0 }}
  default-server on-marked-down shutdown-sessions
  server c {host}:{c[publish_port]} port {c[tmaster][web][port]}
  server b {host}:{b[publish_port]} port {b[tmaster][web][port]} backup
backend requests-wait
  server a {host}:{a[ret_port]}
backend publishes-wait
  server c {host}:{c[publish_port]}
"""


@dataclass
class Cluster:
    lab: Lab
    database: Any
    a: Site
    b: Site
    c: Site

    @property
    def sites(self) -> tuple[Site, ...]:
        return self.a, self.b, self.c


def prepare(lab: Lab) -> Cluster:
    haproxy = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
    if lab.options.master_command is None or not PROGRAM:
        raise Skip("this group needs tmaster")
    if postgres.programs() is None or haproxy is None:
        raise Skip("PostgreSQL or HAProxy is not installed")
    database = postgres.Postgres(settings={"shared_buffers": "16MB"}).start()
    passwords = write_tree(lab.dir, {"passwords": f"admin:{PASSWORD}\n"}) / "passwords"
    logins = {"external_auth": {"file": {"^filename": passwords, "admin": [".*"]}}, "netapi_enable_clients": ["local"]}
    a, b, c = (
        Site(lab, name, id=name, **logins, tmaster={"database": database.url(), "web": {"port": free_port()}})
        for name in "abc"
    )
    for site in (a, b, c):
        site.master.start()
        public_keys = [(each.master.pki_dir / "master.pub").read_text() for each in (a, site)]
        equal(*public_keys, "the public key once the ports are open")

    front = {"ret_port": free_port(), "publish_port": free_port()}
    config = lab.dir / "haproxy.cfg"
    config.write_text(BALANCER.format(host=LOOPBACK, a=a.master.config, b=b.master.config, c=c.master.config, **front))
    lab.spawn([haproxy, "-db", "-f", config])
    lab.eventually(lambda: equal(listening(front["ret_port"]), True, "whether HAProxy listens"))

    # A minion moves a lost master to the end of its list only if it is there without a port, and on tcp it would wait
    # for that one for ever. So the first entry has none. It takes the port of the last, and stands for `c`.
    addresses = [LOOPBACK, *(f"{LOOPBACK}:{site.master.config['ret_port']}" for site in (a, b, c))]
    # Here the masters differ by port alone. With 4506 as its `publish_port`, a minion takes the one that it is told.
    failover = {"master": addresses, "master_type": "failover", "retry_dns": 0, "publish_port": 4506}
    a.launch(a.minion("balanced", master_port=front["ret_port"], publish_port=front["publish_port"]))
    b.launch(b.minion("fixed", "3006", grains={"office": "oslo"}))
    c.launch(c.minion("roaming", **failover, master_tries=-1, auth_timeout=10, auth_tries=1))
    return Cluster(lab, database, a, b, c)


group = Group("cluster", prepare)


def all_answer(site: Site) -> None:
    site.wait_for_ping(*IDS)


def call(site: Site, path: str, body: object = None, token: str = "") -> tuple[int, bytes]:
    port = site.master.config["tmaster"]["web"]["port"]
    headers = {"Content-Type": "application/json", "X-Auth-Token": token}
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, site.lab.options.patience)) as connection:
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read()


@group.scenario(step=True)
def keys_are_accepted_on_any_master(cluster: Cluster) -> None:
    for id in IDS:
        cluster.b.wait_for_key(id, "pending")
    cluster.b.tool("salt-key", "--yes", "--accept-all").expect()
    for id in IDS:
        cluster.c.wait_for_key(id, "accepted")
    equal(
        cluster.a.keys(), {"accepted": IDS, "pending": [], "rejected": [], "denied": []}, "the keys on another master"
    )
    all_answer(cluster.a)


@group.scenario()
def stock_tools_see_one_fleet(cluster: Cluster) -> None:
    equal(cluster.c.salt("--grain", "office:oslo", "test.echo", "north"), {"fixed": "north"})
    jid = cluster.b.submit("*", "test.echo", "everywhere")
    expected = dict.fromkeys(IDS, "everywhere")
    cluster.lab.eventually(
        lambda: equal(cluster.c.runner("jobs.lookup_jid", jid), expected, "the job on another master")
    )


@group.scenario()
def pillars_are_compared_from_the_database(cluster: Cluster) -> None:
    """On a master that the minion never spoke to, and on a host that has not yet joined."""
    lab, helper = cluster.lab, {"python": cluster.lab.stock("python")}
    files = {"top.sls": {"base": {"fixed": ["office"]}}, "office.sls": "office: {{ grains['office'] }}"}
    proposed = write_tree(lab.dir / "proposed", files)
    printed = lab.run("tmaster", "-c", cluster.a.master.config_dir, "pillar", "diff", "--root", proposed).expect(1)
    contains(printed.stdout, '1 minion would change: fixed\n  + office: "oslo"')
    ours = {"database": cluster.database.url(), "salt_helper": helper}
    newcomer = Site(lab, "newcomer", pillar_roots={"base": [proposed]}, tmaster=ours).master
    contains(lab.run("tmaster", "-c", newcomer.config_dir, "check", "--compare").expect().stdout, "Equal for 3 minions")
    equal(newcomer.pki_dir.exists(), False, "whether the comparison wrote keys")


@group.scenario()
def one_login_serves_every_web_port(cluster: Cluster) -> None:
    _, login = call(cluster.a, "/login", {"eauth": "file", "username": "admin", "password": PASSWORD})
    token = json.loads(login)["return"][0]["token"]
    ping = {"client": "local", "tgt": "*", "fun": "test.ping", "timeout": 30}
    equal(json.loads(call(cluster.b, "/", ping, token)[1]), {"return": [dict.fromkeys(IDS, True)]})
    equal(call(cluster.c, "/logout", {}, token)[0], 200, "the status of the logout")
    equal(call(cluster.a, "/", ping, token)[0], 401, "the status after the logout")


@group.scenario()
def minion_fails_over(cluster: Cluster) -> None:
    roaming = cluster.c.minions["roaming"]
    current = cluster.a.ask("roaming", "config.get", "master")
    cluster.c.master.stop()
    # What `master_alive_interval` runs. That check cannot tell masters on one address apart, so it is made once.
    roaming.salt_call("--local", "status.master", f"master={current}", "connected=True").expect()
    all_answer(cluster.b)
    cluster.c.master.start()


@group.scenario()
def killed_master_loses_no_return(cluster: Cluster) -> None:
    all_answer(cluster.b)
    gate = cluster.lab.dir / "go-on"
    waits = f"test {{{{ grains.id }}}} = balanced || until test -e {gate}; do sleep 0.2; done"
    jid = cluster.a.submit("--list", "balanced,fixed", "cmd.run", waits, "template=jinja", "python_shell=True")
    cluster.lab.eventually(lambda: contains(_stored_returns(cluster.a), (jid, "balanced"), "the stored returns"))
    os.kill(int((cluster.a.master.root / "var/run/salt-master.pid").read_text()), signal.SIGKILL)
    cluster.a.master.stop()
    gate.touch()
    cluster.lab.eventually(lambda: equal(sorted(cluster.c.runner("jobs.lookup_jid", jid)), IDS[:2], "who returned"))
    cluster.b.wait_for_ping("balanced", "fixed")
    cluster.a.master.start()


@group.scenario()
def nothing_acknowledged_is_lost_in_restarts(cluster: Cluster) -> None:
    python = Path(PROGRAM).with_name("python")
    folders = [site.master.config_dir for site in cluster.sites]
    traffic = cluster.lab.spawn([python, "-c", TRAFFIC, *folders], as_caller=True)

    def jobs() -> list[list[str]]:
        return [line.split() for line in traffic.stdout.read_text().split("\n")[:-1]]

    def wait_for_whole_jobs() -> None:
        """Four in a row, so one from each master that began after this call."""
        before = len(jobs())
        cluster.lab.eventually(lambda: equal([ids for _, *ids in jobs()[before:][-4:]], [IDS] * 4, "who answered"))

    for site in cluster.sites:
        wait_for_whole_jobs()
        site.master.restart()
    wait_for_whole_jobs()
    cluster.database.stop(signal.SIGQUIT)
    cluster.lab.eventually(lambda: equal([call(site, "/readyz")[0] for site in cluster.sites], [503] * 3, "/readyz"))
    cluster.database.start()
    wait_for_whole_jobs()
    traffic.kill()
    shown = {(jid, id) for jid, *ids in jobs() for id in ids}

    def stored_everywhere() -> None:
        for site in cluster.sites:
            equal(sorted(shown - _stored_returns(site)), [], f"the returns that {site.master.config['id']} lacks")

    cluster.lab.eventually(stored_everywhere)


@group.scenario()
def deleted_key_counts_everywhere(cluster: Cluster) -> None:
    cluster.c.delete("fixed")
    excludes(cluster.a.try_salt("*", "test.ping", timeout=5).json(), "fixed", "who answered")
    equal(cluster.b.keys()["accepted"], ["balanced", "roaming"], "the keys on its own master")

    def has_to_ask_again() -> None:
        """It authenticates when it sees a publish under the new key, and so do the others."""
        equal(cluster.b.try_salt("*", "test.ping", timeout=5).json(), {"balanced": True, "roaming": True})
        contains([file.name for file in (cluster.c.master.pki_dir / "minions_pre").iterdir()], "fixed", "pending keys")

    cluster.lab.eventually(has_to_ask_again)


def _stored_returns(site: Site) -> set[tuple[str, str]]:
    files = site.master.cache_dir.glob("jobs/*/*/*/return.p")
    return {((file.parents[1] / "jid").read_text(), file.parent.name) for file in files}
