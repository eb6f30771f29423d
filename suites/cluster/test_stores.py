"""The contracts on PostgreSQL. Each `make_store` has new folders, so what it reads came through the database."""

import datetime
import itertools
import socket
import threading
from dataclasses import replace

from tests.storage.contracts.held import HeldStoreContract, held_job
from tests.storage.contracts.jobs import JobStoreContract, job_write, return_write
from tests.storage.contracts.keys import KeyStoreContract, SecretStoreContract
from tests.storage.contracts.minions import MinionStoreContract
from tests.storage.contracts.record import RecordContract
from tests.storage.contracts.tokens import FIRST, PeerStoreContract, TokenStoreContract
from tmaster.config.loader import config_from_mapping
from tmaster.errors import ConfigError, Conflict, StorageError
from tmaster.sansio.wire.codec import pack

from .support import DatabaseCase, server, sql


class StoreCase(DatabaseCase):
    folder = None

    def setUp(self):
        if self.folder is None:
            super().setUp()
            self._numbers = itertools.count()

    def shared(self, now=None, **ours):
        StoreCase.setUp(self)
        return self.open_shared(str(next(self._numbers)), now, **ours)


class JobTests(JobStoreContract, StoreCase):
    def make_store(self, now):
        return self.shared(now).jobs

    def test_text_that_postgresql_refuses_is_kept(self):
        self.assertEqual(self.store.write([job_write("1", fun="a\0b" * 5000, user="\0")]), [True])
        self.assertEqual(self.jids(user="\0", functions=["a\0b" * 5000]), ["1"])

    def test_the_arguments_that_returns_repeat_count_towards_each_write_and_read(self):
        store, details = self.shared(), pack({"fun_args": ["x" * 6 * 2**20]})
        store.job_rows.write([return_write("1", minion, details=details) for minion in "abcd"])
        positions = [position for (position,) in sql("SELECT DISTINCT position FROM returns ORDER BY 1")]
        self.assertEqual(len(positions), 4)
        self.assertEqual(store.log.reach(0, positions[-1]), positions[2])

    def test_a_write_in_doubt_is_found_after_a_long_outage(self):
        store = self.shared()
        query = store.database.query

        def losing_the_answer(statement, values=()):
            query(statement, values)
            raise StorageError("database: the connection was closed")

        store.database.query = losing_the_answer
        self.assertIsInstance(store.job_rows.write([return_write("1", "web")])[0], StorageError)
        store.database.query = query
        sql("UPDATE head SET position = position + 3600e6")
        self.assertEqual([changed.write.minion for changed in store.job_rows.settle()], ["web"])
        self.assertEqual(store.job_rows.settle(), [])


class KeyTests(KeyStoreContract, StoreCase):
    def make_store(self):
        store = self.shared()
        store.key_replica.reconcile(None)
        return store.keys


class SecretTests(SecretStoreContract, StoreCase):
    def make_store(self):
        return self.shared().secrets


class HeldTests(HeldStoreContract, StoreCase):
    def make_store(self):
        return self.shared().held

    def test_only_one_master_changes_a_version(self):
        (held,) = self.make_store().save([held_job("1")])
        self.make_store().save([replace(held, owed={"db": "bb"})])
        self.assertRaises(Conflict, self.make_store().save, [replace(held, owed={"web": "aa"})])


class MinionTests(MinionStoreContract, StoreCase):
    def make_store(self):
        store = self.shared().minions
        store.open()
        store.copy_all([])
        return store


class TokenTests(TokenStoreContract, StoreCase):
    def setUp(self):
        self.first = self.shared()
        self.store = self.first.tokens

    def test_a_login_and_a_stock_logout_count_on_another_master_at_once(self):
        other = self.shared().tokens
        self.store.put(FIRST)
        self.assertEqual(other.get(FIRST.token), FIRST)
        self.assertNotIn((FIRST.token,), sql("SELECT name FROM records"))
        (self.first.token_replica.folder / FIRST.token).unlink()
        self.assertEqual([self.store.get(FIRST.token), other.get(FIRST.token)], [None, None])


class PeerTests(PeerStoreContract, StoreCase):
    def setUp(self):
        self.store = self.shared().peers


class OpeningTests(StoreCase):
    def refusal(self, **ours):
        return str(self.assertRaises(StorageError, self.shared, **ours))

    def test_a_newer_schema_is_refused(self):
        self.shared()
        sql("INSERT INTO migrations VALUES (999)")
        self.addCleanup(sql, "DELETE FROM migrations WHERE number = 999")
        self.assertIn("schema 999, from a newer tmaster", self.refusal())

    def test_the_passphrase_must_be_that_of_the_first_master(self):
        self.shared(database_passphrase="one")
        self.assertIn("does not open the database", self.refusal(database_passphrase="two"))
        self.assertIn("was set up with tmaster.database_passphrase", self.refusal())

    def test_a_failure_does_not_show_the_password(self):
        """CVE-2021-25284"""
        for url in (server().url("nobody:hunter2"), server().url("a:hunter2%zz")):
            self.assertNotIn("hunter2", self.refusal(database=url))

    def test_a_password_that_libpq_would_take_for_a_host_or_port_is_refused(self):
        for login in ("a:x@hunter2", "a:hunter2/x"):
            options = {"tmaster": {"database": server().url(login)}}
            refusal = str(self.assertRaises(ConfigError, config_from_mapping, options))
            self.assertIn("%40", refusal)
            self.assertNotIn("hunter2", refusal)
        url = server().url("a:x%40y%2Fz") + "?application_name=a@b"
        self.assertEqual(config_from_mapping({"tmaster": {"database": url}}).cluster.database, url)

    def test_a_database_in_another_encoding_is_refused(self):
        sql("CREATE DATABASE plain ENCODING 'SQL_ASCII' TEMPLATE template0")
        self.addCleanup(sql, "DROP DATABASE plain")
        self.assertIn("encoding SQL_ASCII", self.refusal(database=f"{server().url()}?dbname=plain"))

    def test_an_old_server_is_refused(self):
        from tmaster.storage.postgres import database

        self.patch(database, "OLDEST_SERVER", 99)
        self.assertIn("tmaster needs 99 or later", self.refusal())

    def test_a_site_s_defaults_weaken_no_guarantee(self):
        def settings(**defaults):
            options = "%20".join(f"--{name}%3D{value}" for name, value in defaults.items())
            database = self.shared(database=f"{server().url()}?options={options}").database
            return [database.query("SELECT current_setting(%s)", [name])[0][0] for name in defaults]

        self.assertEqual(
            settings(synchronous_commit="off", default_transaction_isolation="serializable", tcp_keepalives_idle=7200),
            ["on", "read committed", "5"],
        )
        self.assertEqual(settings(synchronous_commit="remote_apply", lock_timeout=900), ["remote_apply", "0"])

    def test_a_pooler_that_takes_the_login_and_then_says_nothing_is_given_up(self):
        from tmaster.storage.postgres import database

        def status(name, value):
            return b"S" + (len(name) + len(value) + 6).to_bytes(4) + name + b"\0" + value + b"\0"

        def pool():
            with listener.accept()[0] as line:
                line.settimeout(10)
                line.recv(4096)
                facts = status(b"server_version", b"15.0") + status(b"server_encoding", b"UTF8")
                line.sendall(b"R\0\0\0\x08\0\0\0\0" + facts + b"Z\0\0\0\x05I")
                line.recv(4096)
                silent.end_stuck_calls()
                hung_up.append(line.recv(4096) == b"")

        self.patch(database, "STATEMENT_SECONDS", -3)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            plain = "sslmode=disable&gssencmode=disable&target_session_attrs=any"
            silent, hung_up = database.Database(f"postgresql://a@127.0.0.1:{listener.getsockname()[1]}/a?{plain}"), []
            pooler = threading.Thread(target=pool)
            pooler.start()
            self.assertRaises(StorageError, silent.listen)
            pooler.join()
        self.assertEqual((hung_up, silent.failures), ([True], 1))


class PruningTests(StoreCase):
    def test_events_are_kept_for_longer_than_other_messages(self):
        from tmaster.storage.postgres.log import Message

        log = self.shared().log
        for ticket, minutes in enumerate((90, 30, 0), 1):
            log.post(ticket, [Message(kind, str(minutes)) for kind in ("event", "publish")])
            sql("UPDATE messages SET position = position - %s * 60e6 WHERE name = %s", minutes, str(minutes).encode())
        self.assertFalse(log.prune())
        kept = sql("SELECT kind, name FROM messages ORDER BY 1, 2")
        self.assertEqual(kept, [("event", b"0"), ("event", b"30"), ("publish", b"0")])

    def test_old_deletions_are_forgotten_and_move_the_horizon(self):
        from tmaster.storage.postgres.records import Record

        store = self.shared()
        store.records.put([Record("key", "kept", b"value"), Record("key", "old", None)])
        ((old,), _) = sql("UPDATE records SET position = position - 8 * 86400e6 RETURNING position")
        store.records.put([Record("key", "recent", None)])
        store.prune_records(0)
        self.assertEqual(sql("SELECT name FROM records ORDER BY 1"), [("kept",), ("recent",)])
        self.assertEqual(store.log.head(0, 0).horizon, old)


class ViewTests(StoreCase):
    def test_odd_tags_and_values_break_nobody_s_query(self):
        from tmaster.storage.postgres.log import Message

        deep = b"\x81\xa1a" + b"\x91" * 100_000 + b"\0"
        events = {"a\0'": pack({"a\0": b"\xc0"}), "b\udcff": b"\x81", "c": deep}
        self.shared().log.post(1, [Message("event", tag, body) for tag, body in events.items()])
        self.assertEqual(
            sql("SELECT tag, data FROM salt_events ORDER BY id"),
            [("a\\000'", {"a\\000": "\\300"}), ("b\\355\\263\\277", {}), ("c", {})],
        )

    def test_views_have_the_shape_of_pgjsonb(self):
        plain = {
            "numbers": [0, 127, 128, 70000, 2**40, 2**64 - 1, -1, -33, -70000, -(2**63), 0.1, -2.5e-300, 1e300],
            "nested": {str(number): [None, True, False, {}, []] for number in range(20)},
            "text": ["", "é" * 20, "x" * 300, "y" * 70000],
        }
        odd = {1: b"\xff", "nul": "a\0", "nan": float("nan"), "when": datetime.datetime(2030, 1, 2)}
        details = pack({"fun": "test.ping", "success": True, "fun_args": []})
        writes = [job_write("1"), return_write("1", "web", plain, details=details), return_write("1", "db", odd)]
        store = self.shared()
        store.job_rows.write(writes)
        shown = {"1": "\\377", "nul": "a\\000", "nan": None, "when": "20300102T00:00:00.000000"}
        rows = sql("SELECT fun, jid, id, success, return, full_ret->>'id' FROM salt_returns ORDER BY id")
        self.assertEqual(rows[0], ("test.ping", "1", "db", "false", shown, "db"))
        rows[1][4]["numbers"][-1] = float(rows[1][4]["numbers"][-1])
        self.assertEqual(rows[1], ("test.ping", "1", "web", "true", plain, "web"))
        self.assertEqual(sql("SELECT jid, load->>'tgt' FROM jids"), [("1", "*")])
        recent = "alter_time > now() - interval '1 minute'"
        self.assertEqual(
            sql(f"SELECT tag, data->'retcode' FROM salt_events WHERE {recent}"), [("salt/job/1/ret/web", 0)]
        )


class RecordTests(RecordContract, StoreCase):
    def make_database(self):
        from tmaster.storage.postgres.record import SharedRecord

        return SharedRecord(self.shared().database)
