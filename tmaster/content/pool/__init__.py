"""The master's side of its child processes: workers, Salt helpers and git fetchers. `pool.py` has the rules.

What runs inside them is in `tmaster.worker`. This package may import that, `runtime`, `config`
and `sansio`.
"""

from tmaster.worker.context import NeedsSalt, NoSuchFunction, WorkerError

from .interface import CallerLeft, DeadlinePassed, Handler, Workers

__all__ = ["CallerLeft", "DeadlinePassed", "Handler", "NeedsSalt", "NoSuchFunction", "WorkerError", "Workers"]
