"""Values and rules, with no I/O and no Twisted."""
