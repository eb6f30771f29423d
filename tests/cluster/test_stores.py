"""The contracts on PostgreSQL. Each `make_store` has new folders, so what it reads came through the database."""

import datetime
import itertools
from dataclasses import replace

from tmaster.errors import StorageError
from tmaster.storage.conflict import Conflict
from tmaster.wire.codec import pack

from ..contracts.held import HeldStoreContract, held_job
from ..contracts.jobs import JobStoreContract, job_write, return_write
from ..contracts.keys import KeyStoreContract, SecretStoreContract
from ..contracts.minions import MinionStoreContract
from ..contracts.tokens import FIRST, PeerStoreContract, TokenStoreContract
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


class ViewTests(StoreCase):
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
