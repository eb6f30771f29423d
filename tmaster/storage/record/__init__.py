"""The record of minions and jobs: an index beside the job cache, in SQLite or in the cluster's PostgreSQL.

`writing` and `reading` hold its statements, which both understand. `sql` is what they need of either, and `sqlite` is
the file. Everything here blocks, and raises StorageError.
"""
