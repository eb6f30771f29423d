"""Several masters on one PostgreSQL database. It may import the rest of `fleet/`; nothing there imports it.

The masters never connect to each other. All that they share goes through one order:

1. Every write takes the next *position*, and positions are in commit order. A master that has read up to one has
   seen all that came before it.
2. A write is a *record*, which is state and is kept (a key, a token, a held job), or a *message*, which is heard
   once (an event, a publish, presence). Jobs and returns have tables of their own, in the same order.
3. A revocation or rotation raises the *fence*. The database takes a publish or a new AES key only from a master that
   had read past the last fence. So no job reaches a key that was deleted before it, on whichever master.
4. A master is *current* while its last good read is less than a second old. Otherwise it may not know of a
   revocation, and minions' requests wait.
5. Each read gives `News`. Its records are applied first, then the master counts as current, and then its messages
   are heard. So a publish is sent with the keys of its time or later ones, never earlier.
6. One master holds the *lease*, and leads: it rotates, expires, and runs the schedule and batches. It stops doing
   so a second before the lease can end.

    link            reads the order, holds the lease, and knows whether this master is current
    messages        posts this master's messages, and hands the others' to their handlers
    publishes       carries jobs through the database
    shared_secrets  minions' keys and the AES key
    relays          events, minion data, and what delivery must know
    presence        who is connected to any master
    waiting         keeps requests while this master is not current
    membership      joining, leaving, and sending up what stock tools do to the local files
"""
