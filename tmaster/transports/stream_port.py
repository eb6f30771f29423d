"""A request or publish port of the TCP and WebSocket transports."""

from typing import Any

from tmaster.protocols import PortFactory
from tmaster.runtime.patience import patiently
from tmaster.runtime.port import ListeningPort

from .keepalive import LOOK_SECONDS, Retries, tune_listener

LINGER_SECONDS = 1.0  # At a stop, for what is already written.


class StreamPort(ListeningPort):
    def __init__(self, reactor: Any, name: str, port: int, factory: PortFactory) -> None:
        wrapped = factory.tls.wrap(factory) if factory.tls else factory
        super().__init__(reactor, name, factory.config.host, port, factory.config.zmq_backlog, wrapped)
        self.factory = factory
        self._retries = Retries(reactor, lambda: (connection.descriptor for connection in factory.connections))

    def _listen(self) -> None:
        super()._listen()
        if listener := getattr(self._listening, "socket", None):  # A reactor in memory has none.
            tune_listener(listener, self.factory.config)
            self._retries.start(LOOK_SECONDS, now=False)

    async def _close_connections(self) -> None:
        if self._retries.running:
            self._retries.stop()
        connections = self.factory.connections
        for connection in list(connections):
            connection.close()
        emptied = self.factory.emptied.wait(unless=not connections)
        if not await patiently(self._reactor, LINGER_SECONDS, emptied):
            for connection in list(connections):
                connection.transport.abortConnection()
        await emptied
