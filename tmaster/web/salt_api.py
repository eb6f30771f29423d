"""salt-api's routes for commands, minions, jobs and keys."""

import io
import tarfile
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from tmaster.access import JobRequest, Operations
from tmaster.access.auth import Operator, PresentedCredentials
from tmaster.commands.runners.jobs import summary_of
from tmaster.errors import BadMessage
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.threads import Threads
from tmaster.sansio.targeting import Target
from tmaster.storage.jobs import JobFilter

from .chunks import CLIENTS, Chunk, FunctionChunk, JobChunk, maps_in, parse_chunk
from .clients import Clients
from .exchange import HttpError, HttpReply, Request, Route
from .formats import preferences
from .sessions import Sessions, credentials_in, only_map

MAX_PAGE = 1000


class SaltApi:
    def __init__(
        self,
        clients: Clients,
        sessions: Sessions,
        operations: Operations,
        cache: JobCache,
        threads: Threads,
        front_page: str,
    ) -> None:
        """`front_page` is where a browser that asks for `/` is sent."""
        self._clients = clients
        self._sessions = sessions
        self._operations = operations
        self._cache = cache
        self._threads = threads
        self._front_page = front_page

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/", self._welcome, needs_login=False),
            Route("POST", "/", self._run_in_session),
            Route("POST", "/run", self._run_with_credentials, needs_login=False),
            Route("POST", "/token", self._make_token, needs_login=False),
            Route("GET", "/minions", self._list_grains),
            Route("GET", "/minions/{id}", self._list_grains),
            Route("POST", "/minions", self._start_jobs),
            Route("GET", "/jobs", self._list_jobs),
            Route("GET", "/jobs/{jid}", self._show_job),
            Route("GET", "/keys", self._list_keys),
            Route("GET", "/keys/{id}", self._list_keys),
            Route("POST", "/keys", self._make_key, needs_login=False, answers_data=False),
        ]

    async def _welcome(self, request: Request) -> HttpReply:
        if preferences(request.headers.get("accept", ""))[:1] == ["text/html"]:
            return HttpReply(status=302, headers={"Location": self._front_page}, content_type="text/plain")
        return HttpReply({"return": "Welcome", "clients": list(CLIENTS)})

    async def _run_in_session(self, request: Request) -> HttpReply:
        chunks = await self._parse(maps_in(request.data))
        return HttpReply({"return": await self._run((request.operator, chunk) for chunk in chunks)})

    async def _run_with_credentials(self, request: Request) -> HttpReply:
        maps = maps_in(request.data)
        presented = [credentials_in(fields) for fields in maps]
        operators: dict[PresentedCredentials, Operator] = {}
        for credentials in dict.fromkeys(presented):
            operators[credentials] = await self._operations.authenticate(credentials, request.address)
        chunks = await self._parse(maps)
        return HttpReply({"return": await self._run(zip(map(operators.__getitem__, presented), chunks, strict=True))})

    async def _make_token(self, request: Request) -> HttpReply:
        self._clients.require("runner")  # salt-api makes this token with a runner.
        return HttpReply([(await self._sessions.make_token(request)).to_wire()])

    async def _start_jobs(self, request: Request) -> HttpReply:
        chunks = await self._parse([fields | {"client": "local_async"} for fields in maps_in(request.data)])
        jobs = await self._run((request.operator, chunk) for chunk in chunks)
        links = [{"href": f"/jobs/{job['jid']}"} for job in jobs if job]
        return HttpReply({"return": jobs, "_links": {"jobs": links}}, 202)

    async def _list_grains(self, request: Request) -> HttpReply:
        self._clients.require("local")
        order, links = JobRequest(Target(request.parts.get("id", "*")), "grains.items"), {}
        if "limit" in request.query:
            limit, after = request.count("limit", 0, 1, MAX_PAGE), request.query.get("after", "")
            matched = (await self._operations.visible_targets(request.operator, order)).minions
            rest = sorted(minion for minion in matched if minion > after)
            links = _next_page(request, {"limit": limit, "after": rest[limit - 1]} if len(rest) > limit else None)
            order = JobRequest(Target(rest[:limit], "list"), "grains.items")
        return HttpReply({"return": await self._clients.run(request.operator, JobChunk("local", order)), **links})

    async def _list_jobs(self, request: Request) -> HttpReply:
        view = await self._operations.view(request.operator)
        if "limit" not in request.query or not view.may_call("runner", "jobs.list_jobs"):  # That one is refused.
            return HttpReply({"return": [await self._value(request.operator, "runner", "jobs.list_jobs")]})
        self._clients.require("runner")
        limit = request.count("limit", 0, 1, MAX_PAGE)
        jobs = await self._cache.search(JobFilter(before=request.query.get("before", ""), limit=limit + 1))
        links = _next_page(request, {"limit": limit, "before": jobs[limit - 1].jid} if len(jobs) > limit else None)
        return HttpReply({"return": [{job.jid: summary_of(job) for job in jobs[:limit]}], **links})

    async def _show_job(self, request: Request) -> HttpReply:
        job = await self._value(request.operator, "runner", "jobs.list_job", jid=request.parts["jid"])
        returns = {minion: result.get("return") for minion, result in job["Result"].items()}
        return HttpReply({"info": [job], "return": [returns]})

    async def _list_keys(self, request: Request) -> HttpReply:
        if "id" in request.parts:
            keys = await self._value(request.operator, "wheel", "key.finger", match=request.parts["id"])
        else:
            keys = await self._value(request.operator, "wheel", "key.list_all")
        return HttpReply({"return": keys})

    async def _make_key(self, request: Request) -> HttpReply:
        fields = only_map(request.data)
        operator = await self._operations.authenticate(credentials_in(fields), request.address)
        minion = fields.get("mid", fields.get("id_"))
        given = {name: fields[name] for name in ("keysize", "force") if name in fields}
        pair = await self._value(operator, "wheel", "key.gen_accept", id_=minion, **given)
        if not pair:
            raise HttpError(409, "that id has a key; force=true replaces it")
        disposition = f'attachment; filename="saltkeys-{quote(str(minion), safe="")}.tar"'
        archive = _tar({"minion.pub": pair["pub"], "minion.pem": pair["priv"]})
        return HttpReply(archive, headers={"Content-Disposition": disposition}, content_type="application/x-tar")

    async def _parse(self, maps: list[dict[str, Any]]) -> list[Chunk]:
        """All of them before any is run, so that a mistake in the last does not leave the work half done."""
        chunks: list[Chunk] = await self._threads.run(list, map(parse_chunk, maps))
        for chunk in chunks:
            self._clients.require(chunk.client)
        return chunks

    async def _run(self, work: Iterable[tuple[Operator, Chunk]]) -> list[Any]:
        return [result for operator, chunk in work for result in await self._clients.run(operator, chunk)]

    async def _value(self, operator: Operator, client: str, fun: str, **kwargs: Any) -> Any:
        [reply] = await self._clients.run(operator, FunctionChunk(client, fun, kwargs=kwargs, full_return=True))
        if not reply["data"]["success"]:
            raise BadMessage(str(reply["data"]["return"]))
        return reply["data"]["return"]


def _next_page(request: Request, query: Mapping[str, object] | None) -> dict[str, Any]:
    path = "/".join(quote(segment, safe="") for segment in request.path)
    return {"_links": {"next": {"href": f"/{path}?{urlencode(query)}"}} if query else {}}


def _tar(files: Mapping[str, str]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text.encode()), 0o600
            tar.addfile(entry, io.BytesIO(text.encode()))
    return archive.getvalue()
