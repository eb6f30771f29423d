"""Who an operator is: user keys, logins, tokens, and the record of what they did."""

from .operator import Identity, Operator, PresentedCredentials, Proof

__all__ = ["Identity", "Operator", "PresentedCredentials", "Proof"]
