"""Options: file server."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FilesConfig:
    """File server"""
