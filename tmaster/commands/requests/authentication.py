"""`_auth`: the one request that needs no proof, and whose answer only the offered key can read."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.pki import KeysConfig
from tmaster.fleet.events import EventBus
from tmaster.fleet.keys.decision import AuthDecision
from tmaster.fleet.keys.enrolment import AuthAct, Enrolment
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.keys.succession import Succession
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.clock import wall_time
from tmaster.runtime.lanes import Lanes
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import SingleFlight
from tmaster.sansio.crypto.rsa import ENCRYPTIONS, SIGNINGS, BadKey, PublicKey
from tmaster.sansio.wire.authentication import AuthRequest, Grant, acceptance, open_token, refusal, unsigned_refusal
from tmaster.sansio.wire.envelope import Clear
from tmaster.sansio.wire.names import is_minion_id
from tmaster.sansio.wire.peer import Peer
from tmaster.storage.files.master_keys import MasterKeys

from .authentication_queue import AuthenticationQueue

KEPT_ANSWERS = 512  # For a repeat that crosses its answer on the way.
SEAT_SECONDS = 30.0  # Under `max_minions`, how long an authentication keeps a place for the connection that follows.

_RESULTS: dict[AuthAct, bool | str] = {AuthAct.PEND: True, AuthAct.FULL: "full"}


class Authentications(Service):
    name = "authentications"

    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        succession: Succession,
        enrolment: Enrolment,
        fleet: FleetKeys,
        presence: Presence,
        queue: AuthenticationQueue,
        on_grant: Callable[[str], object],
        crypto: Lanes,
        events: EventBus,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._config = config
        self._succession = succession
        self._enrolment = enrolment
        self._fleet = fleet
        self._presence = presence
        self._queue = queue
        self._on_grant = on_grant  # Told the address.
        self._crypto = crypto
        self._events = events
        self._log = ThrottledLog(clock, Logger())
        self._answers: OrderedDict[tuple[AuthRequest, Grant], bytes] = OrderedDict()
        self._signatures: dict[str, tuple[str, bytes]] = {}  # By the master's key: an AES key, and its signature.
        self._signing: SingleFlight[tuple[str, str], bytes] = SingleFlight()
        self._seats: dict[str, float] = {}
        self._count = metrics.counter("sign_ins_total", "Sign-ins that were answered.", "outcome")
        presence.subscribe(lambda minion, _: self._seats.pop(minion, None))

    async def stopService(self) -> None:
        """It stops after the request ports, and waits for the authentications that are under way."""
        super().stopService()
        await self._queue.when_idle()
        await self._crypto.when_idle()

    async def answer(self, peer: Peer, envelope: Clear) -> bytes | None:
        request = AuthRequest.parse(envelope)
        envelope.load.clear()  # Whatever else it holds would be kept for as long as the request waits.
        if request.enc_algo not in ENCRYPTIONS:
            return unsigned_refusal("bad enc algo")
        if request.sig_algo not in SIGNINGS:
            return unsigned_refusal("bad sig algo")
        key = self._usable_key(peer, request)
        accepted = key is not None and self._enrolment.verdict(request.minion, key) is AuthDecision.ACCEPTED
        turn = (request, peer.address, peer.publish_port, key is None)
        decide = partial(self._decide, peer, request, key, accepted)
        return await self._queue.submit(turn, peer, decide, accepted_as=request.minion if accepted else None)

    def _usable_key(self, peer: Peer, request: AuthRequest) -> PublicKey | None:
        try:
            if not is_minion_id(request.minion):
                raise BadKey("the id is not valid")
            if not peer.may_be(request.minion):
                raise BadKey("its certificate does not name that id")
            return PublicKey.from_pem(request.pub.encode())
        except BadKey as error:
            minion = request.minion[:80]
            self._log.warn("{minion!r} at {address} is refused: {why}", minion=minion, address=peer.address, why=error)
            return None

    async def _decide(self, peer: Peer, request: AuthRequest, key: PublicKey | None, was_accepted: bool) -> bytes:
        master, successor = self._succession.current, self._succession.next
        token = await self._crypto.run(open_token, successor.key, request) if successor else b""
        if successor and token:
            master = successor
        if key is None:
            self._count.inc("invalid")
            return await self._crypto.run(refusal, master.key, request, False)
        while True:
            verdict = self._enrolment.verdict(request.minion, key)
            if was_accepted and verdict is AuthDecision.NEW:
                # Deleted since it asked. Stored as pending, the key would shut out the host's replacement.
                self._count.inc(AuthAct.PEND.value)
                return await self._crypto.run(refusal, master.key, request, True)
            if self._is_full(request.minion):
                outcome = AuthAct.FULL
            elif verdict is AuthDecision.ACCEPTED:
                outcome = AuthAct.ACCEPT
            else:
                outcome = await self._enrolment.enrol(request.minion, key, request.grains, peer.address)
            if outcome is not AuthAct.ACCEPT:
                self._announce(request, outcome)
                return await self._crypto.run(refusal, master.key, request, _RESULTS.get(outcome, False))
            if self._config.max_minions and request.minion not in self._presence.connected():
                self._seats[request.minion] = self._clock.seconds()
            if (answer := await self._grant(peer, request, key, master)) is not None:
                return answer

    async def _grant(self, peer: Peer, request: AuthRequest, key: PublicKey, master: MasterKeys) -> bytes | None:
        """None if the key went, or the AES key changed, while the answer was being made."""
        publish_key = self._fleet.current.key
        signed, signature = self._signatures.get(master.public_pem, ("", b""))
        session = self._fleet.session(request.minion, key, wall_time(self._clock))
        grant = Grant(
            publish_key,
            signature if signed == publish_key else await self._sign(master, publish_key),
            session.crypticle.key,
            peer.publish_port,
            master.public_pem,
            master.pub_sigs.get(request.sig_algo),
        )
        earlier = self._answers.get((request, grant))
        answer = await self._crypto.run(acceptance, master.key, request, key, grant) if earlier is None else earlier
        if (
            self._enrolment.verdict(request.minion, key) is not AuthDecision.ACCEPTED
            or self._fleet.current.key != publish_key
        ):
            return None
        self._fleet.handed_out(request.minion)
        self._succession.signed_in(request.minion, master)
        self._on_grant(peer.address)
        if earlier is None:
            self._announce(request, AuthAct.ACCEPT)
        if earlier is None and request.nonce:
            self._answers[request, grant] = answer
            if len(self._answers) > KEPT_ANSWERS:
                self._answers.popitem(last=False)
        return answer

    async def _sign(self, master: MasterKeys, publish_key: str) -> bytes:
        digest = hashlib.sha256(publish_key.encode()).hexdigest().encode()
        sign = partial(self._crypto.run, master.key.sign_x931, digest)
        signature = await self._signing.run((master.public_pem, publish_key), sign)
        self._signatures[master.public_pem] = (publish_key, signature)
        return signature

    def _is_full(self, minion: str) -> bool:
        connected = self._presence.connected()
        if not self._config.max_minions or minion in connected or minion in self._seats:
            return False
        now = self._clock.seconds()
        if len(connected) + len(self._seats) >= self._config.max_minions:
            self._seats = {id: since for id, since in self._seats.items() if now - since < SEAT_SECONDS}
        return len(connected) + len(self._seats) >= self._config.max_minions

    def _announce(self, request: AuthRequest, outcome: AuthAct) -> None:
        self._count.inc(outcome.value)
        if outcome is AuthAct.FULL:
            self._log.warn("{minion!r} has to wait: max_minions is reached", minion=request.minion)
        if self._config.auth_events:
            result = outcome in (AuthAct.ACCEPT, AuthAct.PEND)
            data: dict[str, object] = {"result": result, "act": outcome.value, "id": request.minion, "pub": request.pub}
            if outcome.value in self._config.auth_events_autosign_grains and (grains := request.grains):
                data["autosign_grains"] = grains
            self._events.fire("salt/auth", data)
