"""Options: workers and site code."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkersConfig:
    """Workers and site code"""
