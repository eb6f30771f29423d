"""Numbers, seals and signs publishes, and sends them to this master's subscribers."""

from collections.abc import Callable, Collection, Sequence

from twisted.internet.interfaces import IReactorTime

from tmaster.config.pki import KeysConfig
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.keys.rotation import Rotation
from tmaster.fleet.keys.succession import Succession
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import Threads
from tmaster.sansio.crypto.rsa import PrivateKey
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.peer import Outlet

from .proxies import Proxies
from .publisher import Addressed


class Transmitter:
    """It is the carrier of a single master. Calls must not overlap."""

    is_shared = False

    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        succession: Succession,
        keys: KeyDirectory,
        fleet: FleetKeys,
        rotation: Rotation,
        presence: Presence,
        proxies: Proxies,
        outlets: Sequence[Outlet],
        crypto: Threads,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._config = config
        self._succession = succession
        self._keys = keys
        self._fleet = fleet
        self._rotation = rotation
        self._presence = presence
        self._proxies = proxies
        self._outlets = outlets
        self._crypto = crypto
        self._sent = metrics.counter("publishes_total", "Publishes that were sent.")

    async def carry(self, jobs: list[Addressed], sent: Callable[[int], None]) -> None:
        sent(self._fleet.epoch)
        await self.send(jobs, self._fleet.epoch, [self._fleet.next_serial() for _ in jobs])

    async def send(self, jobs: Sequence[Addressed], epoch: int, serials: Sequence[int]) -> None:
        """Under the key of that epoch, which is one of the recent."""
        key = self._fleet.recent[self._fleet.epoch - epoch]
        loads = [key.seal(pack({**job.to_wire(), "serial": n})) for (job, _), n in zip(jobs, serials, strict=True)]
        audiences = [None if named is None else self._proxies.with_proxies(named) for _, named in jobs]
        for recipients in audiences if epoch == self._fleet.epoch else ():
            self._note_audience(recipients)
        if self._config.sign_pub_messages:
            envelopes = await self._crypto.run(self._signed, self._succession.current.key, loads)
        else:
            envelopes = [pack({"enc": "aes", "load": load}) for load in loads]
        for_moved = await self._signed_anew(loads, audiences)
        for index, (envelope, recipients) in enumerate(zip(envelopes, audiences, strict=True)):
            self._sent.inc()
            for outlet in self._outlets:
                outlet.publish(envelope, recipients)
                if index in for_moved:
                    outlet.publish(*for_moved[index])

    async def _signed_anew(
        self, loads: list[bytes], audiences: Sequence[Collection[str] | None]
    ) -> dict[int, tuple[bytes, set[str]]]:
        """For minions that check signatures during a rekey. One that can read both copies goes by their serial."""
        if not (self._config.sign_pub_messages and (successor := self._succession.next)):
            return {}
        moved = {
            index: ids for index, each in enumerate(audiences) if (ids := self._succession.need_new_signature(each))
        }
        envelopes = await self._crypto.run(self._signed, successor.key, [loads[index] for index in moved])
        return {index: (envelope, ids) for (index, ids), envelope in zip(moved.items(), envelopes, strict=True)}

    def _note_audience(self, recipients: Collection[str] | None) -> None:
        connected, now = self._presence.connected(), self._clock.seconds()
        if recipients is None or self._presence.anonymous_subscribers():
            self._rotation.published(connected if self._presence.is_complete() else self._keys.accepted(), now)
        else:
            self._rotation.published({minion for minion in recipients if minion in connected}, now)

    def _signed(self, key: PrivateKey, loads: list[bytes]) -> list[bytes]:
        algorithm = self._config.publish_signing_algorithm
        return [
            pack({"enc": "aes", "load": load, "sig": key.sign(algorithm, load), "sig_algo": algorithm})
            for load in loads
        ]
