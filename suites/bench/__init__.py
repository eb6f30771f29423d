"""Simulated minions that load a real master on loopback. See docs/performance.md."""
