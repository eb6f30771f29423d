"""The routes behind the console's Run page: a job is previewed, and then sent.

Both take the fields of `local_async`, and two more:

    words   the arguments as typed after `salt TARGET FUNCTION`, split already. They are read here, as `salt` would.
    again   the id of a job, which supplies every field that is not given.

With `again`, stored values never pass through the browser, which has no bytes, no dates and no integers past 2^53.
"""

import json
from collections.abc import Mapping
from typing import Any

from tmaster.access import JobRequest, Operations
from tmaster.access.auth import Operator
from tmaster.access.low import job_request
from tmaster.config.schema import describe
from tmaster.errors import BadMessage
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.threads import Threads
from tmaster.sansio.arguments import (
    listed,
    listed_ids,
    parse_arguments,
    split_arguments,
    split_keywords,
    to_words,
    with_keywords,
)
from tmaster.sansio.wire.fields import Load, optional

from .chunks import JobChunk
from .clients import Clients
from .exchange import HttpError, HttpReply, Request, Route
from .formats import plain
from .sessions import only_map

# Beside the function and its arguments, these decide what a job does.
_OPTIONS = ("delimiter", "ret", "ret_config", "ret_kwargs", "metadata", "module_executors", "executor_opts")


class RunPage:
    def __init__(
        self, clients: Clients, operations: Operations, cache: JobCache, presence: Presence, threads: Threads
    ) -> None:
        self._clients = clients
        self._operations = operations
        self._cache = cache
        self._presence = presence
        self._threads = threads

    def routes(self) -> list[Route]:
        return [
            Route("POST", "/master/preview", self._preview),
            Route("POST", "/master/run", self._run),
            Route("GET", "/master/run/{jid}", self._as_typed),
        ]

    async def _preview(self, request: Request) -> HttpReply:
        """A preview tells what a publish would, so it needs the same: an enabled client, and the right to the job."""
        self._clients.require("local_async", "local")
        low, job = await self._read(request)
        reached = await self._operations.visible_targets(request.operator, job)
        away = set(reached.minions) - self._presence.connected()
        targets = {"minions": sorted(reached.minions), "missing": reached.missing, "away": sorted(away)}
        options = {name: low[name] for name in _OPTIONS if low.get(name)}
        return HttpReply(targets | await self._threads.run(_spelled_out, job.arg, options))

    async def _run(self, request: Request) -> HttpReply:
        _, job = await self._read(request)
        [sent] = await self._clients.run(request.operator, JobChunk("local_async", job))
        return HttpReply(sent, 202)

    async def _as_typed(self, request: Request) -> HttpReply:
        low = await self._stored(request.operator, request.parts["jid"])
        separator = "," if low["tgt_type"] == "list" else " "
        typed = {"tgt": separator.join(map(str, listed(low["tgt"]))), "tgt_type": low["tgt_type"], "fun": low["fun"]}
        return HttpReply(typed | {"words": await self._threads.run(to_words, low["arg"])})

    async def _read(self, request: Request) -> tuple[Load, JobRequest]:
        given = only_map(request.data)
        if "words" in given and ("arg" in given or "kwarg" in given):
            raise BadMessage("field 'words' stands in place of 'arg' and 'kwarg'")
        again = optional(given, "again", str, "")
        low = (await self._stored(request.operator, again) if again else {}) | given
        if low.get("tgt_type") == "list" and isinstance(low.get("tgt"), str):
            low["tgt"] = listed_ids(low["tgt"])
        if "words" in given:
            if isinstance(fun := low.get("fun"), str) and "," in fun:
                low["fun"] = [name.strip() for name in fun.split(",")]
            low["arg"] = await self._threads.run(_as_arg, optional(given, "words", list, []), low.get("fun"))
        return low, job_request(low)

    async def _stored(self, operator: Operator, jid: str) -> Load:
        view, job = await self._operations.view(operator), await self._cache.load(jid)
        if job is None or not view.sees_job(job.load.get("user")):
            raise HttpError(404, "there is no such job, or the ACL hides it")
        return await self._threads.run(_repeated, job.load)


def _repeated(load: Load) -> Load:
    """The fields that send a stored job again."""
    nested = load.get("kwargs")  # Where salt-master keeps the options.
    fields = (nested if isinstance(nested, dict) else {}) | load
    low = {name: fields[name] for name in _OPTIONS if name in fields}
    low |= {"tgt": load.get("tgt"), "tgt_type": load.get("tgt_type", "glob"), "fun": load.get("fun")}
    arg = listed(load.get("arg"))
    if "id" not in load or ("user" in load and "schedule" not in load):
        return low | {"arg": arg}
    # The minion began this job. `salt-call` reports its words unread, and a schedule its keywords as a plain map.
    if "schedule" not in load and all(isinstance(word, str) for word in arg):
        arg = _as_arg(arg)
    elif arg and isinstance(arg[-1], dict) and all(isinstance(name, str) for name in arg[-1]):
        arg = with_keywords(arg[:-1], arg[-1])
    return low | {"arg": arg, "tgt": [load["id"]], "tgt_type": "list"}


def _as_arg(words: list[Any], fun: object = None) -> list[Any]:
    if isinstance(fun, list):
        return split_arguments(len(fun), list(map(str, words)))
    return with_keywords(*parse_arguments(words))


def _spelled_out(arg: list[Any], options: Mapping[str, Any]) -> Load:
    """Each value as JSON in text, so that the page shows "007" apart from 7, and rounds nothing."""

    def row(name: object, value: Any) -> Load:
        return {"name": plain(name), "kind": describe(value), "json": json.dumps(plain(value), ensure_ascii=False)}

    args, kwargs = split_keywords(arg)
    arguments = [*(row(None, value) for value in args), *(row(*pair) for pair in kwargs.items())]
    return {"arguments": arguments, "options": [row(*pair) for pair in options.items()]}
