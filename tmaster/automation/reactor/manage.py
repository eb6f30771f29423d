"""The `reactor.*` runners, and the events by which stock `salt-run` asks for the same."""

from collections.abc import Callable, Mapping
from typing import Any

from twisted.application.service import Service

from tmaster.access import Operations
from tmaster.access.auth import PresentedCredentials
from tmaster.access.functions import Functions
from tmaster.config.automation import Rule
from tmaster.config.schema import flag
from tmaster.errors import AuthorizationError, BadMessage
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.runtime.tasks import Tasks

from .service import MANAGE_TAG, Reactions

_ANSWERS = {
    "list": "list-results",
    "add": "add-complete",
    "delete": "delete-complete",
    "is_leader": "leader/value",
    "set_leader": "leader/value",
}


class ReactionRunners:
    """`saltenv` and `test` are in Salt's signatures, where they do nothing either."""

    def __init__(self, reactions: Reactions) -> None:
        self._reactions = reactions

    def register(self, functions: Functions) -> None:
        functions.add_runner("reactor.list", self.all)
        functions.add_runner("reactor.add", self.add)
        functions.add_runner("reactor.delete", self.delete)
        functions.add_runner("reactor.is_leader", self.is_leader)
        functions.add_runner("reactor.set_leader", self.set_leader)

    def all(self, saltenv: str = "base", test: Any = None) -> list[dict[str, list[str]]]:
        return [{rule.tag: list(rule.files)} for rule in self._reactions.rules.all()]

    def add(self, event: Any, reactors: Any, saltenv: str = "base", test: Any = None) -> dict[str, Any]:
        files = reactors if isinstance(reactors, list) else [reactors]
        if not all(isinstance(word, str) and word for word in (event, *files)):
            raise BadMessage("a reaction needs a tag and the names of files")
        added = self._reactions.rules.add(Rule(event, tuple(files)))
        return {"status": added, "comment": "Reactor added." if added else "Reactor already exists."}

    def delete(self, event: Any, saltenv: str = "base", test: Any = None) -> dict[str, Any]:
        deleted = self._reactions.rules.delete(event)
        return {"status": deleted, "comment": "Reactor deleted." if deleted else "Reactor does not exists."}

    def is_leader(self) -> bool:
        return self._reactions.is_leader

    def set_leader(self, value: Any = True) -> bool:
        self._reactions.is_leader = flag(value or False)
        return self._reactions.is_leader


class ManageEvents(Service):
    """A request counts only from this master's event socket, and with the key of the master's own account."""

    name = "manage-reactor"

    def __init__(self, runners: ReactionRunners, operations: Operations, events: EventBus, tasks: Tasks) -> None:
        self._runners = runners
        self._operations = operations
        self._events = events
        self._tasks = tasks
        self._unsubscribe: Callable[[], None] = lambda: None

    def startService(self) -> None:
        super().startService()
        self._unsubscribe = self._events.subscribe(self._hear)

    def stopService(self) -> None:
        super().stopService()
        self._unsubscribe()

    def _hear(self, event: BusEvent) -> None:
        if event.origin is Origin.TOOL and MANAGE_TAG in event.tag:
            request = event.tag.rpartition(MANAGE_TAG)[2]
            if request in _ANSWERS:
                proof = event.secret.fields if event.secret else {}
                self._tasks.spawn("managing reactions", self._answer(request, event.data | proof))

    async def _answer(self, request: str, data: Mapping[str, Any]) -> None:
        operator = await self._operations.authenticate(PresentedCredentials.from_load({"key": data.get("key")}), "")
        if not operator.rights.unlimited:
            raise AuthorizationError(f"{operator.name!r} may not manage reactions")
        runners, answer = self._runners, {}
        if request == "add":
            answer["result"] = runners.add(data.get("event"), data.get("reactors"))
        elif request == "delete":
            answer["result"] = runners.delete(data.get("event"))
        elif request == "set_leader":
            runners.set_leader(data.get("value"))
        state = {"result": runners.is_leader()} if request.endswith("leader") else {"reactors": runners.all()}
        self._events.fire(MANAGE_TAG + _ANSWERS[request], {**answer, **state})
