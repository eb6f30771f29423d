"""Picks the implementations and joins them, and makes a daemon of the result."""
