"""The task that calls one function of the site's on the master's behalf: a runner, a returner, an engine, a login."""

import functools
import importlib
import inspect
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

from tmaster.errors import TmasterError
from tmaster.runtime.channel import LogHandlers
from tmaster.sansio.targeting.nested import ABSENT, descend
from tmaster.sansio.wire.codec import pack, unpack

from .context import Context, InvalidArguments, WorkerError
from .custom.loading import Function
from .custom.master_grains import MasterGrains
from .custom.modules import CustomModules, ForSalt, Lookup, ModuleScope

_log = logging.getLogger(__name__)

# These keep connections in their globals and in `__context__`, so they stay loaded until they are edited.
_LONG_LIVED = ("returner", "auth")


def call(context: Context, order: dict[str, Any]) -> dict[str, Any]:
    """Gives `return` and `retcode`. Where it is for Salt to try, it gives `for_salt` or `absent`, with the cause."""
    modules, kind, name = context.kept(CustomModules), order["kind"], order["name"]
    scope = context.kept(_long_lived_scope) if kind in _LONG_LIVED else _scope(context, order)
    with modules.entered(scope):
        function = _locate(context, kind, name, scope)
        if isinstance(function, ForSalt):
            return {"for_salt": function.cause}
        if function is None:
            reason, is_final = modules.absence(kind, name)
            return {"absent": reason, "final": is_final}
        if order.get("probe"):
            return {"return": True, "retcode": 0}
        result = _invoke(function, order)
        if kind in ("engine", "process"):
            _join_threads()
    return {"return": result, "retcode": scope.dunders["__context__"].get("retcode", 0)}


def deliver_logs(context: Context, order: dict[str, Any]) -> dict[str, Any]:
    """If one log handler needs Salt, the helper runs them all. `return` lists those that cannot be used."""
    modules = context.kept(CustomModules)
    with modules.entered(context.kept(_long_lived_scope)):
        setups = context.kept(_log_handler_setups)
        for_salt = dict.fromkeys(order["of_salt"], "it is one of Salt's")
        for_salt |= {name: setup.cause for name, setup in setups.items() if isinstance(setup, ForSalt)}
        if for_salt and not modules.helper.why_absent:
            return {"for_salt": next(iter(for_salt.values()))}
        unusable = {name: f"{cause}, and {modules.helper.why_absent}" for name, cause in for_salt.items()}
        problems = context.kept(_log_handlers).deliver({**setups, **unusable}, order["records"])
    return {"return": problems, "retcode": 0}


def _log_handler_setups(context: Context) -> Mapping[str, object]:
    return context.kept(CustomModules).each("log_handler", "setup_handlers")


def _log_handlers(context: Context) -> LogHandlers:
    return LogHandlers()


def _locate(context: Context, kind: str, name: str, scope: ModuleScope) -> Function | ForSalt | None:
    if kind == "process":
        return _process(name, scope.dunders["__opts__"])
    modules = context.kept(CustomModules)
    found = modules.locate(kind, name)
    if kind == "module" and not callable(found) and modules.function(name) is None:
        return scope.dunders["__salt__"].native(name) or found
    return found


def _process(name: str, opts: Mapping[str, Any]) -> Function | ForSalt:
    module, _, attribute = name.rpartition(".")
    try:
        imported = importlib.import_module(module)
    except ImportError as error:
        return ForSalt(f"tmaster's Python lacks {error.name or error}")
    return lambda: getattr(imported, attribute)(opts).run()


def _invoke(function: Function, order: Mapping[str, Any]) -> Any:
    kwargs = order.get("kwargs", {})
    if trim := order.get("trim"):
        parameters = inspect.signature(function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            kwargs = {key: value for key, value in kwargs.items() if key in parameters or key not in trim}
    if order.get("by_operator"):
        try:
            inspect.signature(function).bind(*order["args"], **kwargs)
        except TypeError as error:
            usage = f"{order['name']}{inspect.signature(function)}"
            raise InvalidArguments(f"Passed invalid arguments: {error}. Usage: {usage}") from None
    try:
        return function(*order.get("args", ()), **kwargs)
    except (TmasterError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001 (it is the site's code)
        if order.get("secret"):  # The message may quote a password.
            raise WorkerError(f"{order['name']} raised {type(error).__name__}") from None
        level = logging.DEBUG if order["kind"] == "returner" else logging.ERROR  # It may fail for every event.
        _log.log(level, "the %s %s failed", order["kind"], order["name"], exc_info=True)
        raise WorkerError(f"{order['name']} raised {type(error).__name__}: {error}") from None


def _join_threads() -> None:
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()


def _long_lived_scope(context: Context) -> ModuleScope:
    return _scope(context, {"kind": "returner"})


def _scope(context: Context, order: Mapping[str, Any]) -> ModuleScope:
    modules, opts = context.kept(CustomModules), unpack(pack(context.settings["opts"]))  # A deep copy.
    grains = MasterGrains(context)
    runners = _Runners(context, opts)
    is_runner = order["kind"] in ("runner", "wheel")
    dunders = {"salt": runners if is_runner else _MasterFunctions(context, opts, grains), "runners": runners}
    if job := order.get("job"):
        dunders |= {**job, "jid_event": _JobEvents(context)}  # type: ignore[dict-item]
    return modules.scope(opts=opts, grains=grains, pillar={}, **dunders)


class _Runners(Lookup):
    """The site's own, and through the master all others."""

    def __init__(self, context: Context, opts: dict[str, Any]) -> None:
        modules = context.kept(CustomModules)
        # The master's `config.get` masks secrets for operators. Custom modules have them in `__opts__` anyway.
        own = {"config.get": self._option}
        super().__init__(
            lambda name: own.get(name) or modules.find("runner", name) or functools.partial(self._ask, name)
        )
        self._context, self._opts = context, opts

    def __contains__(self, name: object) -> bool:
        modules, name = self._context.kept(CustomModules), str(name)
        return bool(
            modules.find("runner", name)
            or self._context.ask("site.has_runner", name)
            or modules.helper.has("runner", name)
        )

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (every name can be looked up)

    def _ask(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._context.ask("site.runner", {"fun": name, "args": args, "kwargs": kwargs})

    def _option(self, key: str, default: Any = "", delimiter: str = ":") -> Any:
        found = functools.reduce(descend, key.split(delimiter), self._opts)
        return default if found is ABSENT else found


class _JobEvents:
    """`__jid_event__`"""

    def __init__(self, context: Context) -> None:
        self._context = context

    def fire_event(self, data: Mapping[str, Any], tag: str) -> None:
        self._context.ask("site.progress", {"suffix": tag, "data": data})


class _MasterFunctions(Lookup):
    """`__salt__` where no minion is meant."""

    def __init__(self, context: Context, opts: dict[str, Any], grains: dict[str, Any]) -> None:
        modules = context.kept(CustomModules)
        super().__init__(
            lambda name: modules.function(name) or self.native(name) or modules.helper.proxy("module", name)
        )
        self._context, self._opts, self._grains = context, opts, grains

    def __contains__(self, name: object) -> bool:
        modules, name = self._context.kept(CustomModules), str(name)
        return bool(modules.function(name) or self.native(name) or modules.helper.has("module", name))

    def native(self, name: str) -> Function | None:
        own: dict[str, Callable[..., Any]] = {
            "event.send": lambda tag, data=None, **more: self._fire({**(data or {}), **more}, tag),
            "event.fire": self._fire,
            "event.fire_master": self._fire,
        }
        return own.get(name) or (self._functions[name] if name in list(self._functions) else None)

    @functools.cached_property
    def _functions(self) -> Mapping[str, Function]:
        from .pillar_tasks import salt_functions  # It brings Jinja, which most runners and returners do without.

        return salt_functions(self._context, self._opts, self._grains)

    def _fire(self, data: Mapping[str, Any], tag: str) -> bool:
        self._context.ask("site.event", {"tag": tag, "data": data})
        return True
