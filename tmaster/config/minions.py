"""Options: minion data and targeting."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .schema import MIB, flag, integer, list_of, map_of, option, regex, text, within

MineRules = Mapping[re.Pattern[str], tuple[re.Pattern[str], ...]]


def _nodegroup(value: Any) -> str | tuple[str, ...]:
    return list_of(text)(value) if value is None or isinstance(value, list | tuple) else text(value)


def _nodegroups(value: Any) -> Mapping[str, str | tuple[str, ...]]:
    """A map, or a list of maps."""
    parts = list_of(map_of(_nodegroup))(value)
    return {name: words for part in parts for name, words in part.items()}


def _mine_get(value: Any) -> MineRules | None:
    """A key with nothing after it admits nobody, as in Salt. It must not fall back to the default."""
    if value is None:
        return None
    return {within(regex, key, key): allowed for key, allowed in map_of(list_of(regex))(value).items()}


@dataclass(frozen=True)
class MinionsConfig:
    """Minion data and targeting"""

    nodegroups: Mapping[str, str | tuple[str, ...]] = option(
        {}, _nodegroups, "Names for compound targets, or for lists of ids.", live=True
    )
    minion_data_cache: bool = option(True, flag, "Keep each minion's grains, pillar and mine, and target by them.")
    minion_data_cache_events: bool = option(True, flag, "Fire `minion/refresh/<id>` and `resource/refresh/<id>`.")
    enforce_mine_cache: bool = option(False, flag, "Keep the mine even without `minion_data_cache`.")
    preserve_minion_cache: bool = option(False, flag, "Keep a minion's data when its key is deleted or rejected.")
    mine_get: MineRules | None = option(
        {".*": [".*"]},
        _mine_get,
        "Which minions may read which mine functions. Both are regular expressions, anchored at the start.",
        live=True,
    )
    grains_bytes: int = option(
        4 * MIB,
        integer(1),
        "The most that is cached of a minion's grains, or of its resources with theirs.",
        name="tmaster.limits.grains_bytes",
    )
    mine_bytes: int = option(
        16 * MIB, integer(1), "The most that one minion may keep in the mine.", name="tmaster.limits.mine_bytes"
    )

    @property
    def keeps_mine(self) -> bool:
        return self.minion_data_cache or self.enforce_mine_cache
