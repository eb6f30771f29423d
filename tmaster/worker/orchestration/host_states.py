"""The common `cmd`, `file`, `http` and `module` states, with Salt's results.

Each takes only the arguments that it honours. A call with another goes to Salt's version, as does one that raises
LeftToSalt, which it does before it changes anything.
"""

import difflib
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tmaster.sansio.runs.judging import Result, result_of
from tmaster.storage.files.disk import write_atomically

from ..render.errors import LeftToSalt
from ..render.scope import RenderScope

_COMMAND_OPTIONS = {"cwd", "runas", "shell", "env", "timeout", "success_retcodes", "stdin"}
_REQUEST_OPTIONS = {"method", "params", "data", "header_dict", "header_list", "username", "password", "verify_ssl"}
_REQUEST_OPTIONS |= {"ca_bundle", "timeout", "decode", "decode_type", "backend"}


def _only(given: Mapping[str, Any], known: set[str]) -> None:
    if unknown := sorted(given.keys() - known):
        raise LeftToSalt(f"tmaster's version lacks `{unknown[0]}`")


def _run(scope: RenderScope, name: str, /, **options: Any) -> Result:
    _only(options, _COMMAND_OPTIONS)
    if scope.opts["test"]:
        return result_of(None, f'Command "{name}" would have been executed', {"cmd": name})
    if options.get("cwd") and not os.path.isdir(options["cwd"]):
        return result_of(False, f'Desired working directory "{options["cwd"]}" is not available')
    ran = scope.salt["cmd.run_all"](name, python_shell=True, **options)
    return result_of(not ran["retcode"], f'Command "{name}" run', ran)


def _run_on_change(scope: RenderScope, name: str, /, sfun: str, __watched__: Any, **options: Any) -> Result:
    if sfun not in ("run", "wait", "watch"):
        raise LeftToSalt(f"tmaster has no cmd.{sfun}")
    return _run(scope, name, **options)


def _absolute(name: str) -> Path:
    if not os.path.isabs(name) or os.path.islink(name) or not name.strip("/"):
        raise LeftToSalt("tmaster's version takes an absolute path that is no link")
    return Path(name)


def _mode(given: Any) -> int | None:
    return None if given is None else int(str(given), 8)


def _parent(path: Path, makedirs: Any) -> None:
    if not (makedirs or path.parent.is_dir()):
        raise LeftToSalt("its folder is missing")
    path.parent.mkdir(parents=True, exist_ok=True)


def _managed(scope: RenderScope, name: str, /, contents: Any, mode: Any = None, makedirs: Any = False) -> Result:
    path, wanted_mode = _absolute(name), _mode(mode)
    if not isinstance(contents, str | int | float | list) or path.is_dir():
        raise LeftToSalt("tmaster's version writes text into a file")
    text = "\n".join(map(str, contents)) if isinstance(contents, list) else str(contents)
    text += "\n" if text and not text.endswith("\n") else ""
    old = path.stat() if path.exists() else None
    changes: dict[str, Any] = {}
    if old is None:
        changes = {"newfile": name} if scope.opts["test"] else {"diff": "New file"}
    elif (before := path.read_bytes().decode(errors="replace")) != text:
        changes["diff"] = "".join(difflib.unified_diff(before.splitlines(True), text.splitlines(True)))
    # Salt reports a new file's mode unless it is that of its own temporary file.
    if wanted_mode not in (None, stat.S_IMODE(old.st_mode) if old else 0o600) and (old or not scope.opts["test"]):
        changes["mode"] = f"{wanted_mode:04o}"
    if not changes:
        return result_of(
            True,
            f"The file {name} is in the correct state"
            if scope.opts["test"]
            else f"File {name} is in the correct state",
        )
    if scope.opts["test"]:
        note = "Note: No changes made, actual changes may\nbe different due to other states."
        return result_of(None, f"The file {name} is set to be changed\n{note}", changes)
    _parent(path, makedirs)
    kept_mode = stat.S_IMODE(old.st_mode) if old else 0o644
    write_atomically(path, text.encode(), mode=kept_mode if wanted_mode is None else wanted_mode)
    if old and (old.st_uid, old.st_gid) != (os.geteuid(), os.getegid()):
        os.chown(path, old.st_uid, old.st_gid)
    return result_of(True, f"File {name} updated", changes)


def _absent(scope: RenderScope, name: str, /) -> Result:
    path = _absolute(name)
    if not path.exists():
        return result_of(True, f"File {name} is not present")
    kind = "directory" if path.is_dir() else "file"
    if scope.opts["test"]:
        return result_of(None, f"{kind.title()} {name} is set for removal", {"removed": name})
    (shutil.rmtree if path.is_dir() else os.unlink)(name)
    return result_of(True, f"Removed {kind} {name}", {"removed": name})


def _directory(scope: RenderScope, name: str, /, makedirs: Any = False) -> Result:
    path = _absolute(name)
    if path.is_dir():
        return result_of(True, f"The directory {path} is in the correct state")
    if path.exists():
        return result_of(False, f"Specified location {path} exists and is a file")
    changes = {str(path): {"directory": "new"}}
    if scope.opts["test"]:
        return result_of(None, f"The following files will be changed:\n{path}: directory - new\n", changes)
    _parent(path, makedirs)
    path.mkdir()
    return result_of(True, "", changes)


def _touch(scope: RenderScope, name: str, /, makedirs: Any = False) -> Result:
    path = _absolute(name)
    existed = path.exists()
    if scope.opts["test"]:
        would = f"Times set to be updated on file {name}" if existed else f"File {name} is set to be created"
        return result_of(None, would, {"touched" if existed else "new": name})
    _parent(path, makedirs)
    path.touch()
    if existed:
        return result_of(True, f"Updated times on {'directory' if path.is_dir() else 'file'} {name}", {"touched": name})
    return result_of(True, f"Created empty file {name}", {"new": name})


def _append(scope: RenderScope, name: str, /, text: Any, makedirs: Any = False) -> Result:
    path = _absolute(name)
    if not path.is_file() and (scope.opts["test"] or path.exists()):
        raise LeftToSalt("it is not a file")
    before = path.read_text() if path.exists() else ""
    chunks = [str(each) for each in (text if isinstance(text, list) else [text])]
    # As in Salt, the amount of white space does not count.
    patterns = {chunk: r"(?m)^.*" + r"\s+".join(map(re.escape, chunk.split())) for chunk in chunks}
    lines = [line for chunk in chunks if not re.search(patterns[chunk], before) for line in chunk.splitlines()]
    if not lines:
        return result_of(True, f"File {name} is in correct state")
    added = ("\n" if before and not before.endswith("\n") else "") + "".join(f"{line}\n" for line in lines)
    changes = {"diff": "\n".join(difflib.unified_diff(before.splitlines(), (before + added).splitlines()))}
    if scope.opts["test"]:
        return result_of(None, f"File {name} is set to be updated", changes)
    _parent(path, makedirs)
    with path.open("a") as file:
        file.write(added)
    return result_of(True, f"Appended {len(lines)} lines", changes)


def _query(
    scope: RenderScope,
    name: str,
    /,
    match: Any = None,
    match_type: str = "string",
    status: Any = None,
    status_type: str = "string",
    **options: Any,
) -> Result:
    _only(options, _REQUEST_OPTIONS)
    if (match is None and status is None) or status_type != "string" or match_type not in ("string", "pcre"):
        raise LeftToSalt("tmaster's version takes a `match`, or one `status`")
    data = {} if scope.opts["test"] else scope.salt["http.query"](name, text=True, status=True, **options)
    found = {}
    if match is not None:
        pattern = re.escape(str(match)) if match_type == "string" else str(match)
        label = f'Match {"text" if match_type == "string" else "pattern"} "{match}"'
        found[label] = bool(re.search(pattern, data.get("text", "")))
    if status is not None:
        found[f"Status {status}"] = str(data.get("status")) == str(status)
    comment = " ".join(f"{label} was {'found' if is_found else 'not found'}." for label, is_found in found.items())
    if scope.opts["test"]:
        return result_of(None, f"{comment} (TEST MODE)") | {"data": data}
    return result_of(all(found.values()), comment) | {"data": data}


def _wait_for_query(
    scope: RenderScope, name: str, /, wait_for: float = 300, request_interval: float = 1, **options: Any
) -> Result:
    deadline = time.monotonic() + float(wait_for)
    while (result := _query(scope, name, **options))["result"] is False and time.monotonic() < deadline:
        time.sleep(float(request_interval))
    return result


def _run_modules(scope: RenderScope, name: str, /, **given: Any) -> Result:
    calls = {function: arguments for function, arguments in given.items() if "." in function}
    if len(calls) < len(given) and calls:
        raise LeftToSalt("tmaster's version takes only functions")
    if not calls:
        return _run_module(scope, name, given)
    if missing := [function for function in calls if function.partition(":")[0] not in scope.salt]:
        raise LeftToSalt(f"tmaster has no function {missing[0]}")
    if scope.opts["test"]:
        plural = "True" if calls.keys() - {next(iter(calls))} else ""  # Salt's own slip.
        return result_of(None, f"Function{plural} {', '.join(calls)} to be executed.") | {"name": list(calls)}
    failures, successes, changes = [], [], {}
    for function, listed in calls.items():
        kwargs = {key: value for each in listed or () if isinstance(each, dict) for key, value in each.items()}
        value = scope.salt[function.partition(":")[0]](
            *(each for each in listed or () if not isinstance(each, dict)), **kwargs
        )
        comment = value.get("comment", "Success") if isinstance(value, dict) else value
        if _has_succeeded(value):
            successes.append(f"{function}: {comment}")
            changes[function] = value
        else:
            cause = (
                f" failed: {value.get('comment', '(error message N/A)')}" if isinstance(value, dict) else f": {value}"
            )
            failures.append(f"'{function}'{cause}")
    return result_of(not failures, ", ".join(failures + successes), changes) | {"name": list(calls)}


def _run_module(scope: RenderScope, name: str, given: dict[str, Any]) -> Result:
    """The older form, in which `name` is the function."""
    if name not in scope.salt or given.keys() & {"returner", "kwargs", "args"}:
        raise LeftToSalt(f"tmaster has no function {name}, or not with these arguments")
    if scope.opts["test"]:
        return result_of(None, f"Module function {name} is set to execute")
    value = scope.salt[name](**{key.removeprefix("m_"): item for key, item in given.items()})
    return result_of(_has_succeeded(value), f"Module function {name} executed", {} if value is None else {"ret": value})


def _has_succeeded(value: Any) -> bool:
    return value is not False and not (
        isinstance(value, dict) and (value.get("retcode") or value.get("result") is False)
    )


STATES: Mapping[str, Callable[..., Result]] = {
    "cmd.run": _run,
    "cmd.wait": lambda scope, name, /, **ignored: result_of(True, ""),
    "cmd.mod_watch": _run_on_change,
    "file.managed": _managed,
    "file.absent": _absent,
    "file.directory": _directory,
    "file.touch": _touch,
    "file.append": _append,
    "http.query": _query,
    "http.wait_for_successful_query": _wait_for_query,
    "module.run": _run_modules,
}
