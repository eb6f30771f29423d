"""The event sockets."""

from tmaster.transports.event_publisher import EventPublisher
from tmaster.transports.event_sockets import EventSockets, FiringTools

from .base import Area, Base


def build_bus(base: Base) -> Area:
    config = base.config
    publisher = EventPublisher(config.bus, base.reactor, base.events, base.disk, base.large_lane.hold, base.metrics)
    tools = FiringTools(base.reactor, base.events, base.metrics)
    # Under `ipv6`, tools of 3007 and later dial the second, and those of 3006 still the first.
    loopbacks = ["127.0.0.1", "::1"] if config.network.ipv6 else ["127.0.0.1"]
    sockets = EventSockets(config.bus, config.process.sock_dir, loopbacks, base.reactor, publisher, tools)
    return Area(services=[sockets])
