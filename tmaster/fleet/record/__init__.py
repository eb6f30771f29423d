"""The record: what the master knows of each minion and job, for longer than the job cache does.

- `keeper` notes what happens, writes it in batches, and fills what a crash or a lost file has left out.
- `health` says from the record, the keys and the connections how each minion is doing.
"""
