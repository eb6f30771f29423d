"""Building blocks for services: threads, batches, admission, clocks, logs and metrics.

They know nothing of Salt's commands, and import only `config/` and `sansio/`. Workers use `cache` and `channel`, which
therefore do without Twisted.
"""
