"""The event sockets."""

from tmaster.transports.event_publisher import EventPublisher
from tmaster.transports.event_sockets import EventSockets, FiringTools

from .base import Area, Base


def build_bus(base: Base) -> Area:
    config = base.config
    publisher = EventPublisher(config.bus, base.reactor, base.events, base.disk, base.metrics)
    tools = FiringTools(base.reactor, base.events, base.metrics)
    loopback = "::1" if config.opts.get("ipv6") else "127.0.0.1"
    return Area(listeners=[EventSockets(config.bus, config.process.sock_dir, loopback, base.reactor, publisher, tools)])
