"""Options: logging."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LogConfig:
    """Logging"""
