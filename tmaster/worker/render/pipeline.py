"""A file through its renderers: `jinja|yaml`, or what its shebang names."""

import json
import logging
import os
import posixpath
import tempfile
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from tmaster.errors import TmasterError
from tmaster.sansio.salt_yaml import YamlError

from .errors import RenderError
from .scope import RenderScope
from .sources import SourceFile
from .templates import Reader

_log = logging.getLogger(__name__)

# Salt ships these. Any other unknown name is a mistake, for which Salt gives an empty result.
_ONLY_IN_SALT = frozenset(
    [
        "aws_kms",
        "cheetah",
        "dson",
        "genshi",
        "hjson",
        "json5",
        "mako",
        "msgpack",
        "nacl",
        "pass",
        "pydsl",
        "pyobjects",
        "stateconf",
        "toml",
        "wempy",
        "yamlex",
    ]
)
_OLD_NAMES = {
    f"{data}_{template}": f"{template}|{data}"
    for data in ("yaml", "json", "yamlex")
    for template in ("jinja", "mako", "wempy")
}


class Rendering(NamedTuple):
    read: Reader  # Finds what the file imports.
    saltenv: str = "base"
    sls: str = ""
    variables: Mapping[str, Any] = MappingProxyType({})
    default: str | None = None  # The renderers, in place of the `renderer` option.
    allowed: tuple[Collection[str], Collection[str]] | None = None  # In place of the whitelist and the blacklist.


def render(scope: RenderScope, source: SourceFile, how: Rendering) -> Any:
    """Raises RenderError."""
    if not source.text or source.text.isspace():
        return {}
    config = scope.engine.config
    whitelist, blacklist = how.allowed or (config.renderer_whitelist, config.renderer_blacklist)
    pipe = shebang(source.text) or (config.renderer if how.default is None else how.default)
    steps = [
        (name, _find(scope, name, arguments))
        for name, arguments in stages(pipe)
        if name and name not in blacklist and (name in whitelist or not whitelist)
    ]
    if unknown := [name for name, stage in steps if stage is None]:
        _log.error("%s names the renderer %r, which does not exist; the file is skipped", source.path, unknown[0])
        return {}
    data: Any = source.text if steps else {}
    for stage in filter(None, (stage for _, stage in steps)):
        data = stage(scope, data, source, how)
    return data


def shebang(text: str) -> str:
    return text[2:1000].partition("\n")[0].strip() if text.startswith("#!") and not text.startswith("#!/") else ""


@lru_cache(maxsize=64)
def stages(pipe: str) -> list[tuple[str, str]]:
    parts = (part.strip().partition(" ") for part in _OLD_NAMES.get(pipe, pipe).split("|"))
    return [(name, arguments.strip()) for name, _, arguments in parts]


def _text(data: Any, source: SourceFile) -> str:
    if not isinstance(data, str):
        raise RenderError("a renderer that needs text comes after one that gives data", file=source.path)
    return data


def _jinja(scope: RenderScope, data: Any, source: SourceFile, how: Rendering) -> str:
    engine, text = scope.engine, _text(data, source)
    options = engine.jinja_sls_options if how.sls else engine.jinja_options
    if not options and not has_jinja(text):
        return text
    variables = {
        **_place(source.path, how.sls),
        "salt": scope.salt,
        "grains": scope.grains,
        "pillar": scope.pillar,
        "opts": scope.opts,
        "saltenv": how.saltenv,
        "sls": how.sls,
        "ifelse": lambda *args, **kwargs: scope.salt["match.ifelse"](*args, **kwargs),
        **how.variables,
    }
    source = source if text is source.text else SourceFile(source.path, text)
    return engine.templates.render(source, variables, how.read, options, not engine.config.allow_undefined)


def has_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text or "#jinja2:" in text[:1100]


@lru_cache(maxsize=1024)
def _place(path: str, sls: str) -> Mapping[str, str]:
    """The variables that tell a template where it is."""
    stem = sls.replace(".", "/").rstrip("/")
    file = next((name for name in (f"{stem}/init.sls", f"{stem}.sls") if sls and path.endswith("/" + name)), None)
    folder, _ = posixpath.split(file := file or posixpath.basename(path))
    return {
        "tplpath": path,
        "tplfile": file,
        "tpldir": folder or ".",
        "tpldot": folder.replace("/", "."),
        "slspath": folder,
        "slsdotpath": folder.replace("/", "."),
        "slscolonpath": folder.replace("/", ":"),
        "sls_path": folder.replace("/", "_"),
    }


def _yaml(scope: RenderScope, data: Any, source: SourceFile, how: Rendering) -> Any:
    try:
        return scope.engine.yaml.load(_text(data, source)) or {}
    except YamlError as error:
        note = "" if data is source.text else " (the line is that of the template's output)"
        raise RenderError(error.message + note, error.line, data, source.path) from None


def _json(scope: RenderScope, data: Any, source: SourceFile, how: Rendering) -> Any:
    text = _text(data, source)
    if text.startswith("#!"):
        text = "\n" + text.partition("\n")[2]
    try:
        return json.loads(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        raise RenderError(f"not valid JSON: {error.msg}", error.lineno, data, source.path) from None


def _gpg(scope: RenderScope, data: Any, source: SourceFile, how: Rendering) -> Any:
    try:
        return scope.decrypt(data)
    except RenderError as error:
        raise RenderError(error.cause, file=source.path) from None


def _python(scope: RenderScope, data: Any, source: SourceFile, how: Rendering) -> Any:
    given = {"salt": scope.salt, "grains": scope.grains, "pillar": scope.pillar, "opts": scope.opts, "sls": how.sls}
    given |= {f"__{name}__": value for name, value in given.items()}
    given |= {"saltenv": how.saltenv, "__env__": how.saltenv, **how.variables}
    module: dict[str, Any] = {
        "__name__": posixpath.basename(source.path).partition(".")[0],
        "__file__": source.path,
        **given,
    }
    try:
        exec(_compiled(source), module)
        module.update(given)  # Salt sets them after the module's own statements, so `import salt` does not hide one.
        return module["run"]()
    except MemoryError:
        raise
    except ModuleNotFoundError as error:
        return _python_under_salt(scope, source, how, str(error.name))
    except (Exception, SystemExit) as error:  # noqa: BLE001 (it is the site's code)
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is module]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        raise RenderError(f"{type(error).__name__}: {error}", line, source.text, source.path) from None


def _python_under_salt(scope: RenderScope, source: SourceFile, how: Rendering, module: str) -> Any:
    cause = f"the file imports {module}, which tmaster's Python lacks"
    renderer = scope.bound(scope.engine.modules.helper.proxy("renderer", "py.render", cause))
    try:
        with _on_disk(source) as path:
            return renderer(source.text, how.saltenv, how.sls, tmplpath=path, **how.variables)
    except TmasterError as error:
        raise RenderError(str(error), file=source.path) from None


@contextmanager
def _on_disk(source: SourceFile) -> Iterator[str]:
    """Salt's `py` renderer reads the file for itself, and one from git has no path."""
    if os.path.isabs(source.path):
        yield source.path
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, posixpath.basename(source.path))
        path.write_text(source.text, "utf-8")
        yield str(path)


@lru_cache(maxsize=64)
def _compiled(source: SourceFile) -> Any:
    return compile(source.text, source.path, "exec")


Stage = Callable[[RenderScope, Any, SourceFile, Rendering], Any]

RENDERERS: Mapping[str, Stage] = {"gpg": _gpg, "jinja": _jinja, "json": _json, "py": _python, "yaml": _yaml}


def _find(scope: RenderScope, name: str, arguments: str) -> Stage | None:
    if name in RENDERERS:
        return RENDERERS[name]
    foreign = foreign_renderer(scope, name)
    if foreign is None:
        return None

    def stage(scope: RenderScope, data: Any, source: SourceFile, how: Rendering) -> Any:
        options = {"tmplpath": source.path, **how.variables} | ({"argline": arguments} if arguments else {})
        try:
            return foreign(data, how.saltenv, how.sls, **options)
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 (it is the site's code)
            raise RenderError(f"the renderer {name!r} failed: {error}", file=source.path) from None

    return stage


def foreign_renderer(scope: RenderScope, name: str) -> Callable[..., Any] | None:
    """The site's own, or Salt's."""
    modules = scope.engine.modules
    with scope.dunders():
        found = modules.renderer(name)
        helper, entry = modules.helper, f"{name}.render"
        if found is None and (name in _ONLY_IN_SALT if helper.why_absent else helper.has("renderer", entry)):
            found = helper.proxy("renderer", entry)
    return scope.bound(found) if found else None
