"""Scenarios with stock minions and tools."""
