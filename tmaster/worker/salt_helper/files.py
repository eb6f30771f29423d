"""Salt's file server back ends, and its own copies of git remotes."""

import contextlib
import glob
import logging.handlers
import os
import sys
from collections.abc import Mapping
from typing import Any

from .installed import Refusal, salt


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
                for branch in _other_branches(one):
                    twins = kind({**opts, "pillarenv": branch}, remotes, *parameters, **more).remotes
                    twins[copies.remotes.index(one)].fetch()
    return [each.getMessage() for each in complaints.buffer]


def _other_branches(remote: Any) -> list[str]:
    """Of an `__env__` remote, Salt keeps one copy for each branch that it has been asked for."""
    found, top = [], remote.get_cache_hash()
    for folder, inner, _ in os.walk(top) if remote.id.startswith("__env__") else ():
        if ".git" in inner or "objects" in inner:
            inner.clear()
            found.append(os.path.relpath(folder, top))
    return [branch for branch in found if branch != remote.get_cache_basename()]
