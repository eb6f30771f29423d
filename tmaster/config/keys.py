"""Options: keys."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KeysConfig:
    """Keys"""
