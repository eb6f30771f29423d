"""Options: access."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AccessConfig:
    """Access"""
