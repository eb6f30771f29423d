"""A minion's conversation with its master, with a stock minion's habits."""

from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from inspect import isawaitable
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger
from twisted.python.failure import Failure

from tmaster.errors import AuthenticationError, TmasterError
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.tasks import SingleFlight
from tmaster.sansio.crypto.rsa import PrivateKey, PublicKey
from tmaster.sansio.targeting.target import Target, matches
from tmaster.sansio.verdict import retcode_of
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.link import Transport

from .session import MasterBusy, MinionSession, new_nonce

SIGN_IN_SECONDS, SIGN_IN_TRIES = 5.0, 7
REQUEST_SECONDS, REQUEST_TRIES = 60.0, 3
RETURN_SECONDS = 10.0
REMEMBERED_JIDS = 100
MAX_WAITING_PUBLISHES = 1000

_PASSING = (TimeoutError, ConnectionError, MasterBusy)


class MinionClient:
    """Without `master_key`, the first master to accept it is trusted from then on, as a stock minion does."""

    def __init__(
        self,
        reactor: IReactorTime,
        transport: Transport,
        host: str,
        port: int,
        id: str,
        key: PrivateKey,
        *,
        master_key: PublicKey | None = None,
        grains: Mapping[str, Any] | None = None,
        signed_publishes: bool = True,
    ) -> None:
        self.id = id
        self.grains = {"id": id, **(grains or {})}
        self.pillar: Mapping[str, Any] = {}
        self.sign_ins = 0
        self._clock = reactor
        self._link = transport.link(host, port)
        self._session = MinionSession(id, key, master_key)
        self._signed_publishes = signed_publishes
        self._log = ThrottledLog(reactor, Logger())
        self._signing_in: SingleFlight[None, None] = SingleFlight()
        self._on_job: Callable[[Load], object] = lambda job: None
        self._publishes: deque[bytes] = deque(maxlen=MAX_WAITING_PUBLISHES)
        self._reading = False
        self._jids: deque[object] = deque(maxlen=REMEMBERED_JIDS)
        self._has_subscribed = False
        self._closed = False

    @property
    def master_key(self) -> PublicKey | None:
        return self._session.master_key

    def sign_in(self) -> Deferred[None]:
        """Fails with KeyPending, KeyRefused, UntrustedMaster, TimeoutError or ConnectionError."""
        return self._signing_in.run(None, self._sign_in)

    def request(self, command: str, /, *, timeout: float = REQUEST_SECONDS, **fields: object) -> Deferred[Any]:
        """Sends one of the master's commands, authenticating first whenever that is needed."""
        return Deferred.fromCoroutine(self._request(command, fields, timeout))

    def refresh_pillar(self) -> Deferred[Mapping[str, Any]]:
        """It also tells the master the grains, for targeting."""

        def keep(pillar: Mapping[str, Any]) -> Mapping[str, Any]:
            self.pillar = pillar
            return pillar

        return self.request("_pillar", grains=self.grains, saltenv=None, pillarenv=None, ver="2").addCallback(keep)

    def fire(self, tag: str, data: object) -> Deferred[Any]:
        return self.request("_minion_event", tag=tag, data=data, pretag=None)

    def subscribe(self, on_job: Callable[[Load], object]) -> Deferred[None]:
        """Calls `on_job` once for each job whose target matches this minion, from now until `close`."""

        async def start() -> None:
            if self._session.publishes is None:
                await self.sign_in()
            self._link.subscribe(self._session.publish_port, self)

        self._on_job = on_job
        return Deferred.fromCoroutine(start())

    def serve(self, run: Callable[[Load], object]) -> Deferred[None]:
        """Starts as a stock minion does, and then returns the result of `run(job)` for each job."""

        async def start() -> None:
            await self.subscribe(lambda job: self._spawn(self._run_and_return(run, job)))
            await self.refresh_pillar()
            await self.fire(f"salt/minion/{self.id}/start", f"Minion {self.id} started")

        return Deferred.fromCoroutine(start())

    def close(self) -> Deferred[None]:
        async def close() -> None:
            await self._link.close()

        self._closed = True
        return Deferred.fromCoroutine(close())

    async def subscribed(self) -> bytes:
        if self._has_subscribed:  # The master may be another by now.
            await self.sign_in()
        self._has_subscribed = True
        return self._session.hello()

    def published(self, envelope: bytes) -> None:
        self._publishes.append(envelope)
        if not self._reading:
            self._reading = True
            self._spawn(self._read_publishes())

    async def _sign_in(self) -> None:
        nonce = new_nonce()
        request = self._session.sign_in_request(nonce)
        for tries_left in reversed(range(SIGN_IN_TRIES)):
            try:
                self._session.take_sign_in_reply(await self._link.request(request, SIGN_IN_SECONDS), nonce)
                break
            except _PASSING:
                if not tries_left or self._closed:
                    raise
        self.sign_ins += 1

    async def _request(self, command: str, fields: Mapping[str, object], timeout: float) -> Any:
        must_sign_in, nonce = self._session.requests is None, ""
        for tries_left in reversed(range(REQUEST_TRIES)):
            if must_sign_in:
                await self.sign_in()
            if not nonce or command != "_pillar":  # As with stock minions, a repeat of that one joins its render.
                nonce = new_nonce()
            request = self._session.request(self._session.load(command, fields, nonce, wall_time(self._clock)))
            try:
                return self._session.result(await self._link.request(request, timeout), nonce)
            except (AuthenticationError, *_PASSING) as error:
                if not tries_left or self._closed:
                    raise
                must_sign_in = isinstance(error, AuthenticationError)
        raise AssertionError("the last try returns or raises")

    async def _read_publishes(self) -> None:
        try:
            while self._publishes and not self._closed:
                try:
                    self._take(await self._open(self._publishes.popleft()))
                except (TmasterError, *_PASSING) as error:
                    self._log.warn("{minion!r} drops a publish: {error}", minion=self.id, error=error)
        finally:
            self._reading = False

    async def _open(self, envelope: bytes) -> Load:
        read = partial(self._session.job, envelope, must_be_signed=self._signed_publishes)
        try:
            return read()
        except AuthenticationError:
            await self.sign_in()
            return read()

    def _take(self, job: Load) -> None:
        target = Target(job.get("tgt", []), job.get("tgt_type", "glob"), job.get("delimiter", ":"))
        if job.get("jid") not in self._jids and matches(target, self.id, self.grains, self.pillar, {}):
            self._jids.append(job.get("jid"))
            self._on_job(job)

    async def _run_and_return(self, run: Callable[[Load], object], job: Load) -> None:
        try:
            # The master pings to see who is there, so that is always answered.
            value = True if job.get("user") == "tmaster" and job["fun"] == "test.ping" else run(job)
            outcome = {"return": await value if isawaitable(value) else value}
            retcode = retcode_of(outcome)  # A failed state fails the job.
            outcome |= {"retcode": retcode, "success": not retcode}
        except Exception as error:  # noqa: BLE001 (the operator gets it, as from a stock minion)
            outcome = {"return": f"{type(error).__name__}: {error}", "retcode": 1, "success": False}
        echoed: Load = {name: job[name] for name in ("jid", "fun", "user", "metadata", "master_id") if name in job}
        await self._request("_return", {**echoed, "fun_args": job.get("arg"), **outcome}, RETURN_SECONDS)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        Deferred.fromCoroutine(work).addErrback(self._report)

    def _report(self, failure: Failure) -> None:
        if not failure.check(TmasterError, CancelledError, *_PASSING):
            self._log.failure("{minion!r} failed", failure, minion=self.id)
        elif not self._closed:
            self._log.warn("{minion!r} failed: {error}", minion=self.id, error=failure.getErrorMessage())
