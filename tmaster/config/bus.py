"""Options: event bus."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BusConfig:
    """Event bus"""
