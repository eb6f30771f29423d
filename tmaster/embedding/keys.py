"""Minions' keys, for an embedding application. Ids are exact here, never globs."""

import builtins
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, NamedTuple

from twisted.internet.defer import Deferred

from tmaster.access.functions import BadArguments
from tmaster.commands.runners import arguments
from tmaster.fleet.keys.ring import KeyRing
from tmaster.sansio.crypto.rsa import BadKey, PublicKey
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.key_store import KeyState

from .lifetime import Lifetime

State = Literal["accepted", "pending", "rejected", "denied"]

_STATES: dict[str, State] = {
    KeyState.ACCEPTED.value: "accepted",
    KeyState.PENDING.value: "pending",
    KeyState.REJECTED.value: "rejected",
    KeyState.DENIED.value: "denied",
}


class Key(NamedTuple):
    minion: str
    state: State
    fingerprint: str  # As the minion's own `key.finger` prints it.
    address: str | None  # Where its first authentication came from.
    first_seen: float


class Keys:
    def __init__(self, lifetime: Lifetime, wheel: Callable[..., Awaitable[Any]]) -> None:
        self._lifetime = lifetime
        self._wheel = wheel

    def accept(self, fingerprints: Mapping[str, str]) -> Deferred[builtins.list[str]]:
        """Accepts each pending key that has the fingerprint given for its id. Returns the ids accepted with theirs."""

        async def accept() -> list[str]:
            given = _text_by_id(fingerprints, "fingerprint")
            found = await self._wheel("key.accept_dict", {KeyState.PENDING.value: list(given)}, fingerprints=given)
            return list(found.get(KeyState.ACCEPTED.value, ()))

        return self._lifetime.call(accept)

    def reject(self, *minions: str) -> Deferred[builtins.list[str]]:
        """Rejects their pending or accepted keys. Returns those of the ids that now have a rejected key."""

        async def reject() -> list[str]:
            listing = {state.value: list(minions) for state in (KeyState.PENDING, KeyState.ACCEPTED)}
            found = await self._wheel("key.reject_dict", listing, include_accepted=True)
            return list(found.get(KeyState.REJECTED.value, ()))

        return self._lifetime.call(reject)

    def delete(self, *minions: str) -> Deferred[None]:
        """Deletes their keys, in every state."""

        async def delete() -> None:
            await self._wheel("key.delete_dict", {state.value: list(minions) for state in KeyState})

        return self._lifetime.call(delete)

    def preseed(self, public_keys: Mapping[str, str]) -> Deferred[None]:
        """Accepts keys, given as PEM by id, before their minions first authenticate."""

        async def preseed() -> None:
            await self._wheel("key.preseed", _text_by_id(public_keys, "PEM"))

        return self._lifetime.call(preseed)

    def list(self, state: State | None = None) -> Deferred[builtins.list[Key]]:
        """Every key, or those in one state, by id."""
        return self._lifetime.call(lambda: _listed(self._wheel, state))


async def _listed(wheel: Callable[..., Awaitable[Any]], state: State | None) -> list[Key]:
    if state is not None and state not in _STATES.values():
        raise ValueError(f"a key's state is one of {', '.join(_STATES.values())}; found {state!r}")
    keys = (
        Key(each["id"], _STATES[each["state"]], each["fingerprint"], each["address"], each["first_seen"])
        for each in await wheel("key.details")
    )
    return [key for key in keys if state in (None, key.state)]


def _text_by_id(given: Mapping[str, str], what: str) -> dict[str, str]:
    if not isinstance(given, Mapping) or not all(isinstance(each, str) for pair in given.items() for each in pair):
        raise TypeError(f"expected a mapping from each minion's id to its {what}, as text")
    return dict(given)


class Preseeding:
    """The wheel function `key.preseed`."""

    def __init__(self, ring: KeyRing) -> None:
        self._ring = ring

    async def __call__(self, keys: Any) -> list[str]:
        """Stores nothing unless every key can be stored. Returns the ids whose key is new."""
        parsed = {minion: _parse(minion, pem) for minion, pem in arguments.mapping("keys", keys).items()}
        new = [minion for minion, key in parsed.items() if self._is_new(minion, key)]
        for minion in new:
            await self._ring.put(minion, f"{parsed[minion].pem}\n")
            if KeyState.PENDING in self._ring.known(minion):
                await self._ring.discard(minion, KeyState.PENDING)
        return new

    def _is_new(self, minion: str, key: PublicKey) -> bool:
        if KeyState.REJECTED in self._ring.known(minion):
            raise BadArguments(f"{minion!r} has a rejected key; delete that first.")
        if self._ring.fingerprint(minion) not in (None, key.fingerprint):
            raise BadArguments(f"{minion!r} has another accepted key; delete that first.")
        return self._ring.fingerprint(minion) is None


def _parse(minion: object, pem: object) -> PublicKey:
    if not is_minion_id(minion):
        raise BadArguments(f"{minion!r:.200} cannot be a minion's id.")
    try:
        return PublicKey.from_pem(arguments.text("keys", pem).removeprefix("\ufeff").encode(errors="replace"))
    except BadKey as error:
        raise BadArguments(f"The key for {minion!r}: {error}.") from None
