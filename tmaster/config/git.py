"""Options: git."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GitConfig:
    """Git"""
