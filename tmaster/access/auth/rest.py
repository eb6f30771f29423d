"""The back end `rest`: a web service checks the password, and may add to the user's rights."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import urllib3

from tmaster.access.operator import Identity
from tmaster.config.access import Realm
from tmaster.runtime.threads import Threads

from .backends import BackendError

TIMEOUT_SECONDS = 20
MAX_REPLY_BYTES = 2**20


class RestBackend:
    """Only status 200 with JSON lets the user in, so a proxy's own login page does not."""

    def __init__(self, realm: Realm, opts: Mapping[str, Any], threads: Threads) -> None:
        self._realm = realm
        self._authority = opts.get("ca_bundle") or None
        self._verifies = opts.get("verify_ssl") is not False
        self._threads = threads

    async def check(self, username: str, password: str) -> Identity | None:
        return None if await self._threads.run(self._ask, username, password) is False else Identity()

    async def rights(self, username: str, password: str, configured: list[Any]) -> list[Any]:
        """As in Salt, the service's entries join those under the user's very name, and globs count only without."""
        answer = await self._threads.run(self._ask, username, password) if password else None
        granted = answer if isinstance(answer, list) else []
        return [*self._realm.rights.get(username, ()), *granted] or configured

    def _ask(self, username: str, password: str) -> Any:
        """What the service says, or False."""
        if not self._realm.url:
            raise BackendError("external_auth:rest has no ^url")
        checking = "CERT_REQUIRED" if self._verifies else "CERT_NONE"
        try:
            with urllib3.PoolManager(ca_certs=self._authority, cert_reqs=checking, timeout=TIMEOUT_SECONDS) as pool:
                response = pool.urlopen(
                    "POST",
                    self._realm.url,
                    body=urlencode({"username": username, "password": password}),
                    headers={"Content-Type": "application/x-www-form-urlencoded"},
                    retries=False,
                    redirect=False,  # The password goes to this address alone.
                    preload_content=False,
                )
                with response:
                    if response.status in (401, 403):
                        return False
                    if response.status != 200:
                        raise BackendError(f"the login service answers with status {response.status}")
                    return json.loads(response.read(MAX_REPLY_BYTES))
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise BackendError(f"the login service does not answer: {error}") from None
        except (ValueError, RecursionError):
            raise BackendError("the login service's answer is not JSON") from None
