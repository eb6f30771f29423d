"""Each transport on real sockets, with the minion's side of the API at the other end."""

import datetime
import ipaddress
import shutil
import socket
from pathlib import Path

import msgpack
import zmq
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from twisted.internet import reactor
from twisted.internet.defer import DeferredQueue
from twisted.internet.endpoints import TCP4ClientEndpoint, connectProtocol
from twisted.internet.protocol import Protocol
from twisted.internet.task import deferLater
from twisted.internet.testing import EventLoggingObserver
from twisted.logger import globalLogPublisher
from twisted.trial.unittest import SkipTest, TestCase

from tmaster.access import JobRequest
from tmaster.access.operator import system_operator
from tmaster.app.wiring import gateway
from tmaster.client.minion import KeyRefused, MinionClient, Tcp, TlsConfig, WebSocket, ZeroMq
from tmaster.config.loader import config_from_mapping
from tmaster.errors import ConfigError
from tmaster.sansio.targeting.target import Target
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.services import MasterService, assemble
from tmaster.testing import key_for

from ..support import scratch_folder
from ..waiting import until


class SocketCase(TestCase):
    timeout = 60
    host = "127.0.0.1"

    def setUp(self):
        self.folder = Path(scratch_folder())
        self.addCleanup(shutil.rmtree, self.folder)

    def build(self, **config):
        (self.folder / "pki").mkdir(exist_ok=True)
        (self.folder / "pki/master.pem").write_bytes(key_for("the master").to_pem())
        defaults = {"id": "test", "root_dir": str(self.folder), "pki_dir": "pki", "interface": self.host}
        config = config_from_mapping({**defaults, "ret_port": 0, "publish_port": 0, "auto_accept": True, **config})
        self.parts = assemble(config, reactor)
        return MasterService(config, reactor, _parts=self.parts)

    def start(self, **config):
        self.master = self.build(**config)
        self.addCleanup(self.master.stopService)
        self.master.startService()

    def minion(self, transport, id="a", listener=0):
        minion = MinionClient(reactor, transport, self.host, self.parts.ports[listener].request.port, id, key_for(id))
        self.addCleanup(minion.close)
        return minion

    def zeromq(self, **settings):
        transport = ZeroMq(reactor, **settings)
        self.addCleanup(transport.close)
        return transport

    async def serve(self, minion):
        """Publishes until a job arrives, since one that is sent before the subscription stands is lost."""
        jobs = DeferredQueue()
        await minion.subscribe(jobs.put)
        await minion.request("_file_envs")
        while not jobs.pending:
            await self.parts.access.operations.publish(
                system_operator("test"), JobRequest(Target(minion.id), "test.ping")
            )
            await deferLater(reactor, 0.005)
        return jobs

    def connected(self):
        return set(self.parts.delivery.presence.connected())


class TransportTests(SocketCase):
    async def test_all_three_at_once(self):
        ports = {"ret_port": 0, "publish_port": 0}
        self.start(transport_opts={"tcp": ports, "ws": ports})
        transports = (self.zeromq(), Tcp(reactor), WebSocket(reactor))
        minions = [self.minion(transport, f"m{number}", number) for number, transport in enumerate(transports)]
        for minion in minions:
            await self.serve(minion)
            self.assertIs(await minion.request("_mine", data={"large": "x" * 300_000}), True)
        self.assertEqual(self.connected(), {"m0", "m1", "m2"})
        for minion in minions:
            await minion.close()
            await until(lambda minion=minion: minion.id not in self.connected())

    async def test_ipv6(self):
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            raise SkipTest("this machine has no IPv6 on loopback") from None
        self.host = "::1"
        self.start(ipv6=True, transport_opts={"tcp": {"ret_port": 0, "publish_port": 0}})
        for number, transport in enumerate((self.zeromq(), Tcp(reactor))):
            await self.serve(self.minion(transport, f"m{number}", number))
            self.assertEqual(self.parts.delivery.presence.address(f"m{number}"), "::1")

    async def test_keepalive_reaches_the_connections(self):
        self.start(tcp_keepalive_idle=77, transport_opts={"tcp": {"ret_port": 0, "publish_port": 0}})
        for number, transport in enumerate((self.zeromq(), Tcp(reactor))):
            await self.minion(transport, listener=number).request("_file_envs")
        (over_zeromq,) = self.parts.ports[0].request._server.monitor.peers
        (over_tcp,) = self.parts.ports[1].request.factory.connections
        for descriptor in (over_zeromq, over_tcp.transport.fileno()):
            with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as connection:
                self.assertEqual(connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE), 1)
                self.assertEqual(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE), 77)

    async def test_answers_keep_their_order_when_the_socket_fills(self):
        self.start(transport="tcp")
        port = self.parts.ports[0].request
        reader, sizes, answers = msgpack.Unpacker(), [10, 30_000, 10, 100_000] * 8, []
        client = Protocol()
        client.dataReceived = lambda data: reader.feed(data) or answers.extend(reader)
        await connectProtocol(TCP4ClientEndpoint(reactor, self.host, port.port), client)
        self.addCleanup(client.transport.abortConnection)
        await until(lambda: port.factory.connections)
        (connection,) = port.factory.connections
        connection.transport.getHandle().setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16_384)
        loads = [{"cmd": "ping", "text": "x" * size} for size in sizes]
        for number, load in enumerate(loads):
            client.transport.write(
                pack({"head": {"mid": number}, "body": {"enc": "clear", "load": load, "version": 3}})
            )
        await until(lambda: len(answers) == len(loads))
        self.assertEqual(answers, [{"head": {"mid": number}, "body": load} for number, load in enumerate(loads)])

    async def test_a_stop_waits_for_the_sign_ins_that_are_under_way(self):
        self.patch(gateway, "LINGER_SECONDS", 0.3)
        self.patch(gateway, "cores", lambda: 1)
        self.start(transport="tcp")
        in_flight = self.parts.base.metrics.gauges["requests_in_flight"].read
        link = Tcp(reactor).link(self.host, self.parts.ports[0].request.port)
        self.addCleanup(link.close)
        for number in range(6):  # Unusable keys, which need nothing but a signed refusal.
            load = {"cmd": "_auth", "id": f"m{number}", "pub": "", "nonce": "n"}
            link.request(pack({"enc": "clear", "version": 3, "load": load}), 60).addErrback(lambda _: None)
        await until(lambda: self.parts.base.metrics.counters["sign_ins_total"].value("invalid") == 6)
        await self.master.stopService()
        self.assertEqual(in_flight(), 0)

    async def test_a_taken_port_is_named_and_leaves_nothing_running(self):
        with socket.create_server((self.host, 0)) as taken:
            for transport in ("zeromq", "tcp"):
                master = self.build(transport=transport, ret_port=taken.getsockname()[1])
                self.assertIn(
                    f"port {taken.getsockname()[1]}", str(self.assertRaises(ConfigError, master.startService))
                )
                await master.stopService()


class ZeroMqTests(SocketCase):
    def raw(self, kind, port):
        context = zmq.Context()
        self.addCleanup(context.destroy, 0)
        self.addCleanup((connection := context.socket(kind)).close, 0)
        connection.connect(f"tcp://{self.host}:{port}")
        return connection

    async def test_filtering(self):
        self.start(zmq_filtering=True)
        spy = self.raw(zmq.SUB, self.parts.ports[0].publish.port)
        spy.subscribe(b"")
        jobs = await self.serve(self.minion(self.zeromq(filtering=True)))
        while not spy.poll(0):
            await self.parts.access.operations.publish(system_operator("test"), JobRequest(Target("a"), "test.ping"))
        self.assertEqual(spy.recv_multipart()[0], b"86f7e437faa5a7fce15d1ddcb9eaeaea377667b8")  # SHA-1 of "a".
        self.assertEqual(jobs.pending[0]["fun"], "test.ping")

    async def test_odd_messages_are_answered_or_closed(self):
        """CVE-2023-20897"""
        self.start()
        request = self.raw(zmq.REQ, self.parts.ports[0].request.port)
        for garbage in (b"", b"\xc1", pack({"enc": "aes"})[:-1]):
            request.send(garbage)
            await until(lambda: request.poll(0))
            self.assertEqual(unpack(request.recv()), "bad load")
        cut = self.parts.base.metrics.counters["connections_cut_total"]
        for count, frames in enumerate(([b"one"], [b"", b"a", b"b", b"c"]), 1):
            self.raw(zmq.DEALER, self.parts.ports[0].request.port).send_multipart(frames)
            await until(lambda count=count: cut.value("BadMessage") == count)
        self.assertEqual(await self.minion(self.zeromq()).request("_file_envs"), ["base"])

    async def test_a_revoked_minion_loses_its_request_connection(self):
        self.start()
        await self.minion(self.zeromq()).request("_file_envs")
        (peer,) = self.parts.ports[0].request._server.monitor.peers.values()
        await self.parts.keys.directory.delete("a")
        await until(lambda: not peer.is_open)
        self.assertEqual(self.connected(), set())


class TlsTests(SocketCase):
    def issue(self, name, authority=None, names=()):
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        issuer, signer = authority or (subject, key)
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        builder = builder.add_extension(x509.BasicConstraints(authority is None, None), True)
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), False)
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / name).write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(pem) + private)
        return subject, key

    def start_tls(self, transport="tcp", **config):
        self.ours, self.theirs = self.issue("ours"), self.issue("theirs")
        self.loopback = [x509.IPAddress(ipaddress.ip_address(self.host))]
        self.issue("master", self.ours, self.loopback)
        self.issue("a", self.ours)
        ssl = {"certfile": str(self.folder / "master"), "ca_certs": str(self.folder / "ours")}
        self.start(transport=transport, ssl=ssl, **config)

    def tls(self, certificate="a", authority="ours"):
        return TlsConfig(certificate and self.folder / certificate, ca_files=(self.folder / authority,))

    async def refused(self, tls, error=ConnectionError, id="a"):
        await self.assertFailure(self.minion(Tcp(reactor, tls), id).sign_in(), error)

    async def test_mutual_tls(self):
        self.start_tls("ws", transport_opts={"tcp": {"ret_port": 0, "publish_port": 0}})
        await self.serve(self.minion(WebSocket(reactor, self.tls())))
        await self.serve(self.minion(Tcp(reactor, self.tls()), "b", 1))
        self.assertEqual(self.connected(), {"a", "b"})

    async def turned_away(self, tls, cause):
        log = EventLoggingObserver.createWithCleanup(self, globalLogPublisher)
        await self.refused(tls)
        self.assertEqual(set(self.parts.keys.directory.accepted()), set())
        self.assertIn(cause, next(event["reason"] for event in log if "reason" in event))

    async def test_a_client_needs_tls(self):
        self.start_tls()
        await self.turned_away(None, "does not speak TLS")

    async def test_a_client_needs_a_certificate(self):
        self.start_tls()
        await self.turned_away(self.tls(None), "did not return a certificate")

    async def test_a_client_needs_our_certificate(self):
        self.start_tls()
        self.issue("outsider", self.theirs)
        await self.turned_away(self.tls("outsider"), "certificate verify failed")

    async def test_the_minion_verifies_the_master_and_certificates_reload(self):
        """CVE-2020-28972"""
        self.start_tls()
        await self.refused(self.tls(authority="theirs"))
        self.issue("master", self.ours, [x509.DNSName("elsewhere.test")])
        await self.refused(self.tls())
        self.issue("master", self.theirs, self.loopback)
        await self.minion(Tcp(reactor, self.tls(authority="theirs"))).sign_in()
        (self.folder / "master").write_text("half written")
        await self.minion(Tcp(reactor, self.tls(authority="theirs"))).sign_in()

    async def test_the_id_can_be_tied_to_the_certificate(self):
        self.start_tls(tmaster={"tls": {"id_from_certificate": True}})
        self.issue("host", self.ours, [x509.DNSName("web.example.test")])
        for certificate, id in (("a", "a"), ("host", "web.example.test")):
            await self.serve(self.minion(Tcp(reactor, self.tls(certificate)), id))
        for certificate, id in (("a", "b"), ("host", "a"), ("host", "host"), ("host", "WEB.example.test")):
            await self.refused(self.tls(certificate), KeyRefused, id)

    def test_unusable_files_are_named(self):
        error = self.assertRaises(ConfigError, self.build, transport="tcp", ssl={"certfile": "/nonexistent/a.crt"})
        self.assertIn("/nonexistent/a.crt", str(error))
