"""Pillar on the reactor's side: who asks, with which grains, and whether an answer is under way or cached.

`tmaster.worker` compiles it. This package may import `content.pool` and everything below `content`.
"""
