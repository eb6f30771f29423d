"""`auth.*`."""

from typing import Any

from tmaster.access.auth import PresentedCredentials
from tmaster.access.auth.logins import Logins
from tmaster.access.functions import FunctionCall, Functions
from tmaster.errors import AuthenticationError

from . import arguments


class AuthRunners:
    def __init__(self, logins: Logins) -> None:
        self._logins = logins

    def register(self, functions: Functions) -> None:
        functions.add_runner("auth.mk_token", self.mk_token, secret=True)
        functions.add_runner("auth.del_token", self.del_token)

    async def mk_token(self, call: FunctionCall, /, **load: Any) -> dict[str, Any] | str:
        """Empty text for a failed login, as in Salt."""
        credentials = PresentedCredentials.from_load(
            {name: load.get(name) for name in ("username", "password", "eauth")}
        )
        try:
            return (
                await self._logins.make_token(credentials, call.operator.address, load.get("token_expire"))
            ).to_wire()
        except AuthenticationError:
            return ""

    async def del_token(self, call: FunctionCall, token: Any) -> bool:
        return await self._logins.revoke_token(arguments.text("token", token), call.operator.address)
