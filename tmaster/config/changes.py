"""What a reload would change."""

from dataclasses import dataclass

from .model import Config, sections
from .schema import options_of


@dataclass(frozen=True)
class Changes:
    """Names only, never values: they go to the log and to the operator."""

    applied: tuple[str, ...]
    need_restart: tuple[str, ...]


def compare(old: Config, new: Config) -> Changes:
    live: dict[str, bool] = {}
    for section_name, section in sections():
        before, after = getattr(old, section_name), getattr(new, section_name)
        for field, option in options_of(section):
            if getattr(before, field) != getattr(after, field):
                name = ".".join(option.path)
                live[name] = option.live and live.get(name, True)  # Two sections may read one option.
    return Changes(
        applied=tuple(sorted(name for name in live if live[name])),
        need_restart=tuple(sorted(name for name in live if not live[name])),
    )
