"""A request or publish port of the TCP and WebSocket transports."""

import socket
from typing import Any

from twisted.internet.interfaces import IProtocolFactory

from tmaster.config.network import NetworkConfig
from tmaster.protocols import PortFactory
from tmaster.runtime.port import ListeningPort

LINGER_SECONDS = 1.0  # At a stop, for what is already written.


class StreamPort(ListeningPort):
    def __init__(self, reactor: Any, name: str, port: int, factory: PortFactory, wrapped: IProtocolFactory) -> None:
        """`wrapped` is the factory, inside TLS if that is on."""
        super().__init__(reactor, name, factory.config.host, port, factory.config.zmq_backlog, wrapped)
        self.factory = factory

    def _listen(self) -> None:
        super()._listen()
        if listener := getattr(self._listening, "socket", None):  # A reactor in memory has none.
            _set_options(listener, self.factory.config)

    async def _close_connections(self) -> None:
        for connection in list(self.factory.connections):
            connection.transport.unregisterProducer()
            connection.transport.loseConnection()
        if self.factory.connections:
            impatience = self._reactor.callLater(LINGER_SECONDS, self._abort_all)
            await self.factory.when_empty()
            if impatience.active():
                impatience.cancel()

    def _abort_all(self) -> None:
        for connection in list(self.factory.connections):
            connection.transport.abortConnection()


def _set_options(listener: socket.socket, config: NetworkConfig) -> None:
    """Each accepted connection inherits them."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, config.tcp_keepalive)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, config.unanswered_milliseconds)
    for option, value in (
        (socket.TCP_KEEPIDLE, config.tcp_keepalive_idle),
        (socket.TCP_KEEPCNT, config.tcp_keepalive_cnt),
        (socket.TCP_KEEPINTVL, config.tcp_keepalive_intvl),
    ):
        if config.tcp_keepalive and value > 0:
            listener.setsockopt(socket.IPPROTO_TCP, option, value)
