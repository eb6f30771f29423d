"""Files that need no login: the console, the API's description, and an application such as SaltGUI."""

import hashlib
import os
from pathlib import Path

from tmaster import __version__
from tmaster.config.web import WebConfig
from tmaster.errors import TmasterError
from tmaster.runtime.threads import Threads
from tmaster.sansio.salt_yaml import load_yaml
from tmaster.storage.files.disk import confine, read_regular

from .exchange import HttpError, HttpReply, Request, Route
from .formats import JSON, encode

MAX_FILE_BYTES = 16 * 2**20

CONSOLE = Path(__file__).with_name("static")
DESCRIPTION = Path(__file__).with_name("openapi.yaml")
# With Trusted Types and no policy, the browser itself refuses to turn text into markup.
CONSOLE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

# Python's own table depends on the files of the host.
_TYPES = {
    **{f".{name}": f"text/{name}; charset=utf-8" for name in ("html", "css")},
    **dict.fromkeys((".js", ".mjs"), "text/javascript; charset=utf-8"),
    **{f".{name}": f"image/{name}" for name in ("png", "gif", "jpeg", "webp")},
    **{f".{name}": f"font/{name}" for name in ("woff", "woff2", "ttf")},
    **dict.fromkeys((".json", ".map"), JSON),
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
    ".ico": "image/x-icon",
    ".txt": "text/plain; charset=utf-8",
    ".wasm": "application/wasm",
}


class Pages:
    def __init__(self, config: WebConfig, disk: Threads) -> None:
        self._config = config
        self._disk = disk
        self._description: bytes | None = None

    @property
    def front_page(self) -> str:
        return "app" if self._config.app else "console/"

    def routes(self) -> list[Route]:
        handlers = {
            "/openapi.json": self._describe,
            "/console/{file*}": self._console,
            "/app/{rest*}": self._app,
            "/static/{file*}": self._static,
        }
        return [Route("GET", pattern, handle, needs_login=False) for pattern, handle in handlers.items()]

    async def _describe(self, request: Request) -> HttpReply:
        self._description = self._description or await self._disk.run(_description)
        return HttpReply(self._description, content_type=JSON)

    async def _console(self, request: Request) -> HttpReply:
        if request.path == ("console",):  # Its links are relative, so that a proxy can mount it anywhere.
            return HttpReply(status=302, headers={"Location": "console/"}, content_type="text/plain")
        return await self._serve(request, CONSOLE, request.parts["file"] or "index.html", CONSOLE_POLICY)

    async def _app(self, request: Request) -> HttpReply:
        if self._config.app is None:
            raise HttpError(404, "tmaster.web.app is not set")
        page = Path(await self._disk.run(os.path.realpath, self._config.app))
        return await self._serve(request, page.parent, page.name, self._config.app_policy)

    async def _static(self, request: Request) -> HttpReply:
        if self._config.static is None:
            raise HttpError(404, "tmaster.web.static is not set")
        return await self._serve(request, self._config.static, request.parts["file"], self._config.app_policy)

    async def _serve(self, request: Request, folder: Path, name: str, policy: str) -> HttpReply:
        content, tag = await self._disk.run(_read, folder, name)
        headers = {"Content-Security-Policy": policy, "Cache-Control": "no-cache", "ETag": tag}
        status = 304 if request.headers.get("if-none-match") == tag else 200
        return HttpReply(content, status, headers, _TYPES.get(Path(name).suffix.lower(), "application/octet-stream"))


def _read(folder: Path, name: str) -> tuple[bytes, str]:
    try:
        if any(part.startswith(".") for part in name.split("/")):  # Such as a checkout's .git.
            raise FileNotFoundError
        content = read_regular(confine(folder, name), MAX_FILE_BYTES)
    except (OSError, ValueError, TmasterError):
        raise HttpError(404, "there is no such file") from None
    return content, f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def _description() -> bytes:
    description = load_yaml(DESCRIPTION.read_bytes())
    description["info"]["version"] = __version__
    return encode(description, JSON)
