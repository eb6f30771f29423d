"""Masters that are not root, on a PostgreSQL that fails over, or behind a pooler. `initdb` is the first on PATH."""

import os
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

from suites.cluster.postgres import Postgres
from suites.cluster.support import sql
from suites.harness import Group, Lab, Site, Skip, equal, write_tree
from suites.interop.groups.cluster import PROGRAM, TRAFFIC
from tests.ports import LOOPBACK, free_port, listening

POOLER = """
[databases]
postgres = host={host} port={database} user=postgres
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = session
default_pool_size = 50
"""

databases = Group("databases", lambda lab: lab)


class Standby(Postgres):
    def __init__(self, primary: Postgres) -> None:
        super().__init__()
        shutil.rmtree(self.folder / "data")
        self._spawn("pg_basebackup", "-D", "data", "--write-recovery-conf", "-c", "fast", "-d", primary.url()).wait()


def lose_nothing(lab: Lab, name: str, url: str, disturb: Callable[[], object], survivor: Postgres) -> None:
    """Every return that a caller was shown, before or after the disturbance, is in the database."""
    lab.dir.chmod(0o755)
    sites = [Site(lab, name + n, id=name + n, user="nobody", auto_accept=True, tmaster={"database": url}) for n in "ab"]
    for site in sites:
        site.master.start()
    minions = [site.minion(f"of-{site.master.config['id']}") for site in sites]
    for site, minion in zip(sites, minions, strict=True):
        site.launch(minion)
    folders = [site.master.config_dir for site in sites]
    callers = [
        lab.spawn([Path(PROGRAM).with_name("python"), "-c", TRAFFIC, *folders], as_caller=True) for _ in range(3)
    ]

    def jobs() -> list[list[str]]:
        return [line.split() for caller in callers for line in caller.stdout.read_text().split("\n")[:-1]]

    def wait_for_whole_jobs() -> None:
        before = sum(len(job) == 3 for job in jobs())
        lab.eventually(lambda: equal(sum(len(job) == 3 for job in jobs()) > before + 20, True, "whether both answer"))

    wait_for_whole_jobs()
    disturb()
    wait_for_whole_jobs()
    for caller in callers:
        caller.kill()
    stored = set(sql("SELECT jid, id FROM salt_returns", on=survivor))
    equal({(jid, id) for jid, *ids in jobs() for id in ids} - stored, set(), "the returns that are lost")
    for each in (*minions, *(site.master for site in sites)):
        each.stop()


@databases.scenario()
def failover_to_a_streaming_replica(lab: Lab) -> None:
    primary = Postgres().start()
    standby = Standby(primary).start()
    sql("ALTER SYSTEM SET synchronous_standby_names = '*'", on=primary)
    sql("SELECT pg_reload_conf()", on=primary)

    def fail_over() -> None:
        primary.stop(signal.SIGQUIT)
        sql("SELECT pg_promote()", on=standby)

    hosts = ",".join(f"{LOOPBACK}:{each.port}" for each in (primary, standby))
    lose_nothing(
        lab, "failover-", f"postgresql://postgres@{hosts}/postgres?target_session_attrs=read-write", fail_over, standby
    )


@databases.scenario()
def a_pooler_in_session_mode(lab: Lab) -> None:
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        raise Skip("PgBouncer is not installed")
    database, port = Postgres().start(), free_port()
    write_tree(lab.dir, {"pooler.ini": POOLER.format(host=LOOPBACK, database=database.port, port=port)})
    poolers = []

    def start_pooler() -> None:
        for pooler in poolers:
            pooler.kill()
        poolers.append(lab.spawn([program, "--user=nobody", lab.dir / "pooler.ini"]))
        lab.eventually(lambda: equal(listening(port), True, "whether the pooler listens"))

    lab.dir.chmod(0o755)
    start_pooler()
    lose_nothing(lab, "pooled-", f"postgresql://postgres@{LOOPBACK}:{port}/postgres", start_pooler, database)
