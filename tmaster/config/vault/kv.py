"""Vault's key-value stores. A path is written as for `vault kv`, whichever version its mount has."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from .errors import BAD_REQUEST, NOT_FOUND, VaultRefusal

MOUNT_LOOKUP = "sys/internal/ui/mounts/"
MAX_MOUNTS = 1000

Request = Callable[[str, str, Mapping[str, Any] | None], dict[str, Any]]


def quoted(path: object) -> str:
    """Paths are built from ids and grains, whose `?`, `%` or `..` must not lead to another secret."""
    steps = [step for step in str(path).split("/") if step]
    if "." in steps or ".." in steps:
        raise VaultRefusal(BAD_REQUEST, "a path cannot have . or .. in it")
    return quote("/".join(steps), errors="replace")


class KeyValue:
    """`is_versioned` remembers the mounts, and may outlast this. It holds nothing of any secret."""

    def __init__(self, request: Request, is_versioned: dict[str, bool]) -> None:
        self._request = request
        self._is_versioned = is_versioned

    def read(self, path: object, *, metadata: bool = False, version: Any = None) -> Any:
        reply, versioned = self._ask("GET", path, "data", {"version": version} if version else None)
        if version and not versioned:
            raise VaultRefusal(BAD_REQUEST, "only a store of version 2 keeps versions")
        return reply["data"]["data"] if versioned and not metadata else reply["data"]

    def metadata(self, path: object) -> Any:
        if not self._place(quoted(path), "metadata")[1]:
            raise VaultRefusal(BAD_REQUEST, "only a store of version 2 keeps metadata")
        return self._ask("GET", path, "metadata")[0]["data"]

    def keys(self, path: object) -> Any:
        return self._ask("LIST", path, "metadata")[0]["data"]["keys"]

    def write(self, path: object, data: Mapping[str, Any], *, if_version: int | None = None) -> Any:
        place, versioned = self._place(quoted(path), "data")
        options = {} if if_version is None else {"options": {"cas": if_version}}
        return self._request("PUT", place, {"data": data, **options} if versioned else data).get("data") or True

    def patch(self, path: object, changes: Mapping[str, Any]) -> Any:
        place, versioned = self._place(quoted(path), "data")
        if not versioned:
            return self.write(path, _patched(self.read(path), changes))
        try:
            return self._request("PATCH", place, {"data": changes})["data"]
        except VaultRefusal:  # Many policies lack the right to patch.
            old = self.read(path, metadata=True)
            return self.write(path, _patched(old["data"], changes), if_version=old["metadata"]["version"])

    def sdb(self, reference: str) -> Any:
        """`PATH/KEY` or `PATH?KEY`, or a whole secret by its path. None if it is not there."""
        path, _, key = reference.rpartition("?" if "?" in reference else "/")
        if not path:
            raise VaultRefusal(BAD_REQUEST, "expected PATH/KEY")
        if (secret := self.read_or_none(path)) is not None:
            return secret.get(key)
        return self.read_or_none(reference)

    def read_or_none(self, path: object) -> Any:
        try:
            return self.read(path)
        except VaultRefusal as refusal:
            if refusal.status != NOT_FOUND:
                raise
            return None

    def _ask(
        self, method: str, path: object, kind: str, payload: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], bool]:
        path = quoted(path)
        remembered = self._mount_of(path)
        place, versioned = self._place(path, kind)
        try:
            return self._request(method, place, payload), versioned
        except VaultRefusal:
            # The mount may have been upgraded to version 2, which must not look like a missing secret.
            if not remembered:
                raise
            self._look_up_mount(path)
            if (anew := self._place(path, kind))[0] == place:
                raise
        return self._request(method, anew[0], payload), anew[1]

    def _place(self, path: str, kind: str) -> tuple[str, bool]:
        mount = self._mount_of(path) or self._look_up_mount(path)
        if not self._is_versioned.get(mount):
            return path, False
        first, _, rest = (inside := path[len(mount) :]).partition("/")
        # As in Salt, a path may be written with the `data/` of the HTTP API.
        return f"{mount}{kind}/{rest if first in ('data', 'metadata') else inside}", True

    def _mount_of(self, path: str) -> str:
        return next((mount for mount in self._is_versioned if f"{path}/".startswith(mount)), "")

    def _look_up_mount(self, path: str) -> str:
        try:
            found = self._request("GET", MOUNT_LOOKUP + path, None)["data"]
        except VaultRefusal:  # The request itself will be refused too, and say why.
            return ""
        # A namespace may stand before the mount.
        before, name, _ = f"/{path}/".partition(f"/{quoted(found['path'])}/")
        if len(self._is_versioned) >= MAX_MOUNTS:
            self._is_versioned.clear()
        mount = (before + name).removeprefix("/")
        self._is_versioned[mount] = found["type"] == "kv" and (found.get("options") or {}).get("version") == "2"
        return mount


def _patched(old: Any, changes: Any) -> Any:
    """A JSON merge patch, as in RFC 7386."""
    if not isinstance(changes, Mapping):
        return changes
    old = old if isinstance(old, Mapping) else {}
    merged = {**old, **{key: _patched(old.get(key), value) for key, value in changes.items()}}
    return {key: value for key, value in merged.items() if changes.get(key, True) is not None}
