"""Faults, done to a real master on loopback. See docs/reliability.md."""
