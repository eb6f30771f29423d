"""For whom a minion may speak.

A syndic returns for any id that has no key here, so nothing that a minion sends makes it one. An id is a syndic if
`tmaster.syndics` names it, or if `<cachedir>/syndics` has a file for it, as salt-master leaves there. Stock `salt`
needs those files, so we write them too, for ids that are syndics already. Ours do not outlast their name in the
option, and none outlasts its key.
"""

from collections.abc import Callable
from pathlib import Path

from twisted.application.service import Service
from twisted.logger import Logger

from tmaster.config.jobs import JobsConfig
from tmaster.fleet.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.runtime.threads import Threads
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.files.jobs_layout import read_syndics

HOW_TO_ADD = "if it is one, set order_masters, add its id to tmaster.syndics and reload"


class Senders(Service):
    name = "syndics"
    _log = Logger()

    def __init__(
        self, config: JobsConfig, keys: KeyDirectory, owner_of: Callable[[str], str | None], folder: Path, disk: Threads
    ) -> None:
        self._order_masters = config.order_masters
        self._named = config.syndics
        self._keys = keys
        self._owner_of = owner_of
        self._folder = folder
        self._disk = disk
        self._recorded: dict[str, bool] = {}  # Whether the record is our own.
        self._revoked: set[str] = set()  # Their records are yet to be removed.
        if self._order_masters:
            keys.subscribe(self._key_changed)

    def reconfigure(self, config: JobsConfig) -> None:
        self._named = config.syndics

    def startService(self) -> None:
        super().startService()
        if not self._order_masters:
            return
        self._recorded = read_syndics(self._folder, without=self._revoked)
        if unnamed := sorted(filter(self.is_syndic, self._recorded.keys() - set(self._named or ()))):
            self._log.info("{ids} act as syndics, since {folder} records them", ids=unnamed, folder=str(self._folder))
        elif not self._named:
            self._log.warn("order_masters is set, but no minion may act as a syndic: name them in tmaster.syndics")

    async def read_records(self, now: float) -> None:
        if self._order_masters:
            revoked = set(self._revoked)
            self._recorded = await self._disk.run(read_syndics, self._folder, without=revoked)
            self._revoked -= revoked

    def is_syndic(self, minion: str) -> bool:
        if self._named is not None and minion in self._named:
            return self._order_masters
        is_recorded = minion in self._recorded and minion not in self._revoked
        return is_recorded and (self._named is None or not self._recorded[minion])

    def _key_changed(self, change: KeyChange) -> None:
        if change.change is Change.REVOKED:
            self._revoked.add(change.minion)

    def has_key(self, name: object) -> bool:
        return isinstance(name, str) and name in self._keys.accepted()

    def may_speak_for(self, sender: str, other: object) -> bool:
        """Nobody speaks for a minion that has its own key here."""
        if other == sender:
            return True
        if not is_minion_id(other) or other in self._keys.accepted():
            return False
        owner = self._owner_of(other)
        return self.is_syndic(sender) if owner is None else owner == sender
