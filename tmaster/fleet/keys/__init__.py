"""Which minions are trusted, and the keys that the master shares with them.

    ring        the minions' public keys in memory; `directory` is what the rest of the master sees of it
    decision    what an authentication amounts to, given the stored keys
    enrolment   stores an offered key as pending, denied, or what `autosign` says
    fleet       the AES key and the session keys, which `rotation` replaces and `keeper` stores

Of `fleet/` it imports the event bus and presence, and otherwise only the layers below.
"""
