"""What the master knows of its minions: keys, data, jobs, their delivery, events, and the cluster that shares them.

All of it lives on the reactor, and reaches the stores through threads. It knows no operator, command or transport, and
imports only `storage/`, `runtime/`, `config/` and `sansio/`.
"""
