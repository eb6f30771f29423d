"""Which minions a target names, with the results of Salt's matchers.

`Target` parses an expression into a tree of `terms`. `matches` judges one minion, and `fleet/minions/resolver.py` walks
the same tree for the whole fleet. There is no I/O, and it imports only `errors.py`.
"""

from .limits import BadTarget, TargetTooCostly
from .nodegroups import Nodegroups
from .target import KINDS, Target, matches

__all__ = ["KINDS", "BadTarget", "Nodegroups", "Target", "TargetTooCostly", "matches"]
