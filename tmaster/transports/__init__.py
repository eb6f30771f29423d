"""Sockets: ZeroMQ, WebSocket, TLS, and the event bus's sockets for stock tools.

They know messages and peers, and so import neither `commands/` nor `access/`. Plain TCP is `protocols.py`.
"""
