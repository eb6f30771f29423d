"""The Salt helper: a worker that runs under Salt's own interpreter, and calls what only Salt can run.

It speaks the frames of `runtime/channel.py`. It is never imported, and must suit every Python that Salt 3006 does.
"""

import contextlib
import contextvars
import datetime
import functools
import glob
import importlib
import importlib.util
import inspect
import io
import json
import logging.handlers
import os
import sys
import threading
from collections.abc import Mapping
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
LONG_LIVED = ("returner", "auth")

log = logging.getLogger("salt_helper")


class Refusal(Exception):
    """Its arguments are the kind of error and the message."""


def load_channel() -> Any:
    spec: Any = importlib.util.spec_from_file_location("tmaster_channel", os.path.join(HERE, "../runtime/channel.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def salt(name: str) -> Any:
    return importlib.import_module("salt." + name)


def plain(value: Any) -> Any:
    """For msgpack, whatever it does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset)):
        return list(value)
    if isinstance(value, datetime.date):
        return sys.modules["msgpack"].ExtType(78, value.strftime("%Y%m%dT%H:%M:%S.%f").encode())
    if isinstance(value, (int, str)):
        return str(value)
    raise TypeError(f"cannot pack {type(value).__name__}")


def pack(value: Any) -> bytes:
    packb = importlib.import_module("msgpack").packb
    return bytes(packb(value, default=plain, use_bin_type=True, unicode_errors="surrogateescape"))


def stop_masking() -> None:
    """Salt 3008's `pillar.get` and its kin give asterisks, except while Salt's own pillar compiler is at work.

    The switch is replaced, not set, so that it also holds in threads that a module starts.
    """
    if importlib.util.find_spec("salt.utils.secret"):
        salt("utils.secret").mask_pillar = contextvars.ContextVar("mask_pillar", default=False)


class Helper:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.opts = dict(salt("config").master_config(self.config_file(settings["opts"], settings["site"])))
        # Salt searches the last of these first.
        self.opts["module_dirs"] = [settings["site"]["mirror"], *self.opts["module_dirs"]]
        self.opts["utils_dirs"] = settings["site"]["folders"]["utils"]
        self.folders = tuple(
            os.path.join(folder, "") for group in settings["site"]["folders"].values() for folder in group
        )
        self.minion_opts: Any = None
        self.log_handlers: Any = None
        self.kept: dict[str, Any] = {}
        self.backends: dict[str, FileBackend] = {}
        self.stamps: list[Any] = []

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

    def notice_edits(self) -> None:
        paths = [
            os.path.join(parent, name)
            for folder in self.folders
            for parent, _, names in os.walk(folder)
            for name in names
            if name.endswith(".py")
        ]
        stamps = [(path, os.stat(path).st_ctime_ns) for path in paths if os.path.exists(path)]
        if stamps != self.stamps:
            self.stamps, self.kept = stamps, {}
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(self.folders):
                    del sys.modules[name]
            importlib.invalidate_caches()

    def opts_for(self, order: Mapping[str, Any]) -> dict[str, Any]:
        """The options of execution modules on the master, with a minion's grains or else the master's own."""
        if self.minion_opts is None:
            self.minion_opts = dict(salt("config").minion_config(self.opts["conf_file"], role="master"))
            self.minion_opts.update(self.opts, file_client="local", grains={}, pillar={})
        if "minion_opts" in order:
            return {**self.minion_opts, **order["minion_opts"], "grains": order["grains"], "pillar": order["pillar"]}
        if not self.minion_opts["grains"]:
            self.minion_opts["grains"] = dict(salt("loader").grains(dict(self.minion_opts)))
        return dict(self.minion_opts)

    def functions(self, order: Mapping[str, Any], context: dict[str, Any]) -> Any:
        kind, loader = order["kind"], salt("loader")
        if kind in ("runner", "wheel"):
            opts = {**self.opts, "grains": self.opts_for({})["grains"]}
            if kind == "wheel":
                return loader.wheels(opts, context=context)
            return loader.runner(opts, utils=loader.utils(opts), context=context)
        opts = self.opts_for(order)
        utils = loader.utils(opts)
        # An external pillar has the master's id, but the functions that it calls have the minion's.
        modules = loader.minion_mods({**opts, "id": opts.get("minion_id") or opts["id"]}, utils=utils, context=context)
        loaders = {
            "module": lambda: modules,
            "utils": lambda: utils,
            "pillar": lambda: loader.pillars(opts, modules, context=context),
            "top": lambda: loader.tops(opts),
            "renderer": lambda: loader.render(opts, modules),
            "returner": lambda: loader.returners(opts, modules, context=context),
            "auth": lambda: loader.auth(opts),
            "engine": lambda: loader.engines(opts, modules, loader.runner(dict(self.opts), utils=utils), utils),
        }
        return loaders[kind]()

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
        self.notice_edits()
        functions = self.kept[kind] if kind in self.kept else self.functions(order, context)
        if kind in LONG_LIVED:
            self.kept[kind] = functions
        key = name.partition(".")[0] if kind in ("pillar", "top", "renderer") else name
        if key not in functions:
            reason = functions.missing_fun_string(name) if key == name else f"{key!r} is not available."
            raise Refusal("NoSuchFunction", reason)
        if order.get("job"):
            self.introduce_job(functions, order["job"], held)
        held["functions"] = functions  # A loader that is collected takes its modules' dunders with it.
        return functions[key]

    def introduce_job(self, functions: Any, job: Mapping[str, Any], held: dict[str, Any]) -> None:
        """Salt's own client would do this, but would also fire `new` and `ret` and store the job, as the master has."""
        events = salt("utils.event")
        held["bus"] = events.get_event("master", self.opts["sock_dir"], opts=self.opts, listen=False)
        dunders = {f"__{key}__": value for key, value in job.items()}
        dunders["__jid_event__"] = events.NamespacedEvent(held["bus"], job["tag"])
        for name in list(functions):
            getattr(functions[name], "__globals__", {}).update(dunders)

    def deliver_logs(self, order: Mapping[str, Any]) -> dict[str, Any]:
        if self.log_handlers is None:
            loaded = dict(salt("loader").log_handlers(dict(self.opts)))
            absent = [name for name in order["of_salt"] if not any(key.startswith(name) for key in loaded)]
            loaded.update(dict.fromkeys(absent, "this Salt does not have it, or lacks a library that it needs"))
            self.log_handlers = functools.partial(load_channel().LogHandlers().deliver, loaded)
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


class FileBackend:
    """One of Salt's file server back ends. `content/fileserver/salt_backend.py` calls the public methods."""

    def __init__(self, opts: Mapping[str, Any], name: str) -> None:
        self._name, self._functions = name, salt("loader").fileserver(dict(opts), [name])
        if f"{name}.envs" not in self._functions:
            raise Refusal("NoSuchFunction", self._functions.missing_fun_string(f"{name}.envs"))
        self._call("init")

    def _call(self, function: str, *args: Any) -> Any:
        name = f"{self._name}.{function}"
        return self._functions[name](*args) if name in self._functions else None

    def envs(self) -> list[str]:
        return list(self._call("envs"))

    def update(self) -> bool:
        self._call("update")
        return True

    def lists(self, env: str) -> Any:
        if env not in self.envs():
            return None
        kinds = ("file_list", "dir_list", "file_list_emptydirs")
        names = [sorted(set(self._call(kind, {"saltenv": env}) or ())) for kind in kinds]
        return [*names, self._call("symlink_list", {"saltenv": env}) or {}]

    def find(self, env: str, path: str) -> Any:
        found = self._call("find_file", path, env) if env in self.envs() else {}
        hashed = found.get("path") and self._call("file_hash", {"path": path, "saltenv": env}, found)
        return [found["path"], found.get("stat"), hashed["hsum"]] if hashed else None

    def export(self, env: str, path: str, version: str, destination: str) -> Any:
        """The size, or None if the file is not of that version throughout."""
        found = self._call("find_file", path, env)
        with open(destination, "wb") as file:
            while data := self._call("serve_file", {"path": path, "saltenv": env, "loc": file.tell()}, found)["data"]:
                file.write(data if isinstance(data, bytes) else data.encode())
            if (self.find(env, path) or [None])[-1] == version:
                return file.tell()
        os.unlink(destination)
        return None


def fetch_git(opts: Mapping[str, Any], role: str, urls: list[str]) -> list[str]:
    """Fetches Salt's own copies of those remotes, as salt-master would. Gives what went wrong."""
    gitfs, opts = salt("utils.gitfs"), {**opts, "fileserver_events": False}
    # Salt only logs a failed fetch, with any credentials in its address. The master takes those out.
    complaints = logging.handlers.BufferingHandler(sys.maxsize)
    complaints.setLevel(logging.WARNING)
    gitfs.log.handlers[:], gitfs.log.propagate = [complaints], False
    gitfs.GitFS.instance_map.clear()  # It holds the remotes from before a reload.
    module = salt("fileserver.gitfs" if role == "gitfs" else "pillar.git_pillar")
    kind = gitfs.GitFS if role == "gitfs" else gitfs.GitPillar
    parameters = (module.PER_REMOTE_OVERRIDES, module.PER_REMOTE_ONLY)
    more = {} if role == "gitfs" else {"global_only": module.GLOBAL_ONLY}
    groups = [opts["gitfs_remotes"]] if role == "gitfs" else [one["git"] for one in opts["ext_pillar"] if "git" in one]
    for remotes in groups:
        try:
            copies = kind(opts, remotes, *parameters, **more)
        except salt("exceptions").FileserverConfigError:
            raise Refusal("NoSuchFunction", " ".join(each.getMessage() for each in complaints.buffer)) from None
        complaints.buffer[:] = [each for each in complaints.buffer if each.levelno >= logging.ERROR]
        due = [one for one in copies.remotes if one.id.endswith(tuple(urls))]
        if due and role == "gitfs":
            copies.update([(one.id, getattr(one, "name", None)) for one in due])
            # Else a deleted branch or a new file would show only later.
            for path in (copies.env_cache, *glob.glob(os.path.join(glob.escape(copies.file_list_cachedir), "*.p"))):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
        elif due:
            # Salt's `fetch_remotes` leaves a note for each other branch of `__env__`, at which 3008 then fails.
            for one in due:
                one.fetch()
                for branch in other_branches(one):
                    twins = kind({**opts, "pillarenv": branch}, remotes, *parameters, **more).remotes
                    twins[copies.remotes.index(one)].fetch()
    return [each.getMessage() for each in complaints.buffer]


def other_branches(remote: Any) -> list[str]:
    """Of an `__env__` remote, Salt keeps one copy for each branch that it has been asked for."""
    found, top = [], remote.get_cache_hash()
    for folder, inner, _ in os.walk(top) if remote.id.startswith("__env__") else ():
        if ".git" in inner or "objects" in inner:
            inner.clear()
            found.append(os.path.relpath(folder, top))
    return [branch for branch in found if branch != remote.get_cache_basename()]


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(function, "func", function)).parameters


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
    log.exception("the %s %s failed", order["kind"], order["name"])
    return f"{summary}: {error}"


def perform(channel: Any, get_helper: Any, order: Mapping[str, Any], memory_bytes: int) -> None:
    try:
        try:
            result = get_helper().call(order)
        finally:
            if not channel.is_ours:
                os._exit(0)  # Salt forked, and its child came back here.
        channel.conclude(memory_bytes, "result", result)
    except Refusal as refusal:
        channel.conclude(memory_bytes, "error", *refusal.args)
    except (Exception, SystemExit) as error:  # noqa: BLE001 (the master raises it)
        channel.conclude(memory_bytes, "error", "", explained(error, order))


def look_up_sdb() -> None:
    """One question from `config/sdb.py`, in JSON, before there is a master to speak frames with."""
    question, answers = json.load(sys.stdin), {}
    with open(os.dup(1), "w") as out:
        os.dup2(2, 1)  # A driver may print.
        opts = salt("config").apply_master_config(question["opts"])
        for reference in question["references"]:
            try:
                answers[reference] = {"value": salt("utils.sdb").sdb_get(reference, opts, strict=True)}
            except Exception as error:  # noqa: BLE001 (its message may quote a secret)
                answers[reference] = {"error": f"its driver is missing or failed, with {type(error).__name__}"}
        json.dump(answers, out, default=plain)


def main(memory_bytes: int) -> None:
    frames = load_channel()
    frames.settle(memory_bytes)
    for name in ("config", "loader", "utils.event", "utils.state"):
        salt(name)
    stop_masking()
    channel = frames.Channel(pack, lambda packed: salt("payload").loads(packed, encoding="utf-8"))
    logging.getLogger().handlers[:] = [frames.LogForwarder(channel)]
    channel.send("ready")
    settings: dict[str, Any] = {}
    helpers: list[Helper] = []

    def get_helper() -> Helper:
        helpers[:] = helpers or [Helper(settings)]
        return helpers[0]

    while True:
        kind, name, value = channel.receive()
        if kind == "call":
            perform(channel, get_helper, value, memory_bytes)
        elif name == "log_level":
            logging.getLogger().setLevel(value)
        else:
            settings[name] = value
            helpers.clear()


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    sys.dont_write_bytecode = True  # Bytecode is judged by the second, so it could hide an edit.
    if sys.argv[1] == "sdb":
        look_up_sdb()
    else:
        main(int(sys.argv[1]))
