"""Events that ask for a fetch: push hooks, and stock `salt-run`, whose own fetch fills only Salt's copy."""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from twisted.application.service import Service
from twisted.internet.interfaces import IDelayedCall, IReactorTime

from tmaster.content.git.pillar import GitPillar
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads

from .gitfs import UPDATE_TAG, GitFs
from .server import FileServer

HOOK_PAUSE_SECONDS = 5


class UpdateTriggers(Service):
    def __init__(
        self,
        server: FileServer,
        gitfs: GitFs,
        git_pillar: GitPillar,
        salts_lists: Path,
        threads: Threads,
        events: EventBus,
        clock: IReactorTime,
        tasks: Tasks,
    ) -> None:
        self.setName("file-triggers")
        self._server = server
        self._gitfs = gitfs
        self._git_pillar = git_pillar
        self._salts_lists = salts_lists
        self._threads = threads
        self._events = events
        self._clock = clock
        self._tasks = tasks
        self._subscriptions: list[Callable[[], None]] = []
        self._pause: IDelayedCall | None = None
        self._hook_waiting = False

    def startService(self) -> None:
        super().startService()
        self._subscriptions = [
            self._events.subscribe(self._on_runner, "salt/run/"),
            self._events.subscribe(self._on_hook, UPDATE_TAG),
        ]

    def stopService(self) -> None:
        super().stopService()
        while self._subscriptions:
            self._subscriptions.pop()()
        if self._pause:
            self._pause.cancel()
        self._pause = None

    def _on_runner(self, event: BusEvent) -> None:
        """Readers wait for these fetches, so the job that follows `salt-run` gets the new commit."""
        if event.origin is Origin.MINION or not event.tag.endswith("/new"):
            return  # A minion must not be able to make others wait.
        function = event.data.get("fun")
        if function in ("runner.fileserver.clear_file_list_cache", "runner.fileserver.clear_cache"):
            self._tasks.spawn("fileserver-update", self._threads.run(self._delete_salts_lists))
        if event.origin is Origin.MASTER:
            return  # Our own runners fetch for themselves.
        if function == "runner.fileserver.update":
            self._spawn(self._gitfs.update(hold_readers=True))
            self._spawn(self._server.update(["-gitfs"]))
        elif function == "runner.git_pillar.update" and self._git_pillar.has_remotes:
            self._spawn(self._git_pillar.update(hold_readers=True))

    def _delete_salts_lists(self) -> None:
        """Salt's code, as in an orchestration, trusts these for `fileserver_list_cache_time`."""
        for path in self._salts_lists.glob("*/*.p"):
            path.unlink(missing_ok=True)

    def _on_hook(self, event: BusEvent) -> None:
        # With `backend` it is the report of a fetch, and masters would set each other off for ever.
        if event.tag != UPDATE_TAG or "backend" in event.data:
            return
        self._hook_waiting = True
        if self._pause is None:
            self._serve_hooks()

    def _serve_hooks(self) -> None:
        """Any minion can send the hook. However many arrive during a pause, they cost one fetch at its end."""
        self._pause = None
        if self._hook_waiting:
            self._hook_waiting = False
            self._pause = self._clock.callLater(HOOK_PAUSE_SECONDS, self._serve_hooks)
            self._spawn(self._gitfs.update())

    def _spawn(self, update: Coroutine[Any, Any, object]) -> None:
        self._tasks.spawn("fileserver-update", update)
