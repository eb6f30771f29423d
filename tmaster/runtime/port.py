"""A listening TCP port as a service."""

from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.error import CannotListenError
from twisted.internet.interfaces import IProtocolFactory

from tmaster.errors import ConfigError, Problem


class ListeningPort(Service):
    """Binds while the process is still privileged. At a stop it stops listening, then closes its connections."""

    problem_prefix = ""

    def __init__(self, reactor: Any, name: str, host: str, port: int, backlog: int, factory: IProtocolFactory) -> None:
        self.setName(name)
        self.port = port
        self._reactor = reactor
        self._host = host
        self._backlog = backlog
        self._factory = factory
        self._listening: Any = None

    def privilegedStartService(self) -> None:
        if self._listening is None:
            self._listen()

    def startService(self) -> None:
        self.privilegedStartService()  # `twist` does not call it.
        super().startService()

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return Deferred.fromCoroutine(self._stop())

    def _listen(self) -> None:
        try:
            self._listening = self._reactor.listenTCP(self.port, self._factory, self._backlog, self._host)
        except CannotListenError as error:
            reason = f"cannot listen on {self._host} port {self.port}: {error.socketError}"
            raise ConfigError([Problem(self.problem_prefix + reason)]) from None
        self.port = self._listening.getHost().port

    async def _stop(self) -> None:
        listening, self._listening = self._listening, None
        if listening is not None:
            await maybeDeferred(listening.stopListening)
        await self._close_connections()

    async def _close_connections(self) -> None:
        raise NotImplementedError
