"""A master that is built and not yet started: what `services.assemble` takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from twisted.application.service import IService

from tmaster.commands.requests.gateway import Gateway
from tmaster.config.model import Config
from tmaster.config.network import NetworkConfig
from tmaster.content.pool.interface import Workers
from tmaster.runtime.threads import Threads
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Receiver

from .access import AccessArea
from .base import Base
from .delivery import DeliveryArea
from .jobs import JobsArea
from .keys import KeysArea
from .minions import MinionsArea
from .pillar import PillarArea
from .ports import PortServices, build_ports
from .record import RecordArea
from .runs import RunsArea
from .web import WebArea

if TYPE_CHECKING:
    from .cluster import Cluster  # It needs psycopg.


@dataclass(frozen=True)
class Substitutes:
    """What `tmaster.testing` puts in place of threads, processes and sockets."""

    threads: Threads | None = None
    workers: Workers | None = None
    ports: Callable[[Base, NetworkConfig, KnownAddresses], PortServices] = build_ports
    event_sockets: bool = True


@dataclass(frozen=True, kw_only=True)
class Parts:
    tree: Sequence[IService]
    reloaders: Sequence[Callable[[Config], object]]
    base: Base
    keys: KeysArea
    minions: MinionsArea
    jobs: JobsArea
    delivery: DeliveryArea
    access: AccessArea
    pillar: PillarArea
    runs: RunsArea
    record: RecordArea
    web: WebArea
    ports: Sequence[PortServices]
    gateway: Gateway
    receiver: Receiver  # What the ports hand requests to: the gateway, or in a cluster what stands before it.
    cluster: "Cluster | None"
