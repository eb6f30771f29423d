"""Tells a minion's own pillar from one that a single job asked for, such as `state.apply pillarenv=dev`."""

from tmaster.fleet.events import BusEvent

MAX_MINIONS = 200_000


class Habits:
    """A minion that has once asked without a `pillarenv` has none in its configuration, until it starts with one."""

    def __init__(self) -> None:
        self._last_was_plain: dict[str, bool] = {}

    def is_own(self, minion: str, pillarenv: str | None) -> bool:
        if pillarenv and minion not in self._last_was_plain:
            return True
        if len(self._last_was_plain) >= MAX_MINIONS:
            self._last_was_plain.clear()
        self._last_was_plain[minion] = not pillarenv
        return not pillarenv

    def on_minion_event(self, event: BusEvent) -> None:
        minion = event.tag.removeprefix("salt/minion/").removesuffix("/start")
        if event.tag.endswith("/start") and self._last_was_plain.get(minion) is False:
            del self._last_was_plain[minion]
