"""The parts of `MasterService`'s API. The names here are those that it takes and returns; see docs/embedding.md."""

from tmaster.access.auth import Identity
from tmaster.config.changes import Changes

from .api import HeldJob, Ports
from .keys import Key, Keys
from .streams import Stream

__all__ = ["Changes", "HeldJob", "Identity", "Key", "Keys", "Ports", "Stream"]
