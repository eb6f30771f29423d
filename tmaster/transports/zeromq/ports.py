"""The two ZeroMQ ports as services."""

import socket
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from twisted.application.service import Service

from tmaster.config.network import NetworkConfig
from tmaster.errors import ConfigError, Problem
from tmaster.protocols import PortLog
from tmaster.runtime.admission import Admission
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.transports.keepalive import tune_listener

if TYPE_CHECKING:
    from .servers import PublishServer, RequestServer


class _ZmqPort(Service):
    """Each has a context, and so an I/O thread, of its own: a publish to thousands then delays no reply."""

    _server: "RequestServer | PublishServer | None" = None

    port: int

    def __init__(self, reactor: Any, config: NetworkConfig, addresses: KnownAddresses, metrics: Metrics) -> None:
        self._reactor = reactor
        self._config = config
        self._addresses = addresses
        self._log = PortLog(reactor, metrics)

    def privilegedStartService(self) -> None:
        if self._server is None:
            listener = self._listen()
            self.port = listener.getsockname()[1]
            self._server = self._make_server()
            self._server.adopt(listener)

    def startService(self) -> None:
        self.privilegedStartService()  # `twist` does not call it.
        super().startService()

    def stopService(self) -> None:
        super().stopService()
        server, self._server = self._server, None
        if server is not None:
            factory = server.factory
            server.shutdown()
            factory.shutdown()

    def _listen(self) -> socket.socket:
        """We make the socket, since libzmq cannot set every option that it needs."""
        host, is_ipv6 = self._config.host, ":" in self._config.host
        family, backlog = socket.AF_INET6 if is_ipv6 else socket.AF_INET, self._config.zmq_backlog
        try:
            listener = socket.create_server((host, self.port), family=family, backlog=backlog, dualstack_ipv6=is_ipv6)
        except OSError as error:
            raise ConfigError([Problem(f"cannot listen on {host} port {self.port}: {error.strerror}")]) from None
        listener.setblocking(False)
        tune_listener(listener, self._config)
        return listener

    def _make_server(self) -> "RequestServer | PublishServer":
        raise NotImplementedError


class ZmqPublishPort(_ZmqPort):
    """An `Outlet` on which every subscriber is anonymous."""

    name = "zeromq-publish"
    _server: "PublishServer | None" = None

    def __init__(self, reactor: Any, config: NetworkConfig, addresses: KnownAddresses, metrics: Metrics) -> None:
        super().__init__(reactor, config, addresses, metrics)
        self.port = config.publish_port

    @property
    def anonymous_subscribers(self) -> int:
        return len(self._server.monitor.peers) if self._server else 0

    def publish(self, envelope: bytes, minions: Collection[str] | None) -> None:
        if self._server is not None:
            self._server.publish(envelope, minions)

    def exclude(self, minion: str) -> None:
        """No subscriber proves an id here. The rotation shuts the minion out."""

    def _make_server(self) -> "PublishServer":
        from .servers import PublishServer

        return PublishServer(self._reactor, self._config, self._addresses, self._log)


class ZmqRequestPort(_ZmqPort):
    name = "zeromq-request"

    def __init__(
        self, reactor: Any, config: NetworkConfig, addresses: KnownAddresses, metrics: Metrics, publish: ZmqPublishPort
    ) -> None:
        super().__init__(reactor, config, addresses, metrics)
        self.port = config.ret_port
        self._publish = publish

    def connect(self, admission: Admission) -> None:
        """Before the port opens."""
        self._admission = admission

    def _make_server(self) -> "RequestServer":
        from .servers import RequestServer

        return RequestServer(
            self._reactor, self._config, self._addresses, self._admission, lambda: self._publish.port, self._log
        )
