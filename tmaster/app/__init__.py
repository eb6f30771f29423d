"""Picks the implementations and joins them (`wiring/`), and makes a daemon of the result (`daemon/`).

It may import everything but `services.py`, `embedding/`, `testing/` and `cli/`.
"""
