"""Values and rules: the wire formats, cryptography, targets, ACLs, verdicts and plans.

Nothing here does I/O or imports Twisted, and of tmaster it imports only `errors.py`.
"""
