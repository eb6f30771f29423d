"""What the master does by itself: the reactor, the schedule, batches, engines, returners and custom runners.

All of it acts through `access.Operations`, as an operator does. It imports `access/` and all below.
"""
