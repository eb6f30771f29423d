"""Publish, runner and wheel, behind one access check and one audit trail."""

from .gate import Operations
from .orders import Gathered, Order, Outcome, Published, Started
from .visibility import View

__all__ = ["Gathered", "Operations", "Order", "Outcome", "Published", "Started", "View"]
