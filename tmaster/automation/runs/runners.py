"""Salt's `state.*` runners. Each starts a run and waits for it, and the run goes on if its caller does not."""

from collections.abc import Callable, Mapping
from typing import Any

from twisted.internet.defer import CancelledError

from tmaster.access.functions import BadArguments, Fallback, FunctionCall, Functions, UnknownFunction
from tmaster.config import schema
from tmaster.config.model import Config
from tmaster.errors import TmasterError
from tmaster.sansio.runs.ordering import FROM_FILES, ORCHESTRATING

from .context import Surroundings, stored_operator
from .control import RunControl
from .executor import IN_SALT
from .results import result_of_run
from .service import Runs


class StateRunners:
    def __init__(
        self, runs: Runs, control: RunControl, parts: Surroundings, config: Callable[[], Config], salts: Fallback
    ) -> None:
        self._runs = runs
        self._control = control
        self._parts = parts
        self._config = config
        self._salts = salts

    def register(self, functions: Functions) -> None:
        for name in FROM_FILES:
            functions.add_runner(name, self.orchestrate, durable=True)
        functions.add_runner("state.orchestrate_single", self.orchestrate_single, durable=True)
        functions.add_runner("state.orchestrate_high", self.orchestrate_high, durable=True)
        for name in ("state.orchestrate_show_sls", "state.orch_show_sls"):
            functions.add_runner(name, self.show_sls, secret=True)  # It holds whatever the files take from pillar.
        for run in (self.pause, self.resume, self.soft_kill):
            functions.add_runner(f"state.{run.__name__}", run)
        functions.add_runner(IN_SALT, self.in_salt)

    async def orchestrate(
        self,
        call: FunctionCall,
        mods: Any,
        saltenv: Any = "base",
        test: Any = None,
        exclude: Any = None,
        pillar: Any = None,
        pillarenv: Any = None,
        pillar_enc: Any = None,
        orchestration_jid: Any = None,
    ) -> Any:
        order = self._order(saltenv, pillar, pillarenv, pillar_enc) | {
            "mods": _listed(mods),
            "exclude": _listed(exclude),
        }
        given = {"mods": mods, "saltenv": saltenv, "test": test, "exclude": exclude, "pillar": pillar}
        given |= {"pillarenv": pillarenv, "pillar_enc": pillar_enc}
        return await self._run(call, order, test, given, orchestration_jid)

    async def orchestrate_single(
        self,
        call: FunctionCall,
        /,
        fun: Any,
        name: Any,
        test: Any = None,
        queue: Any = False,
        pillar: Any = None,
        **kwargs: Any,
    ) -> Any:
        high = {str(name): {str(fun): [{key: value} for key, value in kwargs.items() if not key.startswith("__")]}}
        order = self._order(kwargs.get("saltenv"), pillar, kwargs.get("pillarenv"), None) | {"high": high}
        return await self._run(call, order, test, {"fun": fun, "name": name, "test": test, "pillar": pillar, **kwargs})

    async def orchestrate_high(
        self, call: FunctionCall, /, data: Any, test: Any = None, queue: Any = False, pillar: Any = None, **kwargs: Any
    ) -> Any:
        if not isinstance(data, dict):
            raise BadArguments("Argument 'data': expected a map of states.")
        order = self._order(kwargs.get("saltenv"), pillar, kwargs.get("pillarenv"), None) | {"high": data}
        return await self._run(call, order, test, {"data": data, "test": test, "pillar": pillar, **kwargs})

    async def show_sls(
        self,
        mods: Any,
        saltenv: Any = "base",
        test: Any = None,
        queue: Any = False,
        pillar: Any = None,
        pillarenv: Any = None,
        pillar_enc: Any = None,
    ) -> Any:
        order = self._order(saltenv, pillar, pillarenv, pillar_enc)
        order |= {"mods": _listed(mods), "test": self._is_test(test), "only_high": True}
        found = await self._parts.workers.call("orchestration.compile", order, deadline=self._parts.step_seconds)
        return {self._parts.master_id: found.get("errors") or found["high"]}

    async def pause(self, call: FunctionCall, jid: Any, state_id: Any = None, duration: Any = None) -> None:
        await self._steer(call, "pause", jid, state_id, duration)

    async def resume(self, call: FunctionCall, jid: Any, state_id: Any = None) -> None:
        await self._steer(call, "resume", jid, state_id)

    async def soft_kill(self, call: FunctionCall, jid: Any, state_id: Any = None) -> None:
        await self._steer(call, "halt", jid, state_id)

    async def in_salt(self, call: FunctionCall, function: str, keyword: str, given: Mapping[str, Any]) -> Any:
        """The one step of a run whose files need Salt's own engine."""
        if not call.operator.parent or function not in ORCHESTRATING:
            raise BadArguments("Only a run calls this.")
        call.name = function
        try:
            return await self._salts.run(call, [], given)
        except UnknownFunction as error:
            raise TmasterError(f"`{keyword}` needs Salt's own engine: {error}") from None

    async def _steer(self, call: FunctionCall, action: str, jid: Any, *of_one_state: Any) -> None:
        if any(of_one_state):
            raise BadArguments("A run is paused or ended as a whole, and until it is resumed.")
        await self._control.steer(call.operator, action, str(jid))

    def _order(self, saltenv: Any, pillar: Any, pillarenv: Any, pillar_enc: Any) -> dict[str, Any]:
        if pillar is not None and not isinstance(pillar, dict):
            raise BadArguments("Pillar data must be formatted as a dictionary")
        config = self._config().pillar
        env = str(saltenv or config.saltenv or "base")
        own = env if config.pillarenv_from_saltenv else config.pillarenv
        environments = {"saltenv": env, "pillarenv": own if pillarenv is None else str(pillarenv)}
        return {**environments, "pillar": pillar or {}, "pillar_enc": pillar_enc, "exclude": []}

    def _is_test(self, test: Any) -> bool:
        """A value that is no clear no must not apply anything."""
        try:
            return schema.flag(self._config().opts.get("test") or False if test is None else test)
        except schema.BadValue as error:
            raise BadArguments(f"Argument 'test': {error.message}.") from None

    async def _run(
        self, call: FunctionCall, order: dict[str, Any], test: Any, given: dict[str, Any], orchestration_jid: Any = None
    ) -> Any:
        parts, whole = self._parts, call.as_job
        jid = call.jid if whole else parts.cache.new_jid()  # Else it is a part of a runner or a template.
        asked = [list(whole.asked.args), dict(whole.asked.kwargs)] if whole else [[], given]
        spec = {"jid": jid, "kind": "orchestration", "fun": f"runner.{call.name}", **stored_operator(call.operator)}
        spec |= {"shown_args": whole.shown_args if whole else order.get("mods", []), "asked": asked, "call": given}
        spec |= {"order": order, "test": self._is_test(test), "failhard": self._config().files.failhard}
        log = await self._runs.start(spec | {"orchestration_jid": str(orchestration_jid or jid)})
        if whole:
            whole.hand_over()
        try:
            await self._runs.ended(log)
        except CancelledError:
            raise TmasterError(
                f"the master is stopping. The run goes on when it is back: tmaster jobs show {jid}"
            ) from None
        call.retcode = int(not log.state.has_succeeded)
        return await result_of_run(log)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [each if isinstance(each, dict) else str(each) for each in value]
    return [] if value is None else [each.strip() for each in str(value).split(",") if each.strip()]
