"""Who an operator is: user keys, logins, tokens, and the record of what they did."""

from .operator import Credentials, Identity, Operator, Proof

__all__ = ["Credentials", "Identity", "Operator", "Proof"]
