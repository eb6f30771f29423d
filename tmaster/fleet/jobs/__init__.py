"""Jobs and their returns, from the job cache to those who wait for them. `delivery/` takes a job to its minions.

    cache        stores and reads, through a `JobStore` in a thread
    returns      stores a return, and then fires its events
    waiting      hands those events to callers
    unfinished   records runners that have not ended
    senders      who may return for whom; `tags` says which events a minion may fire
    ids          jids as times

Of `fleet/` it imports only the event bus, the keys and retention.
"""
