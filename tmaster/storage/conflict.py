"""What a shared store says to the master that came second."""

from tmaster.errors import StorageError


class Conflict(StorageError):
    """Another master changed the same thing first, and nothing was written."""
