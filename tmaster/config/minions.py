"""Options: minion data and targeting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MinionsConfig:
    """Minion data and targeting"""
