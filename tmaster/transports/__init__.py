"""Sockets. Transports know messages and peers, never commands."""
