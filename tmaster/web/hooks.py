"""Web hooks: a POST becomes an event under `salt/netapi/hook`."""

from fnmatch import fnmatchcase

from tmaster.access.audit import AuditLog
from tmaster.config.web import WebConfig
from tmaster.errors import BadMessage
from tmaster.fleet.events import EventBus, Origin

from .exchange import HttpReply, Request, Route
from .sessions import Sessions, require_rights

MAX_PATH_LENGTH = 512


class Hooks:
    def __init__(self, config: WebConfig, sessions: Sessions, events: EventBus, audit: AuditLog) -> None:
        self._config = config
        self._sessions = sessions
        self._events = events
        self._audit = audit

    def reconfigure(self, config: WebConfig) -> None:
        self._config = config

    def routes(self) -> list[Route]:
        return [Route("POST", "/hook/{path*}", self._fire, needs_login=False)]

    async def _fire(self, request: Request) -> HttpReply:
        path = request.parts["path"]
        if len(path) > MAX_PATH_LENGTH or not path.isprintable():
            raise BadMessage(f"a hook's path is up to {MAX_PATH_LENGTH} printable characters")
        tag = f"salt/netapi/hook/{path}".removesuffix("/")
        # An open hook's reaction may need the Authorization header, to judge the sender.
        hidden = {"cookie", "x-auth-token", "proxy-authorization"}
        # Nor is an open hook audited: strangers could push everything else out of the log.
        if not any(fnmatchcase(path, glob) for glob in self._config.open_hooks):
            operator = await self._sessions.authenticate(request)
            require_rights(operator)
            self._audit.allowed(operator, "hook", tag=tag)
            hidden.add("authorization")
        headers = {name.title(): value for name, value in request.headers.items() if name not in hidden}
        headers["Remote-Addr"] = request.address  # Reactions trust it, so it replaces what the sender claims.
        post = request.data or {}
        if isinstance(post, dict) and not isinstance(post.get("arg", []), list):
            post["arg"] = [post["arg"]]  # salt-api treats every body as a command.
        data = {"body": request.body.decode(errors="replace"), "post": post, "headers": headers}
        self._events.fire(tag, data, Origin.TOOL)
        return HttpReply({"success": True})
