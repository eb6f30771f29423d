"""Every option of Salt's master, and what it means to leave one unheeded. The list is `salt_options.yaml`."""

import enum
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tmaster.sansio.salt_yaml import load_yaml

from .paths import DEFAULT_PATHS


class Effect(enum.Enum):
    """What happens when an option that no section declares is given a value other than its default."""

    ELSEWHERE = "elsewhere"  # Nothing. The stock tools or Salt's own modules read it, and go on doing so.
    NEEDLESS = "needless"  # A note. It tunes a part that tmaster does not have, and no result depends on it.
    WARNS = "warns"
    REFUSES = "refuses"  # It guards access, so the master does not start without it.


@dataclass(frozen=True)
class Catalogue:
    effects: Mapping[str, Effect]
    defaults: Mapping[str, Any]

    def is_default(self, name: str, value: Any) -> bool:
        default = self.defaults.get(name)
        # The last two cover null, "", [] and false, which Salt takes alike, and a quoted number or boolean.
        return value in (None, default) or not (value or default) or str(value).lower() == str(default).lower()


def read_catalogue() -> Catalogue:
    known = _parse()
    return Catalogue(known.effects, deepcopy(known.defaults))  # Two masters must not share a list.


@cache
def _parse() -> Catalogue:
    effects: dict[str, Effect] = {}
    defaults: dict[str, Any] = dict(DEFAULT_PATHS)
    for effect, groups in load_yaml(Path(__file__).with_name("salt_options.yaml").read_bytes()).items():
        for group in groups:
            names = group.split() if isinstance(group, str) else group
            effects |= dict.fromkeys(names, Effect(effect))
            defaults |= group if isinstance(group, dict) else {}
    return Catalogue(effects, defaults)
