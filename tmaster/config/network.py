"""Options: network."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NetworkConfig:
    """Network"""
