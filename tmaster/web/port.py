"""The port of the REST API, the console and the metrics."""

from typing import Any

from twisted.internet.interfaces import IProtocolFactory
from twisted.logger import Logger

from tmaster.runtime.port import ListeningPort

from .server import HttpServer

BACKLOG = 256


class WebPort(ListeningPort):
    problem_prefix = "tmaster.web.port: "

    def __init__(self, reactor: Any, server: HttpServer, wrapped: IProtocolFactory) -> None:
        """`wrapped` is the server, inside TLS if that is on."""
        assert server.config.port is not None
        super().__init__(reactor, "web", server.config.host, server.config.port, BACKLOG, wrapped)
        self.site = server

    def startService(self) -> None:
        super().startService()
        scheme = "http" if self._factory is self.site else "https"
        host = f"[{self._host}]" if ":" in self._host else self._host
        Logger().info("the console is at {url}", url=f"{scheme}://{host}:{self.port}/console/")

    async def _close_connections(self) -> None:
        await self.site.close()
