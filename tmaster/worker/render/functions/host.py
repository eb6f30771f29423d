"""Functions that look at the master's own machine: commands, files, the environment, the clock and the log."""

import datetime
import fnmatch
import functools
import glob
import logging
import os
import pwd
import re
import shlex
import stat
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tmaster.errors import TmasterError

from ..errors import LeftToSalt
from ..scope import RenderScope

_log = logging.getLogger(__name__)

# Not LC_ALL, which would overrule a category that the call's own `env` sets.
_PLAIN_LOCALE = {f"LC_{name}": "C" for name in ("CTYPE", "NUMERIC", "TIME", "COLLATE", "MONETARY", "MESSAGES")}


def run_command(
    scope: RenderScope,
    cmd: Any,
    cwd: str | None = None,
    stdin: str | None = None,
    runas: str | None = None,
    *,
    shell: str | None = None,
    python_shell: bool | None = None,
    env: Any = None,
    clean_env: bool = False,
    rstrip: bool = True,
    timeout: float | None = None,
    redirect_stderr: bool = False,
    ignore_retcode: bool = False,
    success_retcodes: Any = None,
    raise_err: bool = False,
    output_loglevel: str | None = None,  # Neither a command's arguments nor its output are ever logged.
    quiet: bool = False,  # The older way to say so.
) -> dict[str, Any]:
    if python_shell is None:
        python_shell = not scope.engine.config.cmd_safe
    shell = shell or os.environ.get("SHELL") or "/bin/sh"
    words = [shell, "-c", cmd] if python_shell else shlex.split(cmd) if isinstance(cmd, str) else list(map(str, cmd))
    added = {
        str(name): "" if value is None else str(value)
        for part in (env if isinstance(env, list) else [env or {}])
        for name, value in part.items()
    }
    account = _account(runas)
    own = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name} if account else {}
    home = own.get("HOME") or os.path.expanduser("~")
    try:
        child = subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if redirect_stderr else subprocess.PIPE,
            cwd=cwd or (home if os.access(home, os.X_OK) else "/"),
            env={**({} if clean_env else os.environ), **own, **_PLAIN_LOCALE, **added},
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if account else None,
        )
    except OSError as error:
        raise TmasterError(f"cannot run {words[0]!r}: {error.strerror}") from None
    with child:
        try:
            streams = child.communicate((stdin or "").replace("\\n", "\n").encode(), timeout)
        except subprocess.TimeoutExpired:
            child.kill()
            raise TmasterError(f"{words[0]!r} took more than {timeout} seconds") from None
    harmless = success_retcodes if isinstance(success_retcodes, list) else str(success_retcodes or 0).split(",")
    status = 0 if child.returncode in map(int, harmless) else child.returncode
    if status and not ignore_retcode:
        if raise_err and output_loglevel != "quiet":
            raise TmasterError(f"{words[0]!r} ended with status {status}")
        _log.error("%r ended with status %d", words[0], status)
    out, err = ((stream or b"").decode(errors="replace").rstrip(None if rstrip else "") for stream in streams)
    return {"pid": child.pid, "retcode": status, "stdout": out, "stderr": err}


def _account(name: str | None) -> pwd.struct_passwd | None:
    """None for the master's own."""
    try:
        account = pwd.getpwnam(name) if name else None
    except KeyError:
        raise TmasterError(f"there is no user {name!r} to run a command as") from None
    return account if account and account.pw_uid != os.geteuid() else None


def _command(field: str | None, *ignored: str, **defaults: Any) -> Callable[..., Any]:
    """`ignored` are the arguments that this one of Salt's variants takes to no effect."""

    @functools.wraps(run_command)
    def run(*args: Any, **kwargs: Any) -> Any:
        given = {name: value for name, value in kwargs.items() if value is not None and name not in ignored}
        result = run_command(*args, **defaults | given)
        return result[field] if field else result

    return run


def _find(
    path: str,
    *,
    name: str | None = None,
    iname: str | None = None,
    regex: str | None = None,
    iregex: str | None = None,
    type: str = "",
    mindepth: int = 0,
    maxdepth: int | None = None,
    print: str = "path",
) -> list[str]:
    if print not in ("path", "name"):
        raise LeftToSalt("tmaster's version prints only `path` or `name`")
    kinds = type.replace("f", "-")  # As `ls -l` spells them.

    def is_wanted(found: str) -> bool:
        base = os.path.basename(found)
        return (
            (name is None or fnmatch.fnmatchcase(base, name))
            and (iname is None or fnmatch.fnmatchcase(base.lower(), iname.lower()))
            and (regex is None or re.match(regex, base) is not None)
            and (iregex is None or re.match(iregex, base, re.IGNORECASE) is not None)
            and (not kinds or stat.filemode(os.stat(found, follow_symlinks=os.path.exists(found)).st_mode)[0] in kinds)
        )

    below = (entry for top in glob.glob(os.path.expanduser(path)) for entry in _descend(top, 0, maxdepth))
    paths = [found for found, depth in below if depth >= mindepth and is_wanted(found)]
    return sorted(paths if print == "path" else map(os.path.basename, paths))


def _descend(path: str, depth: int, maxdepth: int | None) -> Iterator[tuple[str, int]]:
    yield path, depth
    if depth != maxdepth and os.path.isdir(path) and not (depth and os.path.islink(path)) and os.access(path, os.R_OK):
        for name in os.listdir(path):
            yield from _descend(os.path.join(path, name), depth + 1, maxdepth)


def _touch(name: str, atime: Any = None, mtime: Any = None) -> bool:
    path = os.path.expanduser(name)
    if not os.path.exists(path):
        open(path, "a").close()
    if atime is None and mtime is None:
        os.utime(path)  # Unlike a given time, this is allowed on another owner's file.
    else:
        accessed, modified = (time.time() if given is None else float(given) for given in (atime, mtime))
        os.utime(path, (accessed, modified))
    return True


def _write(path: str, *lines: Any, args: Any = None) -> str:
    return _put(path, "wb", lines, args)


def _append(path: str, *lines: Any, args: Any = None) -> str:
    return _put(path, "r+b", lines, args)


def _put(path: str, mode: str, lines: Any, args: Any) -> str:
    path = os.path.expanduser(path)
    if args is not None:
        lines = args if isinstance(args, list) else [args]
    with open(path, mode) as file:
        if size := file.seek(0, os.SEEK_END):
            file.seek(size - 1)
            file.write(b"" if file.read(1) == b"\n" else b"\n")
        file.write("".join(f"{line}\n" for line in lines).encode())
    return f'Wrote {len(lines)} lines to "{path}"'


def _environ_item(keys: Any, default: Any = "") -> dict[str, Any]:
    return {key: os.environ.get(key, default) for key in ([keys] if isinstance(keys, str) else keys)}


def _logger(level: int) -> Callable[[Any], bool]:
    def log(message: Any) -> bool:
        _log.log(level, "a template says %r", message)
        return True

    return log


SCOPED: dict[str, Callable[..., Any]] = {
    "cmd.retcode": _command("retcode", "raise_err", "redirect_stderr"),
    "cmd.run": _command("stdout", redirect_stderr=True),
    "cmd.run_all": _command(None, "raise_err"),
    "cmd.run_stderr": _command("stderr", "raise_err", "redirect_stderr"),
    "cmd.run_stdout": _command("stdout", "raise_err", "redirect_stderr"),
    "cmd.shell": _command("stdout", redirect_stderr=True, python_shell=True),
}

PLAIN: dict[str, Callable[..., Any]] = {
    "environ.get": lambda key, default="": os.environ.get(key, default),
    "environ.has_value": lambda key, value=None: key in os.environ and value in (None, os.environ[key]),
    "environ.item": _environ_item,
    "file.append": _append,
    "file.basename": lambda path: os.path.basename(path),
    "file.directory_exists": lambda path: os.path.isdir(os.path.expanduser(path)),
    "file.dirname": lambda path: os.path.dirname(path),
    "file.file_exists": lambda path: os.path.isfile(os.path.expanduser(path)),
    "file.find": _find,
    "file.join": lambda *args: os.path.join(*args),
    "file.read": lambda path, binary=False: Path(path).read_bytes() if binary else Path(path).read_bytes().decode(),
    "file.readdir": lambda path: [".", "..", *os.listdir(os.path.expanduser(path))],
    "file.touch": _touch,
    "file.write": _write,
    **{
        f"log.{name}": _logger(getattr(logging, name.upper()))
        for name in ("debug", "info", "warning", "error", "critical")
    },
    "status.time": lambda format="%A, %d. %B %Y %I:%M%p": datetime.datetime.now().strftime(format),
    "test.echo": lambda text: text,
    "test.ping": lambda: True,
}
