"""The two ZeroMQ ports as services."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from twisted.application.service import Service
from twisted.logger import Logger

from tmaster.config.network import NetworkConfig
from tmaster.errors import ConfigError, Problem, TmasterError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Peer, Receiver

if TYPE_CHECKING:
    from txzmq import ZmqFactory

    from .servers import PublishServer, RequestServer


class _Port(Service):
    """Each has a context, and so an I/O thread, of its own: a publish to thousands then delays no reply."""

    _server: "RequestServer | PublishServer | None" = None

    def __init__(
        self, reactor: Any, name: str, port: int, config: NetworkConfig, addresses: KnownAddresses, metrics: Metrics
    ) -> None:
        self.setName(name)
        self.port = port
        self._reactor = reactor
        self._config = config
        self._addresses = addresses
        self._log = ThrottledLog(reactor, Logger())
        self._cut = metrics.counter("connections_cut_total", "Connections that the master closed.", "reason")

    def privilegedStartService(self) -> None:
        if self._server is not None:
            return
        from zmq import ZMQError

        from .sockets import new_factory

        self._server = self._make_server(new_factory(self._reactor))
        try:
            self.port = self._server.bind(self.port)
        except ZMQError as error:
            self._close()
            message = f"cannot listen on {self._config.host} port {self.port}: {error.strerror}"
            raise ConfigError([Problem(message)]) from None

    def startService(self) -> None:
        self.privilegedStartService()  # `twist` does not call it.
        super().startService()

    def stopService(self) -> None:
        super().stopService()
        self._close()

    def _close(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            factory = server.factory
            server.shutdown()
            factory.shutdown()

    def _make_server(self, factory: "ZmqFactory") -> "RequestServer | PublishServer":
        raise NotImplementedError

    def _report(self, peer: Peer, reason: TmasterError) -> None:
        self._cut.inc(type(reason).__name__)
        self._log.warn("the connection from {address} is refused: {reason}", address=peer.address, reason=str(reason))


class ZmqPublishPort(_Port):
    """An `Outlet` on which every subscriber is anonymous."""

    _server: "PublishServer | None" = None

    @property
    def anonymous_subscribers(self) -> int:
        return len(self._server.monitor.peers) if self._server else 0

    def publish(self, envelope: bytes, minions: Collection[str] | None) -> None:
        if self._server is not None:
            self._server.publish(envelope, minions)

    def exclude(self, minion: str) -> None:
        """No subscriber proves an id here. The rotation shuts the minion out."""

    def _make_server(self, factory: "ZmqFactory") -> "PublishServer":
        from .servers import PublishServer

        return PublishServer(factory, self._config, self._addresses, self._report)


class ZmqRequestPort(_Port):
    receiver: Receiver  # Both are set before the port opens.
    publish_side: ZmqPublishPort

    def _make_server(self, factory: "ZmqFactory") -> "RequestServer":
        from .servers import RequestServer

        return RequestServer(
            factory, self._config, self._addresses, self.receiver, lambda: self.publish_side.port, self._report
        )
