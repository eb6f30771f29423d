"""Which minions are trusted, and the keys that the master shares with them."""
