"""When the AES key, which seals every publish, is replaced. A state machine with no I/O; KeyRotationService drives it.

Nothing announces a new key. A minion that cannot open a publish authenticates once, and drops the job if the answer
is yet another key. So two rules pull against each other:

1. A revoked minion must soon be unable to read anything: EXPOSURE_SECONDS after the first request at the latest.
   Until then no job may name or match it.
2. The key must stay as it is while minions are authenticating to get it.

When both cannot hold, publishes wait.

    phase      publishes                 input                              next
    STEADY     go out                    a request (revocation, dropfile)   GATHERING
    GATHERING  go out, without the       a request                          GATHERING
               revoked ids               EXPOSURE_SECONDS since the first   BARRED
                                         a job that cannot leave them out   BARRED
                                         quiet, and the fleet has settled   rotate, STEADY
    BARRED     wait                      a request                          BARRED
                                         a publish waits or it is quiet,
                                         and the fleet has settled          rotate, STEADY

It is *quiet* when no request has come for QUIET_SECONDS. So a burst of revocations costs one rotation, unless a job
has to go out meanwhile.

A *wave* is the authentications that the first publishes under a new key cause. The fleet has *settled* when the wave
is over: everyone who was sent such a publish has been handed the key, or none of them has authenticated for
PATIENCE_SECONDS. If many are still missing, or the wave was slow, they get RETRY_SECONDS instead, in which a minion
repeats its request. `fleet/delivery/resend.py` makes good the jobs of whoever is slower still.
"""

import enum
import math
from collections.abc import Iterable, Set

EXPOSURE_SECONDS = 4.0
QUIET_SECONDS = 3.0
LONGEST_BURST_SECONDS = 60.0
PATIENCE_SECONDS = 3.0
STRAINED_SECONDS = 4.5  # In a wave this long, answers arrive after their minions have stopped waiting.
CROWD = 10  # When this many are silent they are more likely overloaded than dead, and get the time to ask again.
MARGIN_SECONDS = 0.3  # For the last answer to reach its minion.
RETRY_SECONDS = 6.0  # A minion repeats an unanswered authentication after five.
LONGEST_WAVE_SECONDS = 60.0  # Of authentications, after a rotation.
MAX_EXPOSED = 10_000  # Without `rotate_aes_key` these ids are left out of every job, which cannot go on for ever.


class RotationPhase(enum.Enum):
    STEADY = "steady"
    GATHERING = "gathering"
    BARRED = "barred"


class Rotation:
    def __init__(self, *, rotate_aes_key: bool = True) -> None:
        self._rotate_aes_key = rotate_aes_key
        self.exposed: set[str] = set()  # Revoked ids that may hold the current key.
        self._first_request: float | None = None
        self._last_request = 0.0
        self._barred = False
        self._publish_waits = False
        self._unaware: set[str] = set()  # Have neither the current key nor a reason to ask for it.
        self._awaited: set[str] = set()  # Have been sent something under it, and have not authenticated yet.
        self._wave_began = self._progress = -math.inf
        self._wave_size = 0
        self._restarted_mid_wave = -math.inf

    def phase(self, now: float) -> RotationPhase:
        if self._first_request is None:
            return RotationPhase.STEADY
        if self._barred or not 0 <= now - self._first_request < EXPOSURE_SECONDS:  # Fails closed on any reactor.
            return RotationPhase.BARRED
        return RotationPhase.GATHERING

    def request(self, now: float) -> None:
        if self._first_request is None:
            self._first_request = now
        self._last_request = now

    def revoked(self, minion: str, now: float, *, is_back: bool = False) -> None:
        """`is_back` is for old news: the id has an accepted key again."""
        self.exposed.add(minion)
        self._unaware.discard(minion)
        self._awaited.discard(minion)
        if is_back:
            self.accepted(minion)
        if self._rotate_aes_key or len(self.exposed) > MAX_EXPOSED:
            self.request(now)

    def accepted(self, minion: str) -> None:
        if not self._rotate_aes_key:  # No rotation will come to end its exclusion.
            self.exposed.discard(minion)

    def publish_waits(self) -> None:
        self._barred = self._publish_waits = True

    @property
    def is_publish_waiting(self) -> bool:
        return self._publish_waits

    def restarted(self, now: float, *, mid_wave: bool) -> None:
        """Nobody knows how long ago the exposed keys went, or who was still authenticating."""
        if self._first_request is not None:
            self._barred = True
            self._last_request = -math.inf
        if mid_wave:
            self._restarted_mid_wave = now

    def published(self, audience: Set[str], now: float) -> None:
        if woken := {minion for minion in self._unaware if minion in audience}:
            if not self._awaited:
                self._wave_began = now
            self._unaware -= woken
            self._awaited |= woken
            self._wave_size += len(woken)
            self._progress = now

    def handed_out(self, minion: str, now: float) -> None:
        self._unaware.discard(minion)
        may_be_a_repeat = self._is_strained and now - self._wave_began < 10 * RETRY_SECONDS
        if minion in self._awaited or may_be_a_repeat:
            self._awaited.discard(minion)
            self._progress = now

    def is_due(self, now: float) -> bool:
        if self._first_request is None or not self.has_settled(now):
            return False
        return (
            self._publish_waits
            or now - self._last_request >= QUIET_SECONDS
            or now - self._first_request >= LONGEST_BURST_SECONDS
        )

    def has_settled(self, now: float) -> bool:
        awaited = len(self._awaited)
        wait = PATIENCE_SECONDS if awaited else MARGIN_SECONDS
        if awaited >= CROWD or self._is_strained:
            wait = RETRY_SECONDS
        return now - self._progress >= wait and now - self._restarted_mid_wave >= RETRY_SECONDS

    def rotated(self, accepted: Iterable[str]) -> None:
        self.exposed = set()
        self._first_request = None
        self._barred = self._publish_waits = False
        self._unaware, self._awaited = set(accepted), set()
        self._wave_began = self._progress = -math.inf
        self._wave_size = 0

    @property
    def _is_strained(self) -> bool:
        return self._wave_size >= CROWD and self._progress - self._wave_began >= STRAINED_SECONDS
