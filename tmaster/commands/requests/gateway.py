"""Every request's way: parse the envelope, prove the caller, look the command up, and seal the result."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from time import perf_counter
from typing import Any, TypeGuard, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger

from tmaster.config.pki import KeysConfig
from tmaster.errors import AuthenticationError, BadMessage, LimitExceeded, StorageError, TmasterError
from tmaster.fleet.keys.succession import Succession
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.pacer import Pacer
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.crypto.crypticle import Crypticle
from tmaster.sansio.crypto.rsa import ENCRYPTIONS, SIGNINGS
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.codec import pack, pack_bytes
from tmaster.sansio.wire.envelope import BAD_LOAD, TRY_AGAIN, Clear, Sealed, parse_from
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.peer import Peer, Reply
from tmaster.sansio.wire.pieces import pack_in_pieces
from tmaster.sansio.wire.rate import Flooding

from .authentication import Authentications
from .identity import Verifier
from .private_reply import private_reply
from .table import LocalCommand, Minion, MinionCommand, Packed

C = TypeVar("C", LocalCommand[Any], MinionCommand[Any])

# More than this is opened or sealed in a thread, and so on any core.
LARGE_REQUEST_BYTES, LARGE_REPLY_BYTES = 2 * 1024 * 1024, 512 * 1024
# Requests with grains or the result of states come from a whole fleet at once, and so do those for long lists.
# They take a few milliseconds of each
# turn of the reactor, so that short ones overtake them.
BULKY_BYTES = 2048
BULKY_BYTES_PER_TURN = 128 * 1024
HANDLING_BYTES = 16 * 1024  # As many take as long to open as the rest of a request takes.

BULKY_REPLY_BYTES, REPLY_BYTES_PER_TURN = 16 * 1024, 1024 * 1024
_SEALING_AT_ONCE = len(os.sched_getaffinity(0))  # More would stand in front of the RSA of pillars.
_HUGE_BYTES, _BREATH_SECONDS = 16 * 1024 * 1024, 0.01
_UNKNOWN_COMMAND = pack({})
_FAILED = "Some exception handling minion payload"  # What stock tools expect when a clear command fails.


class Gateway:
    """Each request is answered exactly once, and no exception leaves for the transport."""

    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        succession: Succession,
        verifier: Verifier,
        sign_ins: Authentications,
        presence: Presence,
        addresses: KnownAddresses,
        minion_commands: Iterable[MinionCommand[Any]],
        local_commands: Iterable[LocalCommand[Any]],
        crypto: Threads,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._config = config
        self._succession = succession
        self._verifier = verifier
        self._sign_ins = sign_ins
        self._presence = presence
        self._addresses = addresses
        self.minion_commands = _table(minion_commands)
        self.local_commands = _table(local_commands)
        self._crypto = crypto
        self._log = ThrottledLog(clock, Logger())
        self._bulky = Pacer(clock, BULKY_BYTES_PER_TURN)
        self._bulky_replies = Pacer(clock, REPLY_BYTES_PER_TURN)
        self._sealing = Turns(_SEALING_AT_ONCE)
        self._in_flight = 0
        self._seconds = metrics.histogram("request_seconds", "Time from a request to its answer.", "command")
        self._refused = metrics.counter("requests_refused_total", "Requests that were refused.", "reason")
        self._failed = metrics.counter("requests_failed_total", "Commands that raised an error.", "command")
        metrics.gauge("requests_in_flight", "Requests that wait for their answer.", lambda: self._in_flight)

    def request(self, peer: Peer, body: bytes, reply: Reply, step_aside: Callable[[], object]) -> None:
        Deferred.fromCoroutine(self._serve(peer, body, reply, step_aside))

    def refusal(self, peer: Peer, error: TmasterError) -> bytes:
        """Reports a request that is not served, and returns its answer."""
        self._refuse(peer, error)
        if isinstance(error, Flooding):
            peer.close()
        return pack({"error": str(error)}) if isinstance(error, LimitExceeded) else BAD_LOAD

    def hello(self, peer: Peer, body: bytes) -> str | None:
        try:
            envelope = self._parse(peer, body)
            if not isinstance(envelope, Sealed):
                raise BadMessage("a hello must be sealed")
            minion = self._verifier.hello(peer, envelope)
        except TmasterError as error:
            self._refuse(peer, error)
            return None
        self._welcome(peer, minion)
        return minion

    def closed(self, peer: Peer) -> None:
        self._presence.detach(peer)

    async def _serve(self, peer: Peer, body: bytes, reply: Reply, step_aside: Callable[[], object]) -> None:
        self._in_flight += 1
        answer: bytes | None
        try:
            if len(body) > _HUGE_BYTES:  # The transport has just copied it, and parsing copies it again.
                await deferLater(self._clock, _BREATH_SECONDS)
            envelope = self._parse(peer, body)
            del body
            if isinstance(envelope, Sealed):
                answer = await self._sealed(peer, envelope, step_aside)
            else:
                step_aside()  # Authentications, logins and runners have queues of their own.
                answer = await self._clear(peer, envelope)
        except TmasterError as error:
            answer = self.refusal(peer, error)
        except Exception:  # noqa: BLE001 (the peer is still owed an answer)
            self._log.failure("a request from {address} failed", address=peer.address)
            answer = TRY_AGAIN
        self._in_flight -= 1
        reply(answer)

    def _parse(self, peer: Peer, body: bytes) -> Clear | Sealed:
        envelope = parse_from(peer, body, self._addresses, self._clock.seconds())
        if envelope.version < self._config.minimum_auth_version:
            raise AuthenticationError(f"protocol version {envelope.version} is below minimum_auth_version")
        return envelope

    async def _clear(self, peer: Peer, envelope: Clear) -> bytes | None:
        started = perf_counter()
        name = envelope.load.get("cmd")
        if name == "_auth":
            answer = await self._sign_ins.answer(peer, envelope)
        elif isinstance(name, str) and (command := self.local_commands.get(name)):
            try:
                outcome = command.handle(peer.address, command.parse(envelope.load))
                outcome = await outcome if _is_awaitable(outcome) else outcome
                answer = await self._crypto.run(pack_in_pieces, outcome) if command.may_be_large else pack(outcome)
            except Exception as error:  # noqa: BLE001 (the tool is told, and the cause is logged)
                self._report(command.name, error, "{address}", address=peer.address)
                answer = pack(_FAILED)
        else:
            self._refuse(peer, BadMessage(f"there is no clear command {name!r:.80}"))
            return _UNKNOWN_COMMAND
        self._seconds.observe(perf_counter() - started, name)
        return answer

    async def _sealed(self, peer: Peer, envelope: Sealed, step_aside: Callable[[], object]) -> bytes:
        started = perf_counter()
        if len(envelope.load) > BULKY_BYTES:
            await self._bulky.admit(len(envelope.load) + HANDLING_BYTES)
        if not (is_large := len(envelope.load) > LARGE_REQUEST_BYTES):
            proven = self._verifier.prove(peer, envelope)
        else:
            proven = await self._verifier.prove_large(peer, envelope, self._crypto)
        load, crypticle, name = proven.load, proven.crypticle, proven.load.get("cmd")
        nonce = proven.nonce if envelope.version >= 2 else ""
        envelope.load = b""  # Thousands of requests may wait for the disk or a worker.
        command = self.minion_commands.get(name) if isinstance(name, str) else None
        self._verifier.check_freshness(proven, envelope.version, repeats_nonce=bool(command and command.repeats_nonce))
        if proven.session is not None:
            self._welcome(peer, proven.caller.id)
        if command is None:
            self._refuse(peer, BadMessage(f"there is no minion command {name!r:.80}"))
            return _seal(crypticle, _UNKNOWN_COMMAND, nonce)
        if command.checks_signature and not self._verifier.is_signed_as_required(proven, envelope):
            return _seal(crypticle, pack(False), nonce)
        if command.private:
            self._succession.require_known_trust(proven.caller.id)
        if command.slow:
            step_aside()
        caller = proven.caller
        try:
            query = await self._crypto.run(_parse_and_free, command, load) if is_large else command.parse(load)
            del proven, load  # A return that waits for the disk would take six times the room.
            result = command.handle(caller, query)
            if type(result) is not Packed and _is_awaitable(result):
                result = await result
            packed = result.content if isinstance(result, Packed) else pack(result)
        except Exception as error:  # noqa: BLE001 ("bad load" would cost three authentications and five repeats)
            self._report(command.name, error, "{minion!r}", minion=caller.id)
            if command.retry and isinstance(error, StorageError | LimitExceeded):
                return TRY_AGAIN
            packed = pack(command.refusal)
        if command.private:
            answer = await self._private(caller, envelope, nonce, packed)
        elif len(packed) < LARGE_REPLY_BYTES:
            if len(packed) > BULKY_REPLY_BYTES:
                await self._bulky_replies.admit(len(packed) + HANDLING_BYTES)
            answer = _seal(crypticle, packed, nonce)
        else:
            async with self._sealing:
                answer = await self._crypto.run(_seal, Crypticle(crypticle.key), packed, nonce)
        self._seconds.observe(perf_counter() - started, command.name)
        return answer

    async def _private(self, caller: Minion, envelope: Sealed, nonce: str, packed: bytes) -> bytes:
        key = self._verifier.current_key(caller)
        if envelope.enc_algo not in ("", *ENCRYPTIONS) or envelope.sig_algo not in ("", *SIGNINGS):
            raise BadMessage("the request names an unknown algorithm")
        return await self._crypto.run(
            private_reply, self._succession.trusted_by(caller.id), key, envelope, nonce, packed
        )

    def _welcome(self, peer: Peer, minion: str) -> None:
        if peer.minion != minion:
            self._addresses.add(peer.address)
            self._presence.attach(peer.witness(minion), minion)

    def _refuse(self, peer: Peer, error: TmasterError) -> None:
        self._refused.inc(type(error).__name__)
        # A request under an old key is routine: the minion authenticates and sends it again.
        log = self._log.info if isinstance(error, AuthenticationError) else self._log.warn
        log("a request from {address} is refused: {reason}", address=peer.address, reason=str(error))

    def _report(self, command: str, error: Exception, caller: str, **fields: str) -> None:
        """`caller` is the format in which the fields name it."""
        self._failed.inc(command)
        if isinstance(error, TmasterError | OSError):
            self._log.warn(
                f"{{command}} from {caller} failed: {{reason}}", command=command, reason=str(error), **fields
            )
        else:
            self._log.failure(f"{{command}} from {caller} failed", None, command=command, **fields)


def _parse_and_free(command: MinionCommand[Any], load: Load) -> Any:
    """Freeing a million values takes long too, so what the query has not kept goes here, and not on the reactor."""
    query = command.parse(load.copy())
    load.clear()
    return query


def _seal(crypticle: Crypticle, packed: bytes, nonce: str) -> bytes:
    return pack_bytes(*crypticle.seal_in_parts(packed, nonce.encode()))


def _is_awaitable(outcome: object) -> TypeGuard[Awaitable[object]]:
    return hasattr(outcome, "__await__")  # `inspect.isawaitable` is slow for anything but a coroutine.


def _table(commands: Iterable[C]) -> Mapping[str, C]:
    table: dict[str, C] = {}
    for command in commands:
        if table.setdefault(command.name, command) is not command:
            raise ValueError(f"two commands are called {command.name}")
    return table
