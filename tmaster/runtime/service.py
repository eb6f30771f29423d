"""Services that stop in order."""

from inspect import isawaitable

from twisted.application.service import IService, MultiService, Service
from twisted.internet.defer import Deferred
from twisted.logger import Logger


class OrderedService(MultiService):
    """Starts its children from the first, and stops them from the last, waiting for each.

    A plain MultiService stops them all at once, so a store could close under a service that still writes to it.
    """

    _log = Logger()

    def __init__(self, name: str | None, *children: IService) -> None:
        super().__init__()
        self.setName(name)
        for child in children:
            child.setServiceParent(self)

    def stopService(self) -> Deferred[None]:
        Service.stopService(self)
        return Deferred.fromCoroutine(self._stop_children())

    async def _stop_children(self) -> None:
        for child in reversed(list(self)):
            with self._log.failuresHandled("{service} did not stop cleanly", service=child.name):
                if (child.running or _binds_early(child)) and isawaitable(stopping := child.stopService()):
                    await stopping


def _binds_early(service: IService) -> bool:
    """Such a service may hold a port without ever having run, if the start failed."""
    return getattr(type(service), "privilegedStartService", None) is not Service.privilegedStartService
