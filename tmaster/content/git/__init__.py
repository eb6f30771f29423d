"""The master's copies of git remotes: when they are fetched, and which commit serves what.

Fetching and reading are in `tmaster.worker.git`. This package may import `content.pool` and everything below `content`.
"""
