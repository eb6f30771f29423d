"""The master's clear commands, with its refusals raised as exceptions."""

from collections.abc import Mapping, Sequence
from typing import Any

from tmaster.errors import AuthenticationError, AuthorizationError, BadMessage, TmasterError
from tmaster.sansio.arguments import with_keywords

from .connection import dial, request
from .credentials import Credentials, Password, Token, find_credentials, local_user
from .errors import CallFailed, NoMinions, NoSuchJob, Unreachable
from .jobs import Order, Published
from .settings import ClientSettings

_NO_MATCH = "Master could not resolve minions"
_RUNS_SECONDS = 120
_REFUSALS: Mapping[str, type[TmasterError]] = {
    "AuthorizationError": AuthorizationError,
    "BadTarget": NoMinions,
    "NoSuchRun": NoSuchJob,
    "StorageError": Unreachable,  # A cluster's database is away.
}


class MasterCommands:
    def __init__(self, settings: ClientSettings, credentials: Credentials | None = None) -> None:
        self.settings = settings
        self._credentials = credentials

    def _job(self, order: Order) -> dict[str, Any]:
        options: dict[str, Any] = {"delimiter": order.delimiter}
        if metadata := {**order.metadata, **({"hold": order.hold} if order.hold else {})}:
            options["metadata"] = metadata
        return {
            "cmd": "publish",
            "tgt": order.target if isinstance(order.target, str) else list(order.target),
            "tgt_type": order.target_type if isinstance(order.target, str) else "list",
            "fun": order.function if isinstance(order.function, str) else list(order.function),
            "arg": with_keywords(order.args, order.kwargs),
            "ret": order.returner,
            "jid": "",
            "user": local_user(),
            "key": "",
            "kwargs": options,
        }

    def publish(self, order: Order) -> Published:
        return self.submit(order)[0]

    def submit(self, order: Order) -> tuple[Published, list[str]]:
        """Also gives the minions for which a drain holds the job."""
        load, proof = self._job(order), self._proof()
        (load if "key" in proof else load["kwargs"]).update(proof)
        if self.settings.syndic_wait is not None:
            load["to"] = self.settings.timeout
        names = order.function if isinstance(order.function, str) else ",".join(order.function)
        sent = self._ask(load, self.settings.publish_timeout, f"{names} on that target").get("load")
        if not isinstance(sent, dict):
            raise BadMessage("the master's reply names no job")
        if not sent.get("jid"):
            cause = str(sent.get("error") or _NO_MATCH)
            raise NoMinions(
                f"{'no minion matches the target' if cause.startswith(_NO_MATCH) else cause}; nothing was sent"
            )
        published = Published(sent["jid"], *(list(sent.get(name) or ()) for name in ("minions", "missing", "away")))
        return published, list(sent.get("drained") or ())

    def runner(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any], timeout: float | None) -> Any:
        # With `wait` the result comes in the reply, so that it takes no access to the event socket.
        load = {"cmd": "runner", "fun": function, "kwarg": {"arg": list(args), "kwarg": dict(kwargs)}, "wait": True}
        return self._call(load, timeout)

    def start_runner(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any], wait: str) -> tuple[str, Any]:
        """The jid of what is under way, or else "" and the result. `wait` is `under way` or `unless run`."""
        load = {"cmd": "runner", "fun": function, "kwarg": {"arg": list(args), "kwarg": dict(kwargs)}, "wait": wait}
        reply = self._ask({**load, **self._proof()}, None, what := f"the runner function {function}")
        return (reply["jid"], None) if "jid" in reply else ("", _value_of(reply, what))

    def roll_out(self, order: Order, pace: Mapping[str, Any], timeout: float | None) -> str:
        if jid := self.runs("start", job=self._job(order) | {"to": timeout}, pace=dict(pace)):
            return str(jid)
        raise NoMinions("no minion matches the target; nothing was sent")

    def runs(self, action: str, **fields: Any) -> Any:
        """The clear command of that name."""
        proof = self._proof()
        reply = request(self.settings, {"cmd": "runs", "action": action, **fields, **proof}, _RUNS_SECONDS)
        if not isinstance(reply, dict) or not reply.keys() & {"return", "refusal"}:
            raise NoSuchJob("the master knows no runs; is it salt-master, or a tmaster that awaits its restart?")
        if reply.get("refusal") == "AuthenticationError":
            raise AuthenticationError(_refusal_of(proof))
        if "refusal" in reply:
            raise _REFUSALS.get(reply["refusal"], CallFailed)(reply["message"])
        return reply["return"]

    def wheel(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any], timeout: float | None) -> Any:
        return self._call({"cmd": "wheel", "fun": function, "arg": list(args), "kwarg": dict(kwargs)}, timeout)

    def make_token(self, password: Password) -> Token:
        reply = request(self.settings, {"cmd": "mk_token", **password.fields}, self.settings.publish_timeout)
        if not isinstance(reply, dict) or not reply.get("token"):
            raise AuthenticationError(_refusal_of(password.fields))
        return Token(reply["token"])

    def describe_token(self, token: Token) -> dict[str, Any]:
        """Empty for one that is unknown or has expired."""
        reply = request(self.settings, {"cmd": "get_token", **token.fields}, self.settings.publish_timeout)
        return reply if isinstance(reply, dict) else {}

    def _proof(self) -> dict[str, str]:
        if self._credentials is not None:
            return self._credentials.fields
        try:
            return find_credentials(self.settings).fields  # Read each time: a restart may replace the key.
        except AuthenticationError:
            dial(self.settings).close()  # A master that never ran has made no key, and that is the better message.
            raise

    def _call(self, load: dict[str, Any], timeout: float | None) -> Any:
        what = f"the {load['cmd']} function {load['fun']}"
        return _value_of(self._ask({**load, **self._proof()}, timeout, what), what)

    def _ask(self, load: dict[str, Any], timeout: float | None, what: str) -> dict[str, Any]:
        reply = request(self.settings, load, timeout)
        if not isinstance(reply, dict) or not reply:
            raise CallFailed(f"the master refused the request ({str(reply)[:200] or 'no reason'}); its log says why")
        error = reply.get("error")
        if not error:
            return reply
        name, message = (error.get("name", ""), error.get("message", "")) if isinstance(error, dict) else ("", error)
        # Runners and the wheel have one name for both kinds of refusal. The message names a user that the master
        # knows, or any that gave a password.
        is_named = " for user " in str(message)
        if name == "EauthAuthenticationError":
            raise AuthorizationError(f"{_refusal_of(self._proof())}, or you are not permitted to run {what}")
        if name == "AuthorizationError" or (str(name).endswith("AuthenticationError") and is_named):
            raise AuthorizationError(f"you are not permitted to run {what}")
        if str(name).endswith("AuthenticationError"):
            raise AuthenticationError(_refusal_of(self._proof()))
        raise CallFailed(str(message))


def _value_of(reply: dict[str, Any], what: str) -> Any:
    if not isinstance(data := reply.get("data"), dict):
        raise BadMessage(f"the master sent no result for {what}; is it salt-master rather than tmaster?")
    value = data.get("return")
    if not data.get("success", True):
        raise CallFailed(value if isinstance(value, str) else f"{what} failed", value)
    return value


def _refusal_of(proof: Mapping[str, str]) -> str:
    if "token" in proof:
        return "the token is unknown or has expired"
    if "eauth" in proof:
        return f"the {proof['eauth']} login of {proof['username']} failed"
    return f"the master did not accept the key of {proof['user']}"
