"""The master's own key, of which there are two during a rekey. Each minion is served with the one that it trusts.

A minion encrypts a token to that key whenever it signs in, which shows the master which it is. One that is being moved
may have either, so it is made to sign in before it gets a pillar, whose signature it would otherwise refuse.
"""

from collections.abc import Collection, Mapping
from functools import cached_property

from twisted.internet.interfaces import IReactorTime

from tmaster.errors import AuthenticationError, Conflict
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.crypto.rsa import PrivateKey
from tmaster.storage.files.master_keys import MasterKeys
from tmaster.storage.files.succession import Standing, SuccessionFiles

SURE_SECONDS = 10  # For how long a sign-in tells which key a moving minion has.


class Succession:
    def __init__(self, clock: IReactorTime, files: SuccessionFiles, disk: Threads) -> None:
        self._clock = clock
        self.files = files
        self._disk = disk
        self.next: MasterKeys | None = None
        self.standing = Standing()
        self._signed_in_at: dict[str, float] = {}  # Of those that are moving.
        self._is_unsaved = False
        self._writing = Turns(1)

    @cached_property
    def current(self) -> MasterKeys:
        """Loaded at start, once the folders are ours."""
        return self.files.load_current()

    def load(self) -> None:
        current, found = self.current, self.files.load_next()
        if found and found[0].key.public == current.key.public:  # The last master died while it finished.
            self.current = self.files.promote()
        elif found:
            self.next, self.standing = found

    def signed_in(self, minion: str, keys: MasterKeys) -> None:
        if self.next is None:
            return
        standing, is_new = self.standing, keys is self.next
        if is_new and minion not in standing.on_new and minion not in standing.moving:
            standing.verifying.add(minion)  # It was moved by hand, so nobody has asked it.
        self._is_unsaved |= is_new != (minion in standing.on_new) or minion in standing.moving
        (standing.on_new.add if is_new else standing.on_new.discard)(minion)
        if standing.moving.get(minion, is_new) == is_new:
            standing.moving.pop(minion, None)
            self._signed_in_at.pop(minion, None)
        else:
            self._signed_in_at[minion] = self._clock.seconds()

    def trusted_by(self, minion: str) -> PrivateKey:
        return (self.next if self.next and minion in self.standing.on_new else self.current).key

    def require_known_trust(self, minion: str) -> None:
        if minion in self.standing.moving:
            at = self._signed_in_at.get(minion)
            if at is None or self._clock.seconds() - at > SURE_SECONDS:
                raise AuthenticationError("it must show which of the master's keys it trusts")

    def need_new_signature(self, recipients: Collection[str] | None) -> set[str]:
        standing = self.standing
        among = standing.verifying if recipients is None else standing.verifying.intersection(recipients)
        return {minion for minion in among if minion in standing.on_new or minion in standing.moving}

    def has_arrived(self, minion: str, *, at_new: bool) -> bool:
        return minion not in self.standing.moving and (minion in self.standing.on_new) == at_new

    async def begin(self) -> None:
        async with self._writing:
            if self.next is None:
                self.next = await self._disk.run(self.files.begin)

    async def announce_move(self, verifies: Mapping[str, bool], *, to_new: bool) -> None:
        """It is stored before any minion is sent the key."""
        self.standing.moving |= dict.fromkeys(verifies, to_new)
        self.standing.verifying |= {minion for minion, does in verifies.items() if does}
        self._is_unsaved = True
        await self.save(0)

    def doubt(self) -> None:
        """Keys have been replaced, so earlier sign-ins tell nothing."""
        self._signed_in_at.clear()

    async def save(self, now: float) -> None:
        async with self._writing:
            if self._is_unsaved and self.next:
                self._is_unsaved = False
                try:
                    await self._disk.run(self.files.save, self.standing.to_json())
                except OSError:
                    self._is_unsaved = True
                    raise

    async def end(self, *, with_new: bool) -> None:
        async with self._writing:
            if self.next is None:
                raise Conflict("no rekey is under way")
            if with_new:
                self.current = await self._disk.run(self.files.promote)
            else:
                await self._disk.run(self.files.remove)
            self.next, self.standing, self._signed_in_at = None, Standing(), {}
