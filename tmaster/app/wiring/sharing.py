"""The parts that depend on whether the master is alone. These are the single master's; `cluster.py` has the others."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from tmaster.commands.requests.gateway import Gateway
from tmaster.fleet.delivery.publisher import Carrier, Publisher
from tmaster.fleet.delivery.transmitter import Transmitter
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.keys.ring import KeyRing
from tmaster.fleet.keys.rotation import Rotation
from tmaster.fleet.minions.presence import Presence
from tmaster.maintenance import KeyRotationService
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Outlet, Receiver
from tmaster.storage.files.held import FileHeldStore
from tmaster.storage.files.jobs_batches import BatchFiles
from tmaster.storage.files.key_files import FileKeyStore
from tmaster.storage.files.secrets import FileSecretStore
from tmaster.storage.held import HeldStore
from tmaster.storage.jobs import JobStore
from tmaster.storage.key_store import KeyStore
from tmaster.storage.minions import MinionChanges, MinionStore
from tmaster.storage.peers import PeerStore
from tmaster.storage.tokens import TokenStore

from .base import Area, Base

if TYPE_CHECKING:
    from tmaster.fleet.cluster.rotation import SharedRotation

    from .access import AccessArea
    from .delivery import DeliveryArea
    from .jobs import JobsArea
    from .keys import KeysArea
    from .minions import MinionsArea

RotationService: TypeAlias = "KeyRotationService | SharedRotation"


class Sharing:
    """None stands for the area's own file store."""

    def __init__(self, base: Base) -> None:
        self._base = base
        self._process = base.config.process

    def is_leader(self) -> bool:
        return True

    def problems(self) -> list[str]:
        """Why the master is not ready."""
        return []

    def knows_everyone(self) -> bool:
        """Whether every master has said who is connected to it."""
        return True

    def key_store(self) -> KeyStore:
        return FileKeyStore(self._process.pki_dir, self._process.state_dir)

    def fleet_keys(self) -> FleetKeys:
        return FleetKeys(self._base.config.keys.publish_session)

    def rotation_service(
        self, master_fingerprint: Callable[[], str], ring: KeyRing, fleet: FleetKeys, rotation: Rotation
    ) -> RotationService:
        base, store = self._base, FileSecretStore(self._process.cachedir, self._process.state_dir)
        return KeyRotationService(
            base.reactor,
            base.config.keys,
            master_fingerprint,
            ring,
            fleet,
            rotation,
            store,
            base.disk,
            base.tasks,
            base.events,
            base.metrics,
        )

    def minion_storage(self) -> tuple[MinionStore, MinionChanges] | None:
        return None

    def job_store(self) -> JobStore | None:
        return None

    def token_store(self) -> TokenStore | None:
        return None

    def peer_store(self) -> PeerStore | None:
        return None

    def batch_files(self) -> BatchFiles | None:
        return None

    def held_store(self) -> HeldStore:
        return FileHeldStore(self._process.state_dir)

    def presence(self, outlets: Sequence[Outlet]) -> Presence:
        return Presence(self._base.metrics)

    def other_outlets(self) -> Sequence[Outlet]:
        return ()

    def carrier(self, transmitter: Transmitter) -> Carrier:
        return transmitter

    def confirmation(self, publisher: Publisher) -> Callable[[], Awaitable[object]] | None:
        return None

    def receiver(self, gateway: Gateway, addresses: KnownAddresses) -> Receiver:
        return gateway

    def closing(self) -> None:
        """Called as the master begins to stop."""

    def connect(
        self,
        keys: "KeysArea",
        minions: "MinionsArea",
        jobs: "JobsArea",
        delivery: "DeliveryArea",
        access: "AccessArea",
        batches: Area,
    ) -> Area:
        """Its services start before all storage, and its listeners just before those of delivery."""
        return Area()
