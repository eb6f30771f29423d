"""Notices the subscribers that do not read, of which libzmq says nothing.

While a connection's socket has sent all that it was given, libzmq holds nothing for it. Once it has not, its backlog is
what has been published since, less what the peer has acknowledged since. That errs on the high side: by what was
published between two looks, and under `zmq_filtering` by the jobs for others.
"""

from dataclasses import dataclass

from twisted.internet.interfaces import IReactorTime

from tmaster.config.network import NetworkConfig
from tmaster.errors import LimitExceeded
from tmaster.protocols import PortLog
from tmaster.runtime.timer import Debouncer
from tmaster.transports.kernel import acknowledged_bytes, unsent_bytes

from .monitor import Monitor, ZmqPeer

LOOK_SECONDS = 1.0
STALLED_SECONDS = 1.5
_LOOKS_PER_LIMIT = 8  # However fast jobs come.


@dataclass(slots=True)
class _Lag:
    jobs: int
    size: int
    acknowledged: int
    moved_at: float
    is_reported: bool = False
    is_overrun: bool = False


class Backlogs:
    def __init__(self, clock: IReactorTime, config: NetworkConfig, monitor: Monitor, log: PortLog) -> None:
        self._clock = clock
        self._config = config
        self._monitor = monitor
        self._log = log
        self._lags: dict[ZmqPeer, _Lag] = {}
        self._jobs = self._size = 0  # Published since the last look.
        self._soon = Debouncer(clock, LOOK_SECONDS, self._look)

    def published(self, size: int) -> None:
        self._jobs += 1
        self._size += size
        self._soon.start()
        if self._size * _LOOKS_PER_LIMIT > self._config.subscriber_bytes:
            self._soon.flush()

    def stop(self) -> None:
        self._soon.cancel()

    def _look(self) -> None:
        behind = [peer for peer in self._monitor.peers.values() if unsent_bytes(peer.descriptor) and not peer.is_cut]
        self._lags = {peer: self._measure(peer) for peer in behind}
        self._jobs = self._size = 0
        for peer, lag in self._lags.items():
            self._judge(peer, lag)
            self._soon.start()

    def _measure(self, peer: ZmqPeer) -> _Lag:
        now, acknowledged = self._clock.seconds(), acknowledged_bytes(peer.descriptor)
        if (lag := self._lags.get(peer)) is None:
            # The last job is not held against it: one large job fills every socket for a moment.
            return _Lag(
                self._jobs, min(self._size, self._config.subscriber_bytes // _LOOKS_PER_LIMIT), acknowledged, now
            )
        lag.jobs += self._jobs
        lag.size += self._size
        if (read := acknowledged - lag.acknowledged) > 0 and lag.size:
            left = max(0, lag.size - read)
            lag.jobs, lag.size = lag.jobs * left // lag.size, left
        if read > 0:
            lag.acknowledged, lag.moved_at = acknowledged, now
        return lag

    def _judge(self, peer: ZmqPeer, lag: _Lag) -> None:
        if lag.size > self._config.subscriber_bytes:
            self._log.overrun(peer, "tmaster.limits.subscriber_bytes")
            self._monitor.cut_off(peer, LimitExceeded("it does not read its jobs"))
        elif self._clock.seconds() - lag.moved_at >= STALLED_SECONDS:
            if not lag.is_reported:
                lag.is_reported = True
                self._log.behind(peer)
            if 0 < self._config.pub_hwm < lag.jobs and not lag.is_overrun:
                lag.is_overrun = True
                self._log.overrun(peer, "pub_hwm")
