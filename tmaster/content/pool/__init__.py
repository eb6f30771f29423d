"""Templates and site code run in other processes, where they can be given a deadline."""

from tmaster.worker.context import NeedsSalt, NoSuchFunction, WorkerError

from .interface import Handler, Workers

__all__ = ["Handler", "NeedsSalt", "NoSuchFunction", "WorkerError", "Workers"]
