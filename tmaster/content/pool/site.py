"""Calls a function of the site's: in a worker if it can, and in the Salt helper if it must."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tmaster.worker.context import NoSuchFunction
from tmaster.worker.custom.helper import needs_salt

from .interface import Workers


@dataclass(frozen=True)
class ModuleResult:
    value: Any
    retcode: int


class Site:
    """A kind is one of module, runner, wheel, returner, auth, engine and process. A name is `module.function`.

    Calls fail with NeedsSalt if the site's module needs Salt and there is none, with NoSuchFunction if nobody has the
    function, and with WorkerError if it fails.
    """

    def __init__(self, workers: Workers, helper: Workers | None, why_no_salt: str) -> None:
        self.why_no_salt = why_no_salt  # Empty if there is a helper.
        self._workers = workers
        self._helper = helper

    async def call(
        self,
        kind: str,
        name: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        secret: bool = False,
        trim: bool = False,
    ) -> Any:
        """`secret` keeps the text of an exception out of logs. `trim` drops keywords that the function lacks."""
        order = {"kind": kind, "name": name, "args": args, "kwargs": dict(kwargs or {}), "secret": secret}
        return (await self.run({**order, "trim": list(kwargs or ()) if trim else []})).value

    async def has(self, kind: str, name: str) -> bool:
        try:
            await self.run({"kind": kind, "name": name, "probe": True})
        except NoSuchFunction:
            return False
        return True

    async def run(self, order: Mapping[str, Any], **options: Any) -> ModuleResult:
        """`order` is what `worker/module_tasks.py` takes. The options are those of `Workers.call`."""
        kind, name = order["kind"], order["name"]
        reply = await self._workers.call(f"site.{kind}", order, function=name, **options)
        if "return" not in reply and self._helper is not None and not reply.get("final"):
            reply = await self._helper.call(kind, order, function=name, **options)
        if "return" in reply:
            return ModuleResult(reply["return"], reply["retcode"])
        if "for_salt" in reply:
            raise needs_salt(kind, name, self.why_no_salt, reply["for_salt"])
        if reply["absent"]:
            raise NoSuchFunction(f"{name!r} is not available: {reply['absent']}")
        raise NoSuchFunction(
            f"{name!r} is not available. Neither tmaster nor the site has this {kind}. "
            f"Salt may have it, but {self.why_no_salt}"
        )

    async def call_in_salt(self, order: Mapping[str, Any]) -> Any:
        """For a worker that has found that it cannot run the function itself."""
        if self._helper is None:
            raise needs_salt(order["kind"], order["name"], self.why_no_salt)
        return (await self._helper.call(order["kind"], order, function=order["name"]))["return"]

    async def salt_has(self, order: Mapping[str, Any]) -> bool:
        try:
            await self.call_in_salt({**order, "probe": True})
        except NoSuchFunction:
            return False
        return True
