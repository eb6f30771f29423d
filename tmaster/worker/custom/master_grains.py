"""The master's own machine, as `caller` reactions and site code see it without Salt."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any


def master_grains(opts: Mapping[str, Any]) -> dict[str, Any]:
    host = os.uname()
    known = {"kernel": host.sysname, "nodename": host.nodename, "host": host.nodename.partition(".")[0]}
    return {"id": opts.get("id"), **known, **(opts.get("grains") or {})}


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


FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "file.append": _append,
    "file.touch": _touch,
    "file.write": _write,
    "test.echo": lambda text: text,
    "test.ping": lambda: True,
}
EVENT_FUNCTIONS = ("event.fire", "event.fire_master", "event.send")  # In `site_tasks.py`, as they need the master.
