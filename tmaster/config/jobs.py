"""Options: jobs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class JobsConfig:
    """Jobs"""
