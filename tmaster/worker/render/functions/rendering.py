"""Functions that reach other files, other renderers and the master's runners."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.arguments import listed, parse_arguments
from tmaster.storage.files.disk import make_folder, write_atomically

from ..errors import LeftToSalt
from ..pipeline import Rendering, render
from ..scope import RenderScope
from ..sources import SourceFile, decode, stays_inside
from ..templates import Reader
from .network import fetch


def served(scope: RenderScope, env: str) -> Reader:
    """Reads from the file server, where states live."""

    def read(name: str) -> SourceFile | None:
        content = scope.engine.ask("file", {"url": name, "env": env})
        return None if content is None else decode("salt://" + name.removeprefix("salt://"), content)

    return read


def _content(scope: RenderScope, url: str, saltenv: str | None) -> bytes | None:
    if url.startswith("salt://"):
        asked = {"url": url.removeprefix("salt://").lstrip("/"), "env": saltenv or scope.subject.saltenv or "base"}
        content: bytes | None = scope.engine.ask("file", asked)
        return content
    if "://" not in url.removeprefix("file://"):
        return scope.engine.disk.read_bytes(url.removeprefix("file://"))
    status, reason, _, content = fetch(scope, url)
    if status >= 400:
        raise TmasterError(f"the server answered {status} {reason}")
    return content


def _get_url(
    scope: RenderScope, path: str, dest: str | None = "", saltenv: str | None = None, makedirs: bool = False
) -> Any:
    """The content if `dest` is None, and otherwise the path of a copy."""
    if dest and (dest.endswith("/") or os.path.isdir(dest)):
        raise LeftToSalt("tmaster's version takes no folder as `dest`")
    if dest is not None and path.startswith(("/", "file://")):
        return path.removeprefix("file://")
    content = _content(scope, path, saltenv)
    if content is None or dest is None:
        return False if content is None else content.decode()
    if not dest:
        dest = os.path.join(scope.engine.settings.downloads, hashlib.sha256(f"{saltenv} {path}".encode()).hexdigest())
        makedirs = True
    if makedirs:
        make_folder(Path(dest).parent, 0o700)
    write_atomically(dest, content)
    return dest


def _get_file_str(scope: RenderScope, path: str, saltenv: str | None = None) -> Any:
    is_absent = path.startswith(("/", "file://")) and not os.path.isfile(path.removeprefix("file://"))
    return False if is_absent else _get_url(scope, path, None, saltenv)


def _renderer(
    scope: RenderScope,
    path: str | None = None,
    string: str | None = None,
    default_renderer: str = "jinja|yaml",
    *,
    saltenv: str = "base",
    sls: str = "",
    context: dict[str, Any] | None = None,
    **variables: Any,
) -> Any:
    if bool(path) == bool(string):
        raise TmasterError("slsutil.renderer takes either a path or a string")
    content = _content(scope, path, saltenv) if path else str(string).encode()
    if content is None:
        return {}
    how = Rendering(served(scope, saltenv), saltenv, sls, variables | (context or {}), default_renderer)
    return render(scope, decode(path or "<string>", content), how)


def _pillar_file_exists(scope: RenderScope, path: str, saltenv: str | None = None) -> bool:
    trees = [tree for env, files in scope.roots.items() if saltenv in (None, env) for tree in files.trees]
    return stays_inside(path) and any(tree.has(path) for tree in trees)


def _runner(
    scope: RenderScope,
    name: str,
    arg: Any = None,
    kwarg: Any = None,
    full_return: bool = False,
    saltenv: str = "base",
    jid: Any = None,
    **kwargs: Any,
) -> Any:
    """`saltenv` and `jid` are no mistake where the runner lacks them."""
    args, named = parse_arguments(listed(arg))
    own = ({"saltenv": saltenv} if saltenv != "base" else {}) | ({} if jid is None else {"jid": jid})
    named |= {**(kwarg or {}), **{key: value for key, value in kwargs.items() if not key.startswith("__")}}
    result = scope.engine.ask("runner", {"fun": name, "arg": args, "kwarg": own | named, "optional": list(own)})
    return {"fun": f"runner.{name}", "return": result, "success": True} if full_return else result


SCOPED: dict[str, Callable[..., Any]] = {
    "cp.get_file_str": _get_file_str,
    "cp.get_url": _get_url,
    "pillar.file_exists": _pillar_file_exists,
    "saltutil.runner": _runner,
    "slsutil.renderer": _renderer,
}
