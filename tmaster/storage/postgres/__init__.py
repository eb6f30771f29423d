"""The stores that several masters share. The database is the truth, and each master keeps Salt's files as a copy.

Every call blocks. This is the only package that imports psycopg, and it imports nothing above `storage/`.
`schema/0001_store.sql` makes the order of all writes, and `fleet/cluster/__init__.py` gives its rules.

    database   connections and migrations
    records    named values with their positions; `replica` keeps local files equal to one kind of them
    log        messages, the head of the order, and the lease
    feed       reads the order into the local files
    store      one master's stores together: keys, secrets, minions, tokens, held jobs, batches and jobs
    transfer   copies between files and the database, for `moving`, which is `tmaster store`
"""
