"""The typed API of `MasterService`, and its reload. See docs/embedding.md.

The names here are those that the API takes and returns. Every call goes through `access/`, as an operator's does.
It may import all but `services.py`, `testing/` and `cli/`.
"""

from tmaster.access.auth import Identity
from tmaster.config.changes import Changes

from .api import HeldJob, Ports
from .keys import Key, Keys
from .runs import Runs
from .streams import Stream

__all__ = ["Changes", "HeldJob", "Identity", "Key", "Keys", "Ports", "Runs", "Stream"]
