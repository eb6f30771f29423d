"""The minion's side of both ports, for Twisted applications. See docs/embedding.md."""

from tmaster.config.network import TlsConfig
from tmaster.sansio.crypto.rsa import PrivateKey, PublicKey

from .client import MinionClient
from .session import KeyPending, KeyRefused, UntrustedMaster
from .transports import Tcp, WebSocket, ZeroMq

__all__ = [
    "KeyPending",
    "KeyRefused",
    "MinionClient",
    "PrivateKey",
    "PublicKey",
    "Tcp",
    "TlsConfig",
    "UntrustedMaster",
    "WebSocket",
    "ZeroMq",
]
