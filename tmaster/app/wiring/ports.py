"""The request and publish ports of each transport."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tmaster.config.network import NetworkConfig
from tmaster.errors import ConfigError, Problem
from tmaster.fleet.minions.addresses import CHECK_SECONDS, AddressKeeper
from tmaster.protocols import Encryption, PortFactory, PublishFactory, RequestFactory
from tmaster.runtime.admission import Admission
from tmaster.runtime.spool import Spool
from tmaster.runtime.tasks import Chore
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Outlet, Receiver
from tmaster.storage.files.addresses import AddressFile
from tmaster.transports.stream_port import StreamPort
from tmaster.transports.zeromq.ports import ZmqPublishPort, ZmqRequestPort

from .base import Area, Base

if TYPE_CHECKING:
    from tmaster.transports.websocket import WebSocketPublishFactory


@dataclass(frozen=True)
class PortServices:
    transport: str
    request: StreamPort | ZmqRequestPort
    publish: StreamPort | ZmqPublishPort
    outlet: Outlet
    fronts: Sequence[PortFactory | ZmqRequestPort]  # What takes messages in.


def known_addresses(config: NetworkConfig) -> KnownAddresses:
    return KnownAddresses(
        config.host, config.request_bytes, config.stranger_bytes, config.stranger_connections, config.stranger_rate
    )


def keep_addresses(base: Base, addresses: KnownAddresses) -> Area:
    file = AddressFile(base.config.process.state_dir / "addresses.p")
    keeper = AddressKeeper(addresses, file, base.reactor, base.disk)
    return Area(
        services=[keeper],
        chores=[Chore("addresses", CHECK_SECONDS, keeper.check)],
    )


def connect_ports(base: Base, ports: Sequence[PortServices], receiver: Receiver, known: KnownAddresses) -> Admission:
    """The receiver is built from the publish ports, so they learn of it only now."""
    spool = Spool(base.reactor, base.config.process.state_dir, base.disk)
    admission = Admission(base.reactor, receiver, known, spool, base.large_lane, base.metrics)
    for each in ports:
        for front in each.fronts:
            front.connect(admission)
    return admission


def build_ports(base: Base, config: NetworkConfig, addresses: KnownAddresses) -> PortServices:
    arguments = (base.reactor, config, addresses, base.metrics)
    if config.transport == "zeromq":
        publish = ZmqPublishPort(*arguments)
        request = ZmqRequestPort(*arguments, publish)
        return PortServices(config.transport, request, publish, publish, [request])
    tls = _tls(config)
    if config.transport == "tcp":
        return stream_ports(base, PublishFactory(*arguments, tls), partial(RequestFactory, *arguments, tls))
    try:
        from tmaster.transports.websocket import WebSocketPublishFactory, WebSocketRequestFactory
    except ImportError:
        raise ConfigError([Problem("transport ws needs the extra `websocket`: pip install wsproto")]) from None
    subscribers = WebSocketPublishFactory(*arguments, tls)
    return stream_ports(base, subscribers, partial(WebSocketRequestFactory, subscribers, *arguments, tls))


def stream_ports(
    base: Base,
    publish: "PublishFactory | WebSocketPublishFactory",
    request_factory: Callable[[Callable[[], int]], PortFactory],
) -> PortServices:
    config, name = publish.config, publish.config.transport
    publish_port = StreamPort(base.reactor, f"{name}-publish", config.publish_port, publish)
    request = request_factory(lambda: publish_port.port)
    request_port = StreamPort(base.reactor, f"{name}-request", config.ret_port, request)
    return PortServices(name, request_port, publish_port, publish, [request, publish])


def _tls(config: NetworkConfig) -> Encryption | None:
    if config.ssl is None:
        return None
    from tmaster.transports.tls import TlsEncryption  # OpenSSL's bindings are slow to import.

    return TlsEncryption(config.ssl, config.id_from_certificate)
