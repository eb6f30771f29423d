"""What can go wrong for a client, beside the master's refusals in `tmaster.errors`."""

from tmaster.errors import TmasterError


class Unreachable(TmasterError):
    """No answer came. A request that was sent may still have been carried out."""


class MasterDown(Unreachable):
    """Nothing listens at the master's address, so nothing was sent."""


class NoMinions(TmasterError):
    """The target matches no minion, and no job was made."""


class CallFailed(TmasterError):
    """The master took the request and reports a failure. `value` is what a runner or wheel function returned."""

    def __init__(self, message: str, value: object = None) -> None:
        super().__init__(message)
        self.value = value


class NoSuchJob(CallFailed):
    """No run or job has that jid, or the caller may not see it."""
