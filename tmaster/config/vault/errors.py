"""How a request to Vault fails."""

from tmaster.errors import TmasterError

BAD_REQUEST, DENIED, NOT_FOUND = 400, 403, 404

# Templates and minions show these names, and sites match on them.
_NAMES = {
    BAD_REQUEST: "VaultInvocationError",
    DENIED: "VaultPermissionDeniedError",
    NOT_FOUND: "VaultNotFoundError",
    405: "VaultUnsupportedOperationError",
}


class VaultRefusal(TmasterError):
    """Vault works, and its answer is no."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"{_NAMES.get(status, 'VaultException')}: {reason}")
        self.status = status
        self.reason = reason


class VaultOutage(TmasterError):
    """There is no telling what Vault holds: it is sealed or silent, or the master cannot log in."""
