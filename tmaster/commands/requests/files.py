"""The minions' commands for files."""

import os
import zlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tmaster.config.files import FilesConfig
from tmaster.content.fileserver.downloads import Downloads
from tmaster.content.fileserver.file import File
from tmaster.content.fileserver.listing import EMPTY, Listing
from tmaster.content.fileserver.server import MAX_ENV_LENGTH, MAX_PATH_LENGTH, FileServer, split_url
from tmaster.content.fileserver.uploads import Chunk, Uploads
from tmaster.errors import BadMessage
from tmaster.runtime.cache import ENTRY_BYTES, Cache
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import Threads
from tmaster.sansio.wire.codec import as_bytes, pack
from tmaster.sansio.wire.fields import Load, optional, required

from .file_answers import FileAnswers
from .table import Minion, MinionCommand, MinionCommands, Packed

_PACKED_LIST_BYTES = 16 * 1024 * 1024
_NOT_FOUND = {"path": "", "rel": ""}
_NO_CHUNK = {"data": "", "dest": ""}

# Options that minions take from the master, and that other areas declare.
_SHARED_OPTIONS: Mapping[str, Any] = {
    "renderer": "jinja|yaml",
    "state_top": "top.sls",
    "nodegroups": {},
    "jinja_env": {},
    "jinja_sls_env": {},
    "jinja_lstrip_blocks": False,
    "jinja_trim_blocks": False,
}


def _name(value: object, what: str) -> str:
    """A name that is not UTF-8 arrives as bytes, and an environment such as `2024` as a number."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return os.fsdecode(value)
    if isinstance(value, int | float):
        return str(value)
    raise BadMessage(f"field {what!r} must be text, not {type(value).__name__}")


def _env(load: Load) -> str:
    # Minions send nil when they have no environment, and Salt looks for one called "None".
    return "None" if load.get("saltenv") is None else _name(load["saltenv"], "saltenv")


@dataclass(frozen=True, slots=True)
class ListQuery:
    env: str
    prefix: str

    @classmethod
    def parse(cls, load: Load) -> "ListQuery":
        prefix = _name(load.get("prefix") or "", "prefix")
        if len(prefix) > MAX_PATH_LENGTH:
            raise BadMessage(f"the prefix is longer than {MAX_PATH_LENGTH} characters")
        return cls(_env(load), prefix.strip("/"))


@dataclass(slots=True)
class FileQuery:
    path: str
    env: str
    offset: int
    gzip: int

    @classmethod
    def parse(cls, load: Load) -> "FileQuery":
        url = _name(load.get("path"), "path")
        if len(url) > MAX_PATH_LENGTH:
            raise BadMessage(f"the path is longer than {MAX_PATH_LENGTH} characters")
        path, env = split_url(url, _env(load))
        offset, gzip = optional(load, "loc", int, 0), load.get("gzip") or 0
        if offset < 0 or not isinstance(gzip, int) or not 0 <= gzip <= 9:
            raise BadMessage("`loc` must not be negative, and `gzip` must be a level from 1 to 9")
        return cls(path, env, offset, gzip)


_Telling = Callable[[File | None], Awaitable[object]]


def _as_it_is(load: Load) -> Load:
    return load


async def _describe(file: File | None) -> object:
    return {"path": file.location, "rel": file.path, "back": file.backend, "stat": file.stat} if file else _NOT_FOUND


def _parse_chunk(load: Load) -> Chunk:
    path = tuple(_name(part, "path") for part in required(load, "path", list))
    return Chunk(path, required(load, "loc", int), as_bytes(load.get("data")), optional(load, "size", int, 0))


class FileCommands:
    def __init__(
        self,
        config: FilesConfig,
        opts: Mapping[str, Any],
        hash_type: str,
        server: FileServer,
        downloads: Downloads,
        uploads: Uploads,
        threads: Threads,
        metrics: Metrics,
        log: ThrottledLog,
    ) -> None:
        self._hash_type = hash_type
        self._server = server
        self._downloads = downloads
        self._uploads = uploads
        self._threads = threads
        self._log = log
        self._packed: Cache[tuple[Listing, str, str], Packed] = Cache(_PACKED_LIST_BYTES)
        self._bytes = metrics.counter("file_bytes_total", "Bytes of files served and received.", "direction")
        self._denials = metrics.counter("file_denials_total", "Requests for an environment that a minion may not read.")
        self.reconfigure(config, opts)

    def reconfigure(self, config: FilesConfig, opts: Mapping[str, Any]) -> None:
        self._config = config
        self._answers = FileAnswers()
        self._shared_options = {name: opts.get(name, default) for name, default in _SHARED_OPTIONS.items()}

    def table(self) -> MinionCommands:
        """A failed read is asked for again. "No such file" would be a lie, and an empty chunk cuts the file short."""
        read = partial(MinionCommand, retry=True)
        return [
            read("_file_envs", lambda load: None, self._envs, []),
            read("_master_opts", lambda load: bool(load.get("env_only")), self._master_opts, {}),
            read("_file_list", ListQuery.parse, partial(self._list, "files"), []),
            read("_dir_list", ListQuery.parse, partial(self._list, "dirs"), []),
            read("_file_list_emptydirs", ListQuery.parse, partial(self._list, "empty_dirs"), []),
            read("_symlink_list", ListQuery.parse, partial(self._list, "links"), {}),
            read("_file_hash", _as_it_is, partial(self._about_file, self._hash), ""),
            read("_file_hash_and_stat", _as_it_is, partial(self._about_file, self._hash_and_stat), ["", None]),
            read("_file_find", _as_it_is, partial(self._about_file, _describe), _NOT_FOUND),
            read("_serve_file", FileQuery.parse, self._serve, _NO_CHUNK),
            MinionCommand("_file_recv", _parse_chunk, self._receive, False),
        ]

    async def _envs(self, caller: Minion, query: None) -> list[str]:
        return [env for env in await self._server.envs() if self._config.environments.allows(caller.id, env)]

    async def _master_opts(self, caller: Minion, env_only: bool) -> dict[str, Any]:
        config = self._config
        options = {
            "file_roots": {env: [] for env in await self._envs(caller, None)},
            "top_file_merging_strategy": config.top_file_merging_strategy,
            "env_order": config.env_order,
            "default_top": config.default_top,
        }
        if env_only:
            return options
        own = ("failhard", "state_top_saltenv", "state_auto_order", "state_events", "state_aggregate")
        return {**options, **self._shared_options, **{name: getattr(config, name) for name in own}}

    async def _list(self, kind: str, caller: Minion, query: ListQuery) -> Packed:
        listing = await self._server.listing(query.env) if self._may_read(caller, query.env) else EMPTY
        key = (listing, kind, query.prefix)
        packed = self._packed.get(key)
        if packed is None:
            names = getattr(listing.under(query.prefix), kind)
            if kind == "links":  # Minions of every line take a reply's `serial` for that of a publish.
                names = {name: target for name, target in names.items() if name != "serial"}
            packed = Packed(pack(names))
            # The key keeps the whole listing alive, so some of that counts too.
            self._packed.put(key, packed, len(packed.content) + len(query.prefix) + ENTRY_BYTES + 8 * len(listing))
        return packed

    def _about_file(self, tell: _Telling, caller: Minion, load: Load) -> Packed | Awaitable[Packed]:
        if (known := self._answers.recall(load)) and self._config.environments.allows(caller.id, known.env):
            return known.answer
        return self._look_at_file(tell, caller, load, FileQuery.parse(load))

    async def _look_at_file(self, tell: _Telling, caller: Minion, load: Load, query: FileQuery) -> Packed:
        if not self._may_read(caller, query.env):
            return Packed(pack(await tell(None)))
        answers, grounds = self._answers, self._server.grounds(query.path, query.env)
        file = await self._server.find(query.path, query.env)
        answers.remember(load, query.env, file, grounds, answer := Packed(pack(await tell(file))))
        return answer

    async def _hash(self, file: File | None) -> object:
        return {"hsum": await file.content.digest(), "hash_type": self._hash_type} if file else ""

    async def _hash_and_stat(self, file: File | None) -> object:
        return await self._hash(file), file and file.stat

    async def _serve(self, caller: Minion, query: FileQuery) -> Mapping[str, Any]:
        if not self._may_read(caller, query.env):
            return _NO_CHUNK
        chunk = await self._downloads.chunk(
            caller.id, query.path, query.env, query.offset, self._config.file_buffer_size
        )
        if chunk is None:
            return _NO_CHUNK
        name, data = chunk
        self._bytes.inc("served", by=len(data))
        if query.gzip and data:
            data = await self._threads.run(zlib.compress, data, query.gzip, wbits=16 + zlib.MAX_WBITS)
            return {"data": data, "dest": name, "gzip": query.gzip}
        return {"data": data, "dest": name}

    async def _receive(self, caller: Minion, chunk: Chunk) -> bool:
        await self._uploads.receive(caller.id, chunk)
        self._bytes.inc("received", by=len(chunk.data))
        return True

    def _may_read(self, caller: Minion, env: str) -> bool:
        if len(env) > MAX_ENV_LENGTH:
            return False
        if self._config.environments.allows(caller.id, env):
            return True
        self._denials.inc()
        self._log.warn("{minion!r} may not read the environment {env!r}", minion=caller.id, env=env)
        return False
