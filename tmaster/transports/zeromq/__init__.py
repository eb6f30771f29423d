"""The ZeroMQ transport, and the only importer of txzmq.

Importing txzmq installs the default reactor, and a socket made before `twistd` forks never answers. So `ports.py`
imports the other modules only when a port opens.
"""
