"""A real Vault server, in memory."""

import functools
import json
import subprocess
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from typing import Any

from tests.ports import LOOPBACK, free_port
from tests.waiting import block_until_passes

from .checks import Failure, Skip
from .process import Process
from .stock import CHECKOUT

WITH_EXTENSION = "3008-vault"  # The line of `install-salt` that has saltext.vault.
ROOT_TOKEN = "root-of-a-throwaway-server"


@functools.cache
def vault_program() -> str:
    done = subprocess.run([CHECKOUT / "suites/install-vault"], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise Skip("neither vault nor micromamba is installed")
    return done.stdout.strip()


class Vault:
    """`secret/` is a store of version 2."""

    def __init__(self, spawn: Callable[[Sequence[str]], Process]) -> None:
        port = free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        flags = ("-dev", "-dev-no-store-token", f"-dev-root-token-id={ROOT_TOKEN}")
        self.process = spawn([vault_program(), "server", *flags, f"-dev-listen-address={LOOPBACK}:{port}"])
        block_until_passes(lambda: self.put("ready", yes=1), 60, 0.1, lambda: None)

    def ask(self, method: str, path: str, /, **fields: Any) -> dict[str, Any]:
        body = json.dumps(fields).encode() if fields else None
        request = urllib.request.Request(f"{self.url}/v1/{path}", body, {"X-Vault-Token": ROOT_TOKEN}, method=method)
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return dict(json.loads(response.read() or "{}"))
        except OSError as error:
            detail = error.read() if isinstance(error, urllib.error.HTTPError) else error
            raise Failure(f"Vault refuses {method} {path}: {detail!r}") from None

    def put(self, path: str, /, **secret: Any) -> None:
        self.ask("POST", f"secret/data/{path}", data=secret)

    def allow(self, policy: str, *paths: str, rights: Sequence[str] = ("read", "list")) -> None:
        rules = {path: {"capabilities": list(rights)} for path in paths}
        self.ask("PUT", f"sys/policies/acl/{policy}", policy=json.dumps({"path": rules}))

    def option(self, **more: Any) -> dict[str, Any]:
        """For a master's `vault`."""
        return {"auth": {"method": "token", "token": ROOT_TOKEN}, "server": {"url": self.url}, **more}
