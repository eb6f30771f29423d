"""Whole masters on one real database, with one fake clock and one network in memory."""

import functools
import os
import shutil
from pathlib import Path

from twisted.trial.unittest import SkipTest, SynchronousTestCase

from tests.support import scratch_folder
from tmaster.config.loader import config_from_mapping
from tmaster.storage.files.jobs import FileJobStore
from tmaster.testing import MemoryMaster, key_for

from .postgres import Postgres, programs

NAMES = ("a", "b", "c")
# Several times quicker than making the schema anew.
_EMPTY = """DO $$ BEGIN IF to_regclass('head') IS NOT NULL THEN
    DELETE FROM head; DELETE FROM lease; INSERT INTO head DEFAULT VALUES; INSERT INTO lease DEFAULT VALUES;
    DELETE FROM masters; DELETE FROM records; DELETE FROM messages; DELETE FROM jobs; DELETE FROM returns;
    DELETE FROM record_jobs; DELETE FROM record_reach; DELETE FROM record_returns; DELETE FROM record_minions;
    DELETE FROM record_runs; DELETE FROM record_states; DELETE FROM record_samples; DELETE FROM record_marks;
END IF; END $$;"""


@functools.cache
def server():
    if programs() is None:
        raise (RuntimeError if os.environ.get("CI") else SkipTest)("PostgreSQL is not installed")
    postgres = Postgres("/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    postgres.start()
    sql("; ".join(f"CREATE ROLE {name} LOGIN SUPERUSER" for name in NAMES), on=postgres)
    return postgres


def sql(statement, *values, on=None):
    import psycopg

    with psycopg.connect((on or server()).url(), autocommit=True, options="-c search_path=tmaster") as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


def in_files(cachedir, jid):
    """The returns that stock tools find."""
    return FileJobStore(cachedir, cachedir / "unused", "sha256").returns(jid)


class DatabaseCase(SynchronousTestCase):
    """Each test has an empty database."""

    def setUp(self):
        sql(_EMPTY + "; ".join(f"ALTER ROLE {name} LOGIN" for name in NAMES))
        self.folder = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, self.folder)

    def open_shared(self, name, now=None, **ours):
        from tmaster.storage.postgres.store import SharedStore

        options = {"root_dir": str(self.folder / name), "tmaster": {"database": server().url(), **ours}}
        store = SharedStore(config_from_mapping(options), *([now] if now else []))
        self.addCleanup(store.database.close)
        with store.database.starting():
            store.records.open()
        store.key_files.prepare()
        return store


class Member(MemoryMaster):
    def __init__(self, folder, config, beside):
        super().__init__(folder, config)
        if beside:
            self.reactor, self.network = beside.reactor, beside.network
            self.service = self._build()

    @property
    def pki(self):
        return self.service.config.process.pki_dir

    @property
    def cache(self):
        return self.service.config.process.cachedir

    def start(self):
        for folder in (self.states, self.pillars):
            folder.mkdir(parents=True, exist_ok=True)
        self.service.startService()
        self.advance(0.1)
        return self

    def stop(self):
        if self.service.running:
            ports = (self.config["ret_port"], self.config["publish_port"])
            self.reactor.tcpServers[:] = [each for each in self.reactor.tcpServers if each[0] not in ports]
            self.wait(self.service.stopService())
            self.service = self._build()

    def keys(self, folder="minions"):
        return sorted(file.name for file in (self.pki / folder).iterdir())

    def delete_key(self, minion):
        """As `salt-key -d` does it."""
        (self.pki / "minions" / minion).unlink()
        (self.cache / ".dfn").touch()

    def runner(self, fun, *args):
        return self.wait(self.service.runner(fun, *args))


class ClusterCase(DatabaseCase):
    transport = "tcp"

    def setUp(self):
        super().setUp()
        self.masters = []

    def member(self, name, ours=None, **config):
        """Not yet started. The first has a small key, which is quick to make."""
        port = 5000 + 10 * NAMES.index(name)
        tmaster = {"database": server().url(name), **(ours or {})}
        options = {"id": name, "transport": self.transport, "publish_port": port, "ret_port": port + 1}
        master = Member(self.folder / name, {**options, "tmaster": tmaster, **config}, next(iter(self.masters), None))
        if not self.masters:
            master.pki.mkdir(parents=True)
            (master.pki / "master.pem").write_bytes(key_for("the master").to_pem())
        self.masters.append(master)
        self.addCleanup(master.close)
        return master

    def start(self, count=2, **config):
        masters = [self.member(name, **config).start() for name in NAMES[:count]]
        self.advance(1.2)
        return masters

    def advance(self, seconds):
        self.masters[0].advance(seconds)

    def enrol(self, master, id, subscribes_at=None, **settings):
        """With `subscribes_at`, its two connections go to different masters, as through a balancer."""
        minion = master.minion(id, **settings)
        (master.pki / "minions" / id).write_text(minion.key.public.pem)
        self.advance(0.5)
        if subscribes_at:
            subscribe = minion._link.subscribe
            minion._link.subscribe = lambda port, who: subscribe(subscribes_at.config["publish_port"], who)
        master.wait(minion.serve(minion.run))
        self.advance(0.5)
        return minion

    def ping(self, master, target="*", seconds=1, **options):
        jid = master.publish(target, "test.ping", **options)
        self.advance(seconds)
        return sorted(master.returns(jid))

    def cut_off(self, master):
        name = master.config["id"]
        sql(f"ALTER ROLE {name} NOLOGIN")
        sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s", name)

    def reconnect(self, master):
        sql(f"ALTER ROLE {master.config['id']} LOGIN")

    def let_database_time_pass(self):
        """Its clock is the real one."""
        sql("UPDATE lease SET ends = ends - interval '6 s'; UPDATE masters SET seen = seen - interval '6 s'")
