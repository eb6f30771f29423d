"""Simulated minions. Each has its own key and connections, keeps a stock minion's habits, and checks every answer."""

import contextlib
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator
from functools import lru_cache
from time import monotonic
from typing import Any

import msgpack
from twisted.internet.defer import Deferred
from twisted.python import failure

from suites.harness import Failure, equal
from tests.waiting import sleep
from tmaster.client.minion import KeyPending, KeyRefused, MinionClient, PrivateKey, Tcp, WebSocket, ZeroMq
from tmaster.client.minion.client import RETURN_SECONDS
from tmaster.client.minion.session import MinionSession
from tmaster.errors import AuthenticationError
from tmaster.sansio.crypto.crypticle import Crypticle
from tmaster.sansio.crypto.rsa import PublicKey
from tmaster.sansio.wire.codec import as_bytes, unpack
from tmaster.sansio.wire.link import Transport

from . import site
from .keys import fresh_keys
from .master import HOST, Master
from .operator import Operator, result_of
from .pacing import each, reactor
from .zmtp import Zmtp

SIGN_INS_AT_ONCE = 50
ACCEPTANCE_WAIT_SECONDS = 10
ROLL_CALL_SECONDS = 5  # Without a new answer.


class _StockSession(MinionSession):
    def sign_in_request(self, nonce: str, **fields: object) -> bytes:
        """A stock minion packs its token as if text."""
        return bytes(msgpack.packb(unpack(super().sign_in_request(nonce, **fields)), use_bin_type=False))

    def request(self, load: dict[str, Any]) -> bytes:
        """Laid out as a stock minion's, which is harder to read: the token comes last, and is packed as if text."""
        assert self.requests is not None
        load["tok"] = load.pop("tok")
        sealed = self.requests.seal(msgpack.packb(load, use_bin_type=False))
        envelope = {"enc": "aes", "load": sealed, "version": 3, "id": self.id, **self.algorithms}
        return bytes(msgpack.packb(envelope, use_bin_type=False))


class Minion(MinionClient):
    def __init__(self, fleet: "Fleet", master: Master, number: int, key: PrivateKey) -> None:
        id = f"minion-{number:05}"
        grains = site.grains_of(id, number)
        # A stock minion checks no publish's signature unless it is told to.
        super().__init__(reactor, fleet.transport, HOST, master.port, id, key, grains=grains, signed_publishes=False)
        self._session = _StockSession(id, key, master.public_key)
        self.number = number
        self.public_key = key.public
        self.ran: Counter[str] = Counter()  # How often, by jid.
        self.first_job_at = math.inf
        self._fleet = fleet

    async def join(self) -> None:
        """Authenticates, for as long as that takes, and takes jobs from then on."""
        while not self.sign_ins:
            try:
                await self.sign_in()
            except (KeyPending, TimeoutError, ConnectionError):
                await sleep(ACCEPTANCE_WAIT_SECONDS)
        await self.subscribe(self._run)

    def published(self, envelope: bytes) -> None:
        """On ZeroMQ each minion gets every publish. Those for others are opened once, not by each in turn."""
        keys = self._session.publishes
        listed = None if self._reading or keys is None else _listed_in(envelope, keys.key)
        if listed is None or self.id in listed:
            super().published(envelope)

    def forget_jobs(self) -> None:
        """A stock minion passes over a jid that it has had. From now on this one runs it again, so that it shows."""
        self._jids = deque(maxlen=0)

    def ignore_jobs(self) -> None:
        """It still receives each publish. Opening it is work for a real minion's own machine, not for this one."""
        self.published = lambda envelope: None  # type: ignore[method-assign]

    async def check_pillar(self) -> None:
        equal(await self.refresh_pillar(), site.pillar_of(self.grains), f"the pillar of {self.id}")
        self.pillar = {}

    async def fetch(self, path: str) -> None:
        """Asks for the hash, and then for chunks until one is empty."""
        equal(await self.request("_file_hash", path=path, saltenv="base"), site.hash_of(path), f"the hash of {path}")
        content, offset = site.content_of(path), 0
        while chunk := as_bytes((await self.request("_serve_file", path=path, saltenv="base", loc=offset))["data"]):
            equal(content.startswith(chunk, offset), True, f"whether {path} is right at {offset}")
            offset += len(chunk)
        equal(offset, len(content), f"the size of {path}")

    def _run(self, job: dict[str, Any]) -> None:
        self.first_job_at = min(self.first_job_at, monotonic())
        self.ran[job["jid"]] += 1
        fields = {"jid": job["jid"], "fun": job["fun"], "fun_args": job["arg"], "user": job.get("user")}
        fields |= {"return": result_of(job["fun"]), "retcode": 0, "success": True}
        if job["fun"] == "state.highstate":
            fields["out"] = "highstate"
        returning: Deferred[Any] = self.request("_return", timeout=self._fleet.return_seconds, **fields)
        returning.addCallback(equal, None, "the answer to a return").addErrback(self._give_up)

    def _give_up(self, failure: failure.Failure) -> None:
        if not self._closed:
            self._fleet.failed_returns[repr(failure.value)] += 1


class Fleet:
    """Making it accepts the keys, so do that before the master starts."""

    def __init__(self, master: Master, size: int, transport: Transport | None = None) -> None:
        self.master = master
        self.transport = transport or new_transport(master.transport)
        self.operator = Operator(master, self.transport)
        self.return_seconds = RETURN_SECONDS
        self.failed_returns: Counter[str] = Counter()
        self._keys = fresh_keys()
        self._key_of = [next(self._keys) for _ in range(size)]
        self.minions = [Minion(self, master, number, key) for number, key in enumerate(self._key_of)]
        master.accept({minion.id: minion.public_key for minion in self.minions})

    def __iter__(self) -> Iterator[Minion]:
        return iter(self.minions)

    def __len__(self) -> int:
        return len(self.minions)

    @property
    def ids(self) -> list[str]:
        return [minion.id for minion in self.minions]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Fleet"]:
        """Runs the master with the operator on its bus. The minions have yet to join."""
        async with self.master.running():
            try:
                await self.operator.ask({"cmd": "ping"})
                await self.operator.listen()
                yield self
            finally:
                await self.close()

    async def join(self, width: int = SIGN_INS_AT_ONCE) -> None:
        await each(self, Minion.join, width)
        await self.roll_call()

    async def roll_call(self) -> None:
        """A job that is published before a minion has subscribed is lost, so this pings until all have answered."""
        silent = set(self.ids)
        for _ in range(20):
            await self.master.settle()
            jid, _ = await self.operator.publish("*" if len(silent) == len(self) else sorted(silent), "test.ping")
            heard = self.operator.returns[jid]
            count, changed_at = 0, monotonic()
            while not silent <= heard.keys() and monotonic() - changed_at < ROLL_CALL_SECONDS:
                await sleep(0.05)
                if len(heard) > count:
                    count, changed_at = len(heard), monotonic()
            if not (silent := silent - heard.keys()):
                return
        raise Failure(f"{len(silent)} minions take no jobs")

    async def restart(self, number: int) -> Minion:
        """The same key on new connections."""
        await self.minions[number].close()
        minion = self.minions[number] = Minion(self, self.master, number, self._key_of[number])
        await minion.join()
        return minion

    async def redeploy(self, number: int) -> Minion:
        """The host is replaced: its key is deleted, it offers a new one, and that is accepted."""
        await self.minions[number].close()
        self.master.delete_key(self.minions[number].id)
        self._key_of[number] = next(self._keys)
        minion = self.minions[number] = Minion(self, self.master, number, self._key_of[number])
        pending = self.master.pki_dir / "minions_pre" / minion.id
        while not (pending.exists() and PublicKey.from_pem(pending.read_bytes()) == minion.public_key):
            pending.unlink(missing_ok=True)  # The old host's last request may have arrived after the deletion.
            with contextlib.suppress(KeyPending, KeyRefused, TimeoutError):
                await minion.sign_in()
                raise Failure(f"{minion.id} authenticated with a key that nobody accepted")
        self.master.accept_pending(minion.id)
        await minion.join()
        return minion

    async def close(self) -> None:
        await each(self, Minion.close, 500)
        await self.operator.close()
        if isinstance(self.transport, ZeroMq):
            self.transport.close()


def light_transport(name: str) -> Transport:
    """For measuring: it leaves more of the machine to the master than libzmq does."""
    return Zmtp() if name == "zeromq" else Tcp(reactor)


def new_transport(name: str) -> Transport:
    return ZeroMq(reactor) if name == "zeromq" else WebSocket(reactor) if name == "ws" else Tcp(reactor)


@lru_cache(maxsize=2000)
def _listed_in(envelope: bytes, key: str) -> frozenset[str] | None:
    """None if the target is no list, or the key does not open the job."""
    try:
        job = unpack(Crypticle(key).open(as_bytes(unpack(envelope)["load"])))
    except AuthenticationError:
        return None
    return frozenset(job["tgt"]) if job.get("tgt_type") == "list" else None
