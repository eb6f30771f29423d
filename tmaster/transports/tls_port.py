"""TLS around the request and publish protocols."""

from typing import Any

from twisted.protocols.tls import BufferingTLSTransport, TLSMemoryBIOFactory

from tmaster.config.network import TlsConfig
from tmaster.errors import BadMessage
from tmaster.protocols import Connection, PortFactory

from .tls import ServerContexts

_HANDSHAKE_RECORD = b"\x16"
# The fatal alert `unexpected_message`. OpenSSL sends none to a peer that does not speak TLS, and after a bare close
# a 3006 minion may log nothing but timeouts.
_ALERT = b"\x15\x03\x03\x00\x02\x02\x0a"


class _TlsConnection(BufferingTLSTransport):
    transport: Any
    wrappedProtocol: Any
    _speaks_tls: bool | None = None

    def dataReceived(self, data: bytes) -> None:
        if self._speaks_tls is None:
            self._speaks_tls = data.startswith(_HANDSHAKE_RECORD)
            if not self._speaks_tls:
                self._turn_away(self.wrappedProtocol)
        if self._speaks_tls:
            super().dataReceived(data)

    def _turn_away(self, connection: Connection) -> None:
        connection.factory.report(connection.peer, BadMessage("it does not speak TLS: give it `ssl`"))
        connection.peer.is_open = False
        self.transport.write(_ALERT)
        self.transport.unregisterProducer()
        self.transport.loseConnection()


class TlsWrapper:
    """Both ports share its certificates."""

    def __init__(self, config: TlsConfig) -> None:
        self._contexts = ServerContexts(config)

    def __call__(self, factory: PortFactory) -> TLSMemoryBIOFactory:
        wrapped = TLSMemoryBIOFactory(self._contexts, False, factory, factory.clock)
        wrapped.protocol = _TlsConnection
        return wrapped
