"""Who may do what: authentication, the one ACL check, and the audit log. It imports `content/`, `fleet/` and all below.

Tools, the REST API, the reactor, the schedule, peers and embedders all call `Operations`, with an `Operator` that
`auth/` has proven. `publishing.py` checks and sends a job, `calling.py` runs a runner or wheel function, and
`visibility.py` says what an operator may look at. The grammar of an ACL is in `sansio/acl.py`.
"""

from .operations import Operations
from .orders import FunctionResult, Gathered, JobRequest, PublishedJob, Started
from .visibility import View

__all__ = ["FunctionResult", "Gathered", "JobRequest", "Operations", "PublishedJob", "Started", "View"]
