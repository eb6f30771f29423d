"""Settles who sent a sealed message. Nothing past this point takes an id on trust."""

import hmac
from dataclasses import dataclass

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.pki import KeysConfig
from tmaster.errors import AuthenticationError, BadMessage
from tmaster.fleet.keys.fleet import FleetKeys, Session
from tmaster.fleet.keys.ring import KeyRing
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.threads import Threads
from tmaster.sansio.crypto.crypticle import Crypticle
from tmaster.sansio.crypto.rsa import DEFAULT_SIGNING, SIGNINGS, PublicKey
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.envelope import CURRENT_VERSION, TOK_MESSAGE, Sealed
from tmaster.sansio.wire.fields import Load, optional, required
from tmaster.sansio.wire.loads import unpack_load
from tmaster.sansio.wire.peer import Peer

from .replays import ReplayGuard
from .table import Minion

MAX_NONCE_LENGTH = 64
MAX_HELLO_BYTES = 16 * 1024

# Minions before version 3 send these with no `tok`, and the first kind with no id either. Such a request proves only
# that its sender holds the AES key, which is why `minimum_auth_version` refuses it by default.
_ANONYMOUS_BEFORE_3 = frozenset(
    {
        *("_file_envs", "_file_list", "_dir_list", "_file_list_emptydirs", "_symlink_list"),
        *("_file_hash", "_file_find", "_file_hash_and_stat", "_serve_file", "_master_opts"),
    }
)
_UNPROVEN_BEFORE_3 = _ANONYMOUS_BEFORE_3 | {"_pillar", "_return", "_syndic_return"}


@dataclass(slots=True)
class Proven:
    caller: Minion
    load: Load
    nonce: str
    crypticle: Crypticle  # For the reply.
    session: Session | None  # None if no `tok` proved the id.
    signature: object


def open_load(crypticle: Crypticle, sealed: bytes) -> Load:
    load = unpack_load(crypticle.open(sealed))
    if not isinstance(load, dict):
        raise BadMessage("the load is not a map")
    return load


def _binary(proof: object) -> bytes:
    if isinstance(proof, bytes):
        return proof
    return proof.encode() if isinstance(proof, str) else b""


class Verifier:
    def __init__(self, clock: IReactorTime, config: KeysConfig, ring: KeyRing, fleet: FleetKeys) -> None:
        self._clock = clock
        self._config = config
        self._ring = ring
        self._fleet = fleet
        self._replays = ReplayGuard(config.request_server_ttl)
        self._log = ThrottledLog(clock, Logger())

    def prove(self, peer: Peer, envelope: Sealed) -> Proven:
        """The fields that only serve as proof are taken out of the load."""
        now = wall_time(self._clock)
        crypticle, session = self._keys_for(envelope, now)
        return self._prove(peer, envelope, crypticle, open_load(crypticle, envelope.load), session, now)

    async def prove_large(self, peer: Peer, envelope: Sealed, threads: Threads) -> Proven:
        """The session is looked up anew after the wait, in which the key may have gone."""
        crypticle, _ = self._keys_for(envelope, wall_time(self._clock))
        load = await threads.run(open_load, Crypticle(crypticle.key), envelope.load)
        return self._prove(peer, envelope, crypticle, load, None, wall_time(self._clock))

    def _keys_for(self, envelope: Sealed, now: float) -> tuple[Crypticle, Session | None]:
        if envelope.version < CURRENT_VERSION:
            return self._fleet.current, None
        session = self._session(envelope.minion, now)
        return session.crypticle, session

    def _prove(
        self, peer: Peer, envelope: Sealed, crypticle: Crypticle, load: Load, session: Session | None, now: float
    ) -> Proven:
        minion, nonce = optional(load, "id", str, ""), optional(load, "nonce", str, "")
        tok, signature = load.pop("tok", None), load.pop("sig", None)
        load.pop("nonce", None)
        if envelope.version >= CURRENT_VERSION and minion != envelope.minion:
            raise AuthenticationError("the load names another minion than its envelope")
        if len(nonce) > MAX_NONCE_LENGTH or (envelope.version >= 2 and not nonce):
            raise BadMessage("the request needs a short nonce")
        if tok is None and envelope.version < CURRENT_VERSION:
            caller = self._unproven(peer, minion, required(load, "cmd", str), now)
        else:
            session = session or self._session(minion, now)
            self._check_tok(peer, minion, session, tok)
            caller = Minion(minion, session.fingerprint, peer.address, peer, nonce)
        return Proven(caller, load, nonce, crypticle, session, signature)

    def check_freshness(self, proven: Proven, version: int, *, repeats_nonce: bool) -> None:
        minion, now, ttl = proven.caller.id, wall_time(self._clock), self._config.request_server_ttl
        if ttl and version >= CURRENT_VERSION:
            sent = proven.load.get("ts")
            if not isinstance(sent, int | float) or not abs(now - sent) <= ttl + 1:  # It is in whole seconds.
                raise AuthenticationError(f"a request of {minion!r} is past request_server_ttl; check its clock")
        admits = self._replays.admits_pillar if repeats_nonce else self._replays.is_fresh
        if proven.nonce and not admits(minion, proven.nonce, now):
            raise AuthenticationError(f"a request of {minion!r} is a replay")

    def hello(self, peer: Peer, envelope: Sealed) -> str:
        """A hello is sealed with the AES key, and is not repeated after a rotation."""
        if len(envelope.load) > MAX_HELLO_BYTES:
            raise BadMessage("the hello is too long")
        for crypticle in self._fleet.recent:
            try:
                load = open_load(crypticle, envelope.load)
            except AuthenticationError:
                continue
            minion = required(load, "id", str)
            self._check_tok(peer, minion, self._session(minion, wall_time(self._clock)), load.get("tok"))
            return minion
        raise AuthenticationError("the hello opens with no recent key")

    def is_signed_as_required(self, proven: Proven, envelope: Sealed) -> bool:
        minion = proven.caller.id
        if proven.signature is None:
            if self._config.require_minion_sign_messages:
                self._log.error("a return from {minion!r} is dropped: it has no signature", minion=minion)
            return not self._config.require_minion_sign_messages
        key, algorithm = self._ring.accepted_key(minion), envelope.sig_algo or DEFAULT_SIGNING
        if key and algorithm in SIGNINGS and key.verifies(algorithm, pack(proven.load), _binary(proven.signature)):
            return True
        drop = self._config.drop_messages_signature_fail
        outcome = "dropped" if drop else "kept"
        self._log.warn(
            "a return from {minion!r} has a wrong signature, and is {outcome}", minion=minion, outcome=outcome
        )
        return not drop

    def current_key(self, caller: Minion) -> PublicKey:
        """For a reply that only that id may read, whoever asked. A request may take longer than the key lasts."""
        key = self._ring.accepted_key(caller.id)
        if key is None or key.fingerprint != caller.fingerprint:
            raise AuthenticationError(f"the key of {caller.id!r} is no longer accepted")
        return key

    def _session(self, minion: str, now: float) -> Session:
        key = self._ring.accepted_key(minion)
        if key is None:
            raise AuthenticationError(f"no key is accepted for {minion!r:.80}")
        return self._fleet.session(minion, key, now)

    def _check_tok(self, peer: Peer, minion: str, session: Session, tok: object) -> None:
        proof = _binary(tok)
        if not (session.tok and hmac.compare_digest(session.tok, proof)):
            if not session.key.verifies_x931(TOK_MESSAGE, proof):
                raise AuthenticationError(f"the token of {minion!r} is missing or wrong")
            session.tok = proof
        if not peer.may_be(minion):
            raise AuthenticationError(f"the certificate does not name {minion!r}")

    def _unproven(self, peer: Peer, minion: str, command: str, now: float) -> Minion:
        if command in _ANONYMOUS_BEFORE_3 and not minion:
            return Minion("", "", peer.address, peer)
        if command not in _UNPROVEN_BEFORE_3 or not peer.may_be(minion):
            raise AuthenticationError(f"{command!r:.80} needs the minion's token")
        return Minion(minion, self._session(minion, now).fingerprint, peer.address, peer)
