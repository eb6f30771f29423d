"""What every KeyStore and SecretStore does. A test case supplies `make_store()`, which opens the same data."""

from dataclasses import replace

from tmaster.errors import BadMessage
from tmaster.fleet.keys.fleet import new_secrets
from tmaster.storage.key_store import KeyState
from tmaster.testing import key_for

PENDING, ACCEPTED, DENIED = KeyState.PENDING, KeyState.ACCEPTED, KeyState.DENIED


class KeyStoreContract:
    def setUp(self):
        self.store = self.make_store()
        self.store.prepare()
        self.pem, self.other = (key_for(name).public.pem + "\n" for name in ("any", "successor"))

    def test_a_key_keeps_its_origin_as_it_moves(self):
        self.store.write(PENDING, "wéb", self.pem, "192.0.2.7")
        self.assertEqual([self.store.move("wéb", PENDING, ACCEPTED) for _ in range(2)], [True, False])
        (record,) = self.store.records()
        self.assertEqual((record.minion, record.state, record.address), ("wéb", ACCEPTED, "192.0.2.7"))
        self.assertEqual(self.make_store().read(ACCEPTED, "wéb")[0], self.pem.encode())

    def test_states_are_apart_and_stamps_follow_changes(self):
        self.store.write(ACCEPTED, "web", self.pem)
        self.store.write(DENIED, "web", self.other)
        before = self.store.stamps(ACCEPTED)
        self.assertEqual([self.store.remove(DENIED, "web") for _ in range(2)], [True, False])
        self.assertEqual((self.store.stamps(ACCEPTED), self.make_store().stamps(DENIED)), (before, {}))
        self.store.write(ACCEPTED, "web", self.other)
        self.assertNotEqual(self.store.stamps(ACCEPTED), before)

    def test_an_id_that_is_a_path_stores_nothing(self):
        """CVE-2024-22231"""
        for minion in ("", "..", "../minions/web", "a\0b", "x" * 300):
            self.assertRaises(BadMessage, self.store.write, PENDING, minion, self.pem)
        self.assertEqual(self.make_store().records(), [])


class SecretStoreContract:
    def test_the_last_secrets_read_back(self):
        store = self.make_store()
        self.assertIsNone(store.load())
        first = replace(new_secrets("master", 10.5), exposed=["db", "web"], rotation_due=True)
        for secrets in (first, replace(first, epoch=1, exposed=["web"], rotation_due=False)):
            store.save(secrets)
            self.assertEqual(self.make_store().load(), secrets)
