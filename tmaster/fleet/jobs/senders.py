"""For whom a minion may speak."""

from collections.abc import Callable

from twisted.logger import Logger

from tmaster.config.jobs import JobsConfig
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.sansio.wire.names import is_minion_id


class Senders:
    _log = Logger()

    def __init__(self, config: JobsConfig, keys: KeyDirectory, owner_of: Callable[[str], str | None]) -> None:
        self._order_masters = config.order_masters
        self._syndics = config.syndics
        self._keys = keys
        self._owner_of = owner_of

    def reconfigure(self, config: JobsConfig) -> None:
        self._syndics = config.syndics

    def warn_if_open(self) -> None:
        if self._order_masters and self._syndics is None:
            self._log.warn("any accepted minion may act as a syndic: name the syndics in tmaster.syndics")

    def is_syndic(self, minion: str) -> bool:
        return self._order_masters and (self._syndics is None or minion in self._syndics)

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
