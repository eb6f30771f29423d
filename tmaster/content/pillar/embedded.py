"""External pillars that an embedding application gives as Python callables."""

import inspect
from collections.abc import Callable
from typing import Any

from tmaster.content.pool import Workers
from tmaster.errors import TmasterError
from tmaster.runtime.threads import Threads


class EmbeddedPillars:
    def __init__(self, workers: Workers, threads: Threads) -> None:
        self._workers = workers
        self._threads = threads
        self._sources: dict[str, tuple[Callable[..., Any], bool, bool]] = {}

    def add(self, name: str, source: Callable[..., Any], *, blocking: bool = False) -> None:
        """`source(minion_id, pillar, ...)` gets the pillar so far, and returns a map or an awaitable of one.

        It also gets the arguments of its entry in `ext_pillar`, and `grains` if it names that parameter. Without an
        entry it runs after those that have one. It runs on the reactor unless it is `blocking`.
        """
        if blocking and inspect.iscoroutinefunction(source):
            raise ValueError("a coroutine function runs on the reactor, and cannot be blocking")
        self._sources[name] = (source, blocking, "grains" in inspect.signature(source).parameters)
        self._workers.configure("embedded_pillars", list(self._sources))

    async def answer(self, question: dict[str, Any]) -> tuple[Any, Any]:
        """The source's data, and the pillar as the source left it: it may have removed a key."""
        if question["name"] not in self._sources:
            raise TmasterError(f"no external pillar {question['name']!r} is registered")
        source, blocking, wants_grains = self._sources[question["name"]]
        args = (question["id"], question["pillar"], *question["args"])
        kwargs = question["kwargs"] | ({"grains": question["grains"]} if wants_grains else {})
        if blocking:
            return await self._threads.run(source, *args, **kwargs), question["pillar"]
        result = source(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result, question["pillar"]
