"""What every TokenStore and PeerStore does. A mixin's user sets `self.store`."""

import time

from tmaster.storage.tokens import StoredToken

FIRST = StoredToken("a" * 64, "ada", "pam", 10.0, 100.5, ("ops",), [{"web*": ["test.*"]}])
SECOND = StoredToken("b" * 32, "bob", "file", 10.0, 200.0)


class TokenStoreContract:
    def test_round_trip(self):
        self.assertIsNone(self.store.get(FIRST.token))
        for token in (FIRST, SECOND):
            self.store.put(token)
            self.assertEqual(self.store.get(token.token), token)

    def test_delete(self):
        self.store.put(FIRST)
        self.assertEqual([self.store.delete(FIRST.token) for _ in range(2)], [True, False])
        self.assertIsNone(self.store.get(FIRST.token))

    def test_expire(self):
        self.assertEqual(self.store.expire(150), 0)
        self.store.put(FIRST)
        self.store.put(SECOND)
        self.assertEqual(self.store.expire(150), 1)
        self.assertEqual([self.store.get(token.token) for token in (FIRST, SECOND)], [None, SECOND])

    def test_text_that_is_no_token_finds_nothing(self):
        """CVE-2020-11652."""
        self.store.put(FIRST)
        for text in ("", "\0", f"../tokens/{FIRST.token}", f"{FIRST.token}.p", f"{FIRST.token}\n", "a" * 5000):
            self.assertIsNone(self.store.get(text))
            self.assertFalse(self.store.delete(text))


class PeerStoreContract:
    def test_round_trip_and_expiry(self):
        self.store.expire(0)
        self.store.put("1", "wéb")
        self.store.expire(time.time() - 3600)
        self.assertEqual(
            [self.store.get(jid) for jid in ("1", "2", "../publish_auth/1", "\0")], ["wéb", None, None, None]
        )
        self.store.expire(time.time() + 3600)
        self.assertIsNone(self.store.get("1"))
