"""Finds one of Salt's functions, or a custom one that needs Salt, and calls it."""

import contextlib
import copy
import functools
import importlib
import inspect
import io
import json
import logging
import os
import threading
from collections.abc import Mapping
from typing import Any

from tmaster.runtime.channel import LogHandlers

from .files import FileBackend, fetch_git
from .installed import Refusal, pack, salt
from .loaders import Loaders, forget_loaded_modules

log = logging.getLogger("salt_helper")


class Helper:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.opts = dict(salt("config").master_config(self.config_file(settings["opts"], settings["site"])))
        # Salt searches the last of these first.
        self.opts["module_dirs"] = [settings["site"]["mirror"], *self.opts["module_dirs"]]
        self.opts["utils_dirs"] = settings["site"]["folders"]["utils"]
        folders = (os.path.join(folder, "") for group in settings["site"]["folders"].values() for folder in group)
        self.loaders = Loaders(self.opts, tuple(folders))
        self.log_handlers: Any = None
        self.backends: dict[str, FileBackend] = {}

    @staticmethod
    def config_file(opts: Mapping[str, Any], site: Mapping[str, Any]) -> str:
        """Salt's clients read the configuration for themselves, so one that was given as a mapping needs a file."""
        if site["config_file"]:
            return str(site["config_file"])
        folder = os.path.join(opts["cachedir"], "tmaster", "salt-helper")
        os.makedirs(folder, 0o700, exist_ok=True)
        path = os.path.join(folder, "master")
        with open(os.open(f"{path}.{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump({key: value for key, value in opts.items() if key not in ("conf_file", "__role")}, file)
        os.replace(f"{path}.{os.getpid()}", path)
        return path

    def find(self, order: Mapping[str, Any], context: dict[str, Any], held: dict[str, Any]) -> Any:
        kind, name = order["kind"], order["name"]
        if kind == "process":
            module, _, attribute = name.rpartition(".")
            return lambda: getattr(importlib.import_module(module), attribute)(self.opts).run()
        if kind == "fileserver":
            backend, _, method = name.rpartition(".")
            if backend not in self.backends:
                self.backends[backend] = FileBackend(self.opts, backend)
            return getattr(self.backends[backend], method)
        if kind == "git":
            return lambda urls: fetch_git(self.opts, name, urls)
        if kind == "filter":
            salt("utils.templates")  # It imports the modules that register them.
            filters = (
                importlib.import_module("jinja2")
                .Environment(extensions=[salt("utils.jinja").SerializerExtension])
                .filters
            )
            return salt("utils.decorators.jinja").JinjaFilter.salt_jinja_filters.get(name) or filters[name]
        if kind == "state":
            return state_function(self.loaders.opts_for(order), name)
        if kind == "compiler":
            return functools.partial(compile_with_salt, self.opts)
        functions = self.loaders.get(order, context)
        key = self.key_in(functions, kind, name)
        if order.get("job"):
            self.introduce_job(functions, order["job"], held)
        held["functions"] = functions  # A loader that is collected takes its modules' dunders with it.
        return functions[key]

    @staticmethod
    def key_in(functions: Any, kind: str, name: str) -> str:
        key = name.partition(".")[0] if kind in ("pillar", "top", "renderer") else name
        if key not in functions:
            reason = functions.missing_fun_string(name) if "." in key else f"{key!r} is not available."
            raise Refusal("NoSuchFunction", reason)
        return key

    def introduce_job(self, functions: Any, job: Mapping[str, Any], held: dict[str, Any]) -> None:
        """Salt's own client would do this, but would also fire `new` and `ret` and store the job, as the master has."""
        events = salt("utils.event")
        held["bus"] = events.get_event("master", self.opts["sock_dir"], opts=self.opts, listen=False)
        dunders = {f"__{key}__": value for key, value in job.items()}
        dunders["__jid_event__"] = events.NamespacedEvent(held["bus"], job["tag"])
        load = functions._load_module

        def introduce() -> None:
            for function in functions._dict.values():
                getattr(function, "__globals__", {}).update(dunders)

        def load_and_introduce(name: str) -> Any:
            """Salt loads every runner for this, which takes longer than most of them run."""
            loaded = load(name)
            introduce()
            return loaded

        introduce()
        functions._load_module = load_and_introduce

    def deliver_logs(self, order: Mapping[str, Any]) -> dict[str, Any]:
        if self.log_handlers is None:
            loaded = dict(salt("loader").log_handlers(dict(self.opts)))
            absent = [name for name in order["of_salt"] if not any(key.startswith(name) for key in loaded)]
            loaded.update(dict.fromkeys(absent, "this Salt does not have it, or lacks a library that it needs"))
            self.log_handlers = functools.partial(LogHandlers().deliver, loaded)
        return {"return": self.log_handlers(order["records"]), "retcode": 0}

    def call(self, order: Mapping[str, Any]) -> dict[str, Any]:
        if order["kind"] == "log_handler":
            return self.deliver_logs(order)
        context, held = dict(order.get("context", {})), {}  # type: ignore[var-annotated]
        try:
            function = self.find(order, context, held)
            if "context" in order:
                result: Any = invoke_for_worker(function, order, context)
            else:
                result = True if order.get("probe") else invoke(function, order)
        finally:
            if "bus" in held:
                held["bus"].destroy()
        retcode = context.get("retcode", 0)
        if order.get("job") and not retcode and isinstance(result, dict) and "data" in result:
            retcode = 0 if salt("utils.state").check_result(result["data"]) else 1
        return {"return": result, "retcode": retcode}


def state_function(opts: dict[str, Any], name: str) -> Any:
    """It takes a chunk, and whether this is a dry run."""
    forget_loaded_modules()

    def run(low: dict[str, Any], test: bool) -> Any:
        state = salt("state").State({**opts, "test": test}, initial_pillar=opts["pillar"] or None)
        if name not in state.states:
            cause = state.states.missing_fun_string(name)
            reason = f"State '{name}' was not found in SLS '{low['__sls__']}'\nReason: {cause}\n"
            return None if low["fun"] == "mod_watch" else {"result": False, "changes": {}, "comment": reason}
        state._mod_init(low)
        return state.call({key: value for key, value in low.items() if key != "__watched__"}, [], {})

    return run


def compile_with_salt(
    opts: Mapping[str, Any], minion: str, grains: dict[str, Any], saltenv: Any, pillarenv: Any
) -> dict[str, Any]:
    """The pillar and the master tops, as salt-master would answer."""
    forget_loaded_modules()
    opts = copy.deepcopy(opts)
    pillar = salt("pillar").Pillar(opts, copy.deepcopy(grains), minion, saltenv, pillarenv=pillarenv).compile_pillar()
    tops: dict[str, Any] = {}
    sources = salt("loader").tops(opts) if opts.get("master_tops") else {}
    for name in sources:
        with contextlib.suppress(Exception):  # salt-master logs it, and goes on.
            found = sources[name](opts={"id": minion, "grains": grains}, grains=grains)
            tops = salt("utils.dictupdate").merge(tops, found, merge_lists=True)
    return {"pillar": pillar, "tops": tops}


def signature_of(function: Any) -> inspect.Signature:
    return inspect.signature(getattr(function, "func", function))


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    return signature_of(function).parameters


def invoke(function: Any, order: Mapping[str, Any]) -> Any:
    args, kwargs = list(order.get("args", ())), dict(order.get("kwargs", {}))
    trim = order.get("trim", ())
    if trim or order.get("job"):
        parameters = parameters_of(function)
        if order.get("job") and "orchestration_jid" in parameters:
            kwargs.setdefault("orchestration_jid", order["job"]["jid"])
        if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            kwargs = {key: kwargs[key] for key in kwargs if key in parameters or key not in trim}
    if order["kind"] == "pillar" and "extra_minion_data" not in parameters_of(function):
        kwargs.pop("extra_minion_data", None)
    if order["kind"] == "renderer" and isinstance(args[0], str):
        args[0] = io.StringIO(args[0])
    if order.get("by_operator"):
        try:
            signature_of(function).bind(*args, **kwargs)
        except TypeError as error:
            usage = f"{order['name']}{signature_of(function)}"
            raise Refusal("InvalidArguments", f"Passed invalid arguments: {error}. Usage: {usage}") from None
    result = function(*args, **kwargs)
    if order["kind"] in ("engine", "process"):
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()
    return result.getvalue() if isinstance(result, io.StringIO) else result


def invoke_for_worker(function: Any, order: Mapping[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    """Gives `value` or `error`, and under `changed` what the worker must change in place: see `custom/helper.py`."""
    parts = {"args": order["args"], "kwargs": order["kwargs"], "context": context}
    if "minion_opts" in order and hasattr(function, "loader"):
        parts.update({name: function.loader.pack[f"__{name}__"] for name in ("grains", "pillar")})
    before = {name: pack(order[name]) for name in parts}
    try:
        reply = {"value": invoke(function, order)}
    except MemoryError:
        raise
    except Exception as error:  # noqa: BLE001 (the worker raises it)
        reply = {"error": explained(error, order)}
    if not survives_copying(context):
        del parts["context"]
    return {**reply, "changed": {name: part for name, part in parts.items() if pack(part) != before[name]}}


def survives_copying(context: dict[str, Any]) -> bool:
    try:
        return bool(json.loads(json.dumps(context)) == context)
    except (TypeError, ValueError):
        return False


def explained(error: BaseException, order: Mapping[str, Any]) -> str:
    summary = f"{order['name']} raised {type(error).__name__}"
    if order.get("secret"):  # The message may quote a password.
        return summary
    level = logging.DEBUG if order["kind"] == "returner" else logging.ERROR  # It may fail for every event.
    log.log(level, "the %s %s failed", order["kind"], order["name"], exc_info=True)
    return f"{summary}: {error}"
