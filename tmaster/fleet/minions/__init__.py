"""What the master knows about each minion: its grains, pillar and mine, its resources, and whether it is connected.

    data          reads and writes the documents, and ties them to the minion's key
    cache         keeps memory current with the store, which stock tools also change
    grain_index   all grains, laid out for matching; `fields` holds the parts of pillars and mines that are asked for
    resolver      from a target to the ids that are expected to answer
    eviction      closes the connections of a minion whose key has gone

Of `fleet/` it imports the event bus and the key directory, and otherwise only the layers below.
"""
