"""Options: web."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WebConfig:
    """Web"""
