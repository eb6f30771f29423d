"""A listening TCP port as a service."""

import socket
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.error import CannotListenError
from twisted.internet.interfaces import IProtocolFactory

from tmaster.config.network import NetworkConfig
from tmaster.errors import ConfigError, Problem
from tmaster.protocols import PortFactory

LINGER_SECONDS = 1.0  # At a stop, for what is already written.


class StreamPort(Service):
    def __init__(self, reactor: Any, name: str, port: int, factory: PortFactory, wrapped: IProtocolFactory) -> None:
        """`wrapped` is the factory, inside TLS if that is on."""
        self.setName(name)
        self.factory = factory
        self.port = port
        self._reactor = reactor
        self._wrapped = wrapped
        self._listening: Any = None

    def privilegedStartService(self) -> None:
        if self._listening is not None:
            return
        config = self.factory.config
        try:
            self._listening = self._reactor.listenTCP(self.port, self._wrapped, config.zmq_backlog, config.host)
        except CannotListenError as error:
            raise ConfigError(
                [Problem(f"cannot listen on {config.host} port {self.port}: {error.socketError}")]
            ) from None
        self.port = self._listening.getHost().port
        if listener := getattr(self._listening, "socket", None):  # A reactor in memory has none.
            _set_options(listener, config)

    def startService(self) -> None:
        self.privilegedStartService()  # `twist` does not call it.
        super().startService()

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return Deferred.fromCoroutine(self._stop())

    async def _stop(self) -> None:
        listening, self._listening = self._listening, None
        if listening is not None:
            await maybeDeferred(listening.stopListening)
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
