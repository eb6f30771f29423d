"""Descriptors that are kept from peers.

With none left, the master could store no return and start no worker, and libzmq would retry `accept` in a busy loop.
"""

import resource

from tmaster.errors import LimitExceeded

MOST_RESERVED = 512


def shortage(descriptor: int, is_local: bool) -> LimitExceeded | None:
    """Why a new connection must go. The operator's tools may take half of the reserve.

    The kernel hands out the lowest free number, so a high one shows that all below it are taken.
    """
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    reserved = min(MOST_RESERVED, limit // 4)
    if descriptor < limit - (reserved // 2 if is_local else reserved):
        return None
    return LimitExceeded(f"nearly all of {limit} descriptors are open, and a minion takes two: raise max_open_files")
