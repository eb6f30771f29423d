import errno
import os
import resource
import socket

import zmq
from twisted.internet import reactor
from twisted.trial.unittest import SynchronousTestCase

from tmaster.client.minion import Tcp
from tmaster.runtime.descriptors import shortage
from tmaster.transports.zeromq.monitor import ZmqPeer

from ..transports.test_sockets import SocketCase

KEEPALIVE = {"tcp_keepalive_idle": 10, "tcp_keepalive_cnt": 2, "tcp_keepalive_intvl": 5}


class ReserveTests(SynchronousTestCase):
    def test_tools_may_take_half_of_it(self):
        self.patch(resource, "getrlimit", lambda kind: (1024, 1024))
        for is_local, first_refused in ((False, 768), (True, 896)):
            self.assertIsNone(shortage(first_refused - 1, is_local=is_local))
            self.assertIn("max_open_files", str(shortage(first_refused, is_local=is_local)))

    def test_a_zeromq_peer_is_closed_with_no_descriptor_left(self):
        def none_left(descriptor):
            raise OSError(errno.EMFILE, "Too many open files")

        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
            accepted, remote = server.accept()
            self.patch(os, "dup", none_left)
            with accepted:
                ZmqPeer(accepted.fileno(), remote, 0).close()
                client.settimeout(30)
                self.assertEqual(client.recv(1), b"")
                self.assertEqual(accepted.getsockname(), server.getsockname())  # The descriptor is still libzmq's.


class PortTests(SocketCase):
    async def test_a_crowded_master_takes_no_new_peer_and_serves_the_old(self):
        self.start(transport="tcp")
        old, new = (self.minion(Tcp(reactor), id) for id in "ab")
        await old.sign_in()
        patch = self.patch(resource, "getrlimit", lambda kind: (4, 4))
        with self.assertRaises(ConnectionError):
            await new.sign_in()
        await old.sign_in()
        patch.restore()
        await new.sign_in()

    def test_no_subscriber_is_ever_paused(self):
        """libzmq aborts the process when it sends a heartbeat to a paused peer that has hung up."""
        self.start(transport="zeromq")
        self.assertEqual(self.parts.ports[0].publish._server.socket.get(zmq.RCVHWM), 0)

    def test_the_heartbeat_options_reach_libzmq(self):
        self.start(transport="zeromq", zmq_heartbeat_ivl=1500, zmq_heartbeat_timeout=4000)
        publisher = self.parts.ports[0].publish._server.socket
        self.assertEqual((publisher.get(zmq.HEARTBEAT_IVL), publisher.get(zmq.HEARTBEAT_TIMEOUT)), (1500, 4000))

    def test_unanswered_data_gets_as_long_as_keepalive(self):
        self.start(transport="tcp", **KEEPALIVE)
        listener = self.parts.ports[0].publish._listening.socket
        self.assertEqual(listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT), 20_000)
