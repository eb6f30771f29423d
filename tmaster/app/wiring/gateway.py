"""What the request ports hand their messages to."""

import os
from collections.abc import Sequence

from twisted.internet.task import deferLater

from tmaster.commands.requests.authentication import Authentications
from tmaster.commands.requests.authentication_queue import AuthenticationQueue
from tmaster.commands.requests.gateway import Gateway
from tmaster.commands.requests.identity import Verifier
from tmaster.commands.requests.table import LocalCommand
from tmaster.runtime.lanes import Lanes
from tmaster.sansio.wire.addresses import KnownAddresses

from .base import Area, Base
from .delivery import DeliveryArea
from .keys import KeysArea

AUTHENTICATIONS_PER_BATCH = 8  # A pillar may have to wait for one batch.
LINGER_SECONDS = 0.02  # For a batch to fill while authentications keep coming. A lone one does not wait.


def cores() -> int:
    return len(os.sched_getaffinity(0))


def build_gateway(
    base: Base, keys: KeysArea, delivery: DeliveryArea, addresses: KnownAddresses, areas: Sequence[Area]
) -> tuple[Gateway, Authentications]:
    config, clock = base.config.keys, base.reactor
    # Two batches for each thread, so that the next is full when the last one ends.
    queue = AuthenticationQueue(clock, config.sign_in_queue, 2 * AUTHENTICATIONS_PER_BATCH * cores(), base.metrics)
    lanes = Lanes(
        "authentications", base.crypto, cores(), AUTHENTICATIONS_PER_BATCH, lambda: deferLater(clock, LINGER_SECONDS)
    )
    sign_ins = Authentications(
        clock,
        config,
        keys.succession,
        keys.enrolment,
        keys.fleet,
        delivery.presence,
        queue,
        addresses.add_signed_in,
        lanes,
        base.events,
        base.metrics,
    )
    ping = LocalCommand("ping", lambda load: load, lambda address, load: load)  # Minions probe for failback with it.
    gateway = Gateway(
        clock,
        config,
        keys.succession,
        Verifier(clock, config, keys.directory, keys.fleet),
        sign_ins,
        delivery.presence,
        addresses,
        [command for area in areas for command in area.minion_commands],
        [ping, *(command for area in areas for command in area.local_commands)],
        base.crypto,
        base.metrics,
    )
    return gateway, sign_ins
