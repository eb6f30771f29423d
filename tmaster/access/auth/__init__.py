"""Who an operator is: user keys, passwords and tokens. Of `access/` it imports only the audit log.

`logins.py` turns what a caller presents into an `Operator` with its ACL. A back end only checks a password.
"""

from tmaster.access.operator import Identity, Operator, PresentedCredentials, Proof

__all__ = ["Identity", "Operator", "PresentedCredentials", "Proof"]
