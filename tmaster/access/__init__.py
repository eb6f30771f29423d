"""Publish, runner and wheel, behind one access check and one audit trail."""

from .gate import Operations
from .orders import FunctionResult, Gathered, JobRequest, PublishedJob, Started
from .visibility import View

__all__ = ["FunctionResult", "Gathered", "JobRequest", "Operations", "PublishedJob", "Started", "View"]
