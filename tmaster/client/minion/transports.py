"""The ways to reach a master. One of these serves any number of minions."""

from functools import partial
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred
from twisted.internet.endpoints import TCP4ClientEndpoint, TCP6ClientEndpoint, connectProtocol, wrapClientTLS
from twisted.internet.protocol import Protocol

from tmaster.config.network import TlsConfig
from tmaster.sansio.wire.link import MasterLink

from .streams import MAX_MESSAGE_BYTES, StreamFraming, StreamLink, TcpFraming

if TYPE_CHECKING:
    from .tls import ClientContexts

MAX_ZMQ_SOCKETS = 60_000


class Tcp:
    """With `tls`, the master's certificate must be valid and name the host, unless `cert_reqs` is CERT_NONE."""

    def __init__(self, reactor: Any, tls: TlsConfig | None = None) -> None:
        self._reactor = reactor
        self._tls = tls

    def link(self, host: str, port: int) -> MasterLink:
        return StreamLink(
            self._reactor, partial(self._dial, host, self._contexts(host)), partial(self._framing, host), port
        )

    def _framing(self, host: str) -> StreamFraming:
        return TcpFraming()

    def _contexts(self, host: str) -> "ClientContexts | None":
        if self._tls is None:
            return None
        from .tls import ClientContexts

        return ClientContexts(self._tls, host)

    def _dial(self, host: str, tls: "ClientContexts | None", port: int, protocol: Protocol) -> Deferred[Any]:
        endpoint: Any = (TCP6ClientEndpoint if ":" in host else TCP4ClientEndpoint)(self._reactor, host, port)
        connecting: Deferred[Any] = connectProtocol(wrapClientTLS(tls, endpoint) if tls else endpoint, protocol)
        return connecting


class WebSocket(Tcp):
    def _framing(self, host: str) -> StreamFraming:
        from .websocket import WebSocketFraming

        return WebSocketFraming(host, MAX_MESSAGE_BYTES)


class ZeroMq:
    """`filtering` must equal the master's `zmq_filtering`. Call `close` when its minions are closed."""

    def __init__(self, reactor: Any, *, filtering: bool = False) -> None:
        import zmq

        from tmaster.runtime.zeromq import new_factory

        self._filtering = filtering
        self._factory = new_factory(reactor)
        self._factory.context.set(zmq.MAX_SOCKETS, MAX_ZMQ_SOCKETS)

    def link(self, host: str, port: int) -> MasterLink:
        from .zeromq import ZmqLink

        return ZmqLink(self._factory, host, port, filtering=self._filtering)

    def close(self) -> None:
        self._factory.shutdown()
