"""Options: automation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AutomationConfig:
    """Automation"""
