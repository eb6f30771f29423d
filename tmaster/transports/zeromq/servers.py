"""The ROUTER that takes requests and the PUB that sends jobs."""

import hashlib
import socket
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import zmq
from txzmq import ZmqEndpoint

from tmaster.config.network import NetworkConfig
from tmaster.errors import AuthenticationError, BadMessage, LimitExceeded, TmasterError
from tmaster.protocols import PortLog
from tmaster.runtime.admission import Admission
from tmaster.runtime.timer import Debouncer
from tmaster.runtime.zeromq import MORE, NOBLOCK, ZmqSocket, new_factory
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.peer import Peer, plain_address
from tmaster.transports.keepalive import LOOK_SECONDS, Retries

from .backlog import Backlogs
from .monitor import Monitor, ZmqPeer

# A REQ socket has one request open at a time, so these bind only a peer that misbehaves.
QUEUED_REQUESTS = 4
QUEUED_REPLIES = 16
MAX_SUBSCRIPTION_BYTES = 1024
MAX_SUBSCRIBER_BYTES = 16 * 1024  # All that a subscriber may send, heartbeats aside.
HANDSHAKE_BYTES = 4096
FULL_PAUSE_SECONDS = 0.02

_SOURCE = int(zmq.SRCFD)


class _Server(ZmqSocket):
    monitor: Monitor

    def __init__(self, reactor: Any, config: NetworkConfig, addresses: KnownAddresses, log: PortLog) -> None:
        self._config = config
        self._addresses = addresses
        self._port_log = log
        self._retries = Retries(reactor, lambda: self.monitor.peers)
        super().__init__(new_factory(reactor))
        self.socket.set(zmq.HANDSHAKE_IVL, int(1000 * config.handshake_seconds))

    def adopt(self, listener: socket.socket) -> None:
        """Options count only if they are set before this."""
        self.socket.set(zmq.USE_FD, listener.detach())
        self.addEndpoints([ZmqEndpoint("bind", "tcp://*:*")])  # libzmq wants an address, and ignores it.
        self._retries.start(LOOK_SECONDS, now=False)
        self.sent()

    def shutdown(self) -> None:
        if self.socket is not None:
            self._retries.stop()
            self.socket.disable_monitor()
            self.monitor.shutdown()
        super().shutdown()


class RequestServer(_Server):
    """Replies go out together, after a batch of reads. Sent one by one, each would wake libzmq's thread.

    It reads on under load, since libzmq would anyway, and a short request could not overtake inside libzmq.
    """

    socketType: Any = zmq.ROUTER

    def __init__(
        self,
        reactor: Any,
        config: NetworkConfig,
        addresses: KnownAddresses,
        admission: Admission,
        publish_port: Callable[[], int],
        log: PortLog,
    ) -> None:
        self._admission = admission
        self._publish_port = publish_port
        self._replies: list[tuple[bytes, bytes]] = []
        self._read_later = Debouncer(reactor, FULL_PAUSE_SECONDS, self.doRead)
        super().__init__(reactor, config, addresses, log)
        self.socket.set(zmq.ROUTER_HANDOVER, 1)  # 3006 reuses its identities.
        self.socket.set(zmq.MAXMSGSIZE, 2 * config.request_bytes)  # Past it, libzmq hangs up and tells nobody why.
        self.socket.set(zmq.RCVHWM, QUEUED_REQUESTS)
        self.socket.set(zmq.SNDHWM, QUEUED_REPLIES)
        self.monitor = Monitor(
            self.factory, self.socket, addresses, publish_port, log.cut, self._objection, admission.receiver.closed
        )

    def doRead(self) -> None:
        self._send_replies()
        super().doRead()

    def shutdown(self) -> None:
        self._send_replies()
        self._read_later.cancel()
        super().shutdown()

    def read_one(self) -> None:
        if self._admission.is_full():
            self._read_later.start()
            self.socket.get(zmq.EVENTS)  # Takes the descriptor's edge, or the reactor would call without end.
            raise zmq.Again
        receive = self.socket.recv
        try:
            route = receive(NOBLOCK)
        except zmq.Again:
            if not self._replies:
                raise
            self._send_replies()
            return
        body = receive(NOBLOCK, False)
        is_request = body.more and not len(body)  # REQ puts an empty frame before the one that it sends.
        if body.more:
            body = receive(NOBLOCK, False)
        while body.more:
            body, is_request = receive(NOBLOCK, False), False
        peer = self._peer(route, body)
        if peer.is_open:
            peer.account.delivered(len(body), self._addresses.is_known(peer.address))
        if not is_request:
            self._port_log.cut(peer, BadMessage("it does not send the frames of a REQ socket"))
            peer.close()
        elif len(body) > self._addresses.size_limit(peer.address):
            error = self._too_large(peer)
            self._port_log.cut(peer, error)
            self._reply(route, pack({"error": str(error)}))
        else:
            self._admission.submit_or_spool(peer, body.bytes, partial(self._reply, route))

    def _objection(self, peer: Peer, held: float) -> TmasterError | None:
        return self._too_large(peer) if held > self._addresses.size_limit(peer.address) + HANDSHAKE_BYTES else None

    def _too_large(self, peer: Peer) -> TmasterError:
        limit, option = self._addresses.size_limit(peer.address), self._addresses.size_option(peer.address)
        return LimitExceeded(f"a request is past the limit of {limit} bytes ({option})")

    def _peer(self, route: bytes, body: zmq.Frame) -> ZmqPeer:
        descriptor = body.get(_SOURCE)
        assert isinstance(descriptor, int)
        # From libzmq's record of the connection that carried this very frame. Access rests on it.
        address = plain_address(str(body.get("Peer-Address")))
        peer = self.monitor.peers.get(descriptor)
        if peer is not None and peer.route == route and peer.address == address and route[0] == 0:
            return peer  # libzmq made that identity up, for this connection alone.
        self.monitor.catch_up()
        peer = self.monitor.peers.get(descriptor)
        if peer is None or peer.address != address:  # The sender has gone, and the descriptor may be another's.
            peer = ZmqPeer(descriptor, (address, 0), self._publish_port())
            peer.is_open = False
        elif peer.route not in (None, route):
            self._admission.receiver.closed(peer)  # What was proven on it came from its descriptor's last owner.
        peer.route = route
        return peer

    def _reply(self, route: bytes, answer: bytes | None) -> None:
        if answer is not None and self.socket is not None:
            self._replies.append((route, answer))
            self.sent()

    def _send_replies(self) -> None:
        replies, self._replies = self._replies, []
        try:
            for route, answer in replies:
                self.socket.send(route, MORE)
                self.socket.send(b"", MORE)
                self.socket.send(answer, NOBLOCK, len(answer) < zmq.COPY_THRESHOLD)
        except zmq.ZMQError:  # The reactor would drop this reader for good.
            self._log.failure("sending on a ZeroMQ socket failed")


class PublishServer(_Server):
    socketType: Any = zmq.PUB

    def __init__(self, reactor: Any, config: NetworkConfig, addresses: KnownAddresses, log: PortLog) -> None:
        super().__init__(reactor, config, addresses, log)
        self.socket.set(zmq.SNDHWM, config.pub_hwm)
        # With a mark, libzmq 4.3.5 aborts the process if it sends a heartbeat to a paused peer that has hung up.
        # `Intake` bounds what a subscriber may send.
        self.socket.set(zmq.RCVHWM, 0)
        self.socket.set(zmq.MAXMSGSIZE, MAX_SUBSCRIPTION_BYTES)
        self.socket.set(zmq.RCVBUF, HANDSHAKE_BYTES)  # Slows a flood, and leaves little to read after it is cut off.
        self.socket.set(zmq.HEARTBEAT_IVL, config.zmq_heartbeat_ivl)
        self.socket.set(zmq.HEARTBEAT_TIMEOUT, config.zmq_heartbeat_timeout)
        self.monitor = Monitor(
            self.factory, self.socket, addresses, lambda: 0, log.cut, self._objection, lambda _: None
        )
        self._backlogs = Backlogs(reactor, config, self.monitor, log)

    def shutdown(self) -> None:
        self._backlogs.stop()
        super().shutdown()

    def _objection(self, peer: Peer, held: float) -> TmasterError | None:
        if self._config.signed_in_subscribers and not self._addresses.has_signed_in(peer.address):
            return AuthenticationError("no minion has authenticated from there (tmaster.zeromq.signed_in_subscribers)")
        if held > MAX_SUBSCRIBER_BYTES:
            return LimitExceeded(f"a subscriber may send {MAX_SUBSCRIBER_BYTES} bytes of subscriptions")
        return None

    def read_one(self) -> None:
        """A PUB socket has nothing to read. Asking for its state makes libzmq take in new subscribers."""
        self.socket.poll(0, zmq.POLLOUT)  # Unlike `get`, it lets the intake's thread run meanwhile.
        raise zmq.Again

    def publish(self, envelope: bytes, minions: Collection[str] | None) -> None:
        if self._config.signed_in_subscribers:
            self.monitor.catch_up()  # Whoever may not listen is gone before this is sent.
        self.doRead()
        self._backlogs.published(len(envelope))
        shared = zmq.Frame(envelope)
        if not self._config.zmq_filtering:
            self.socket.send(shared, NOBLOCK)
            return
        topics = [b"broadcast"] if minions is None else [_topic(minion) for minion in minions]
        for topic in topics:
            self.socket.send(topic, MORE)
            self.socket.send(shared, NOBLOCK)


def _topic(minion: str) -> bytes:
    return hashlib.sha1(minion.encode(), usedforsecurity=False).hexdigest().encode()
