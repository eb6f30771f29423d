"""Answers `salt://`: the back ends, joined by `server.py`, and minions' downloads and pushes.

It may import `content.git`, `content.pool` and everything below `content`.
"""
