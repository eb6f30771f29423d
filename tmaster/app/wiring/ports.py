"""The request and publish ports of each transport."""

from collections.abc import Callable
from dataclasses import dataclass

from twisted.internet.interfaces import IProtocolFactory

from tmaster.config.network import NetworkConfig
from tmaster.errors import ConfigError, Problem
from tmaster.fleet.minions.addresses import CHECK_SECONDS, AddressKeeper
from tmaster.protocols import PortFactory, PublishFactory, RequestFactory
from tmaster.runtime.service import Lifecycle
from tmaster.runtime.tasks import Chore
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Outlet, Receiver
from tmaster.storage.files.addresses import AddressFile
from tmaster.transports.stream_port import StreamPort
from tmaster.transports.zeromq.ports import ZmqPublishPort, ZmqRequestPort

from .base import Area, Base


@dataclass(frozen=True)
class PortServices:
    transport: str
    request: StreamPort | ZmqRequestPort
    publish: StreamPort | ZmqPublishPort
    outlet: Outlet
    connect: Callable[[Receiver], None]  # The receiver needs the outlets, so it comes later.


def known_addresses(config: NetworkConfig) -> KnownAddresses:
    return KnownAddresses(
        config.host, config.request_bytes, config.stranger_bytes, config.stranger_connections, config.stranger_rate
    )


def keep_addresses(base: Base, addresses: KnownAddresses) -> Area:
    file = AddressFile(base.config.process.state_dir / "addresses.p")
    keeper = AddressKeeper(addresses, file, base.reactor, base.disk)
    return Area(
        services=[Lifecycle("addresses", start=keeper.start, stop=keeper.stop)],
        chores=[Chore("addresses", CHECK_SECONDS, keeper.check)],
    )


def build_ports(base: Base, config: NetworkConfig, addresses: KnownAddresses) -> PortServices:
    if config.transport == "zeromq":
        return _zeromq(base, config, addresses)
    arguments = (base.reactor, config, addresses, base.metrics)
    if config.transport == "tcp":
        publish = PublishFactory(*arguments)
        return stream_ports(base, RequestFactory(*arguments), publish, publish)
    try:
        from tmaster.transports.websocket import WebSocketPublishFactory, WebSocketRequestFactory
    except ImportError:
        raise ConfigError([Problem("transport ws needs the extra `websocket`: pip install wsproto")]) from None
    request = WebSocketRequestFactory(*arguments)
    request.publish_side = WebSocketPublishFactory(*arguments)
    return stream_ports(base, request, request.publish_side, request.publish_side)


def _zeromq(base: Base, config: NetworkConfig, addresses: KnownAddresses) -> PortServices:
    publish = ZmqPublishPort(base.reactor, "zeromq-publish", config.publish_port, config, addresses, base.metrics)
    request = ZmqRequestPort(base.reactor, "zeromq-request", config.ret_port, config, addresses, base.metrics)
    request.publish_side = publish

    def connect(receiver: Receiver) -> None:
        request.receiver = receiver

    return PortServices(config.transport, request, publish, publish, connect)


def stream_ports(base: Base, request: PortFactory, publish: PortFactory, outlet: Outlet) -> PortServices:
    config, name = request.config, request.config.transport
    wrap = _tls_wrapper(config)
    publish_port = StreamPort(base.reactor, f"{name}-publish", config.publish_port, publish, wrap(publish))
    request_port = StreamPort(base.reactor, f"{name}-request", config.ret_port, request, wrap(request))
    request.publish_port = lambda: publish_port.port

    def connect(receiver: Receiver) -> None:
        request.receiver = publish.receiver = receiver

    return PortServices(name, request_port, publish_port, outlet, connect)


def _tls_wrapper(config: NetworkConfig) -> Callable[[PortFactory], IProtocolFactory]:
    if config.ssl is None:
        return lambda factory: factory
    from tmaster.transports.tls_port import TlsWrapper

    return TlsWrapper(config.ssl)
