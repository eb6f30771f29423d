"""Exit statuses: those of `salt`, which takes the higher ones from sysexits.h."""

from tmaster import errors

OK = 0
FAILED = 1
NO_MATCH = 2
USAGE = 64
UNAVAILABLE = 69
REFUSED = 77
BAD_CONFIG = 78
INTERRUPTED = 130
PIPE_CLOSED = 141


def status_for(error: errors.TmasterError) -> int:
    from tmaster.client import NoMinions, Unreachable

    statuses = {
        NoMinions: NO_MATCH,
        Unreachable: UNAVAILABLE,
        errors.AuthenticationError: REFUSED,
        errors.AuthorizationError: REFUSED,
        errors.ConfigError: BAD_CONFIG,
    }
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), FAILED)
