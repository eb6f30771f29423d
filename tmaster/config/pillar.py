"""Options: pillar and states."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PillarConfig:
    """Pillar and states"""
