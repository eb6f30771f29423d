"""Renders one file of the master's own, such as a reaction."""

from collections.abc import Mapping
from typing import Any

from tmaster.content.pool import Handler, Workers


class Renderer:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    async def render_file(
        self, path: str, variables: Mapping[str, Any], handlers: Mapping[str, Handler] | None = None
    ) -> Any:
        """`path` is on the disk or a `salt://` address. The variables are values, never source. Raises TmasterError."""
        return await self._workers.call("render", {"path": path, "variables": variables}, key=path, handlers=handlers)
