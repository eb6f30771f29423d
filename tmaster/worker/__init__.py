"""What runs in child processes only: rendering, custom modules, the Salt helper and git.

`main.py` serves the tasks of `table.py`, one at a time, for the pool in `content/pool`. Nothing here imports Twisted,
which is slow to load, or anything above `storage/`.
"""
