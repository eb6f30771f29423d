"""Options: several masters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClusterConfig:
    """Several masters"""
