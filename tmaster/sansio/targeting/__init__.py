"""Which minions a target names. No I/O."""

from .limits import BadTarget, TargetTooCostly
from .nodegroups import Nodegroups
from .target import KINDS, Target, matches

__all__ = ["KINDS", "BadTarget", "Nodegroups", "Target", "TargetTooCostly", "matches"]
