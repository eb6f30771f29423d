import datetime
import ipaddress
import ssl
import threading

import wsproto
import zmq
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from twisted.trial.unittest import SynchronousTestCase
from wsproto import events

from tmaster.client import MasterDown, Unreachable
from tmaster.client.connection import request
from tmaster.client.settings import load_settings
from tmaster.errors import BadMessage
from tmaster.sansio.wire.codec import pack, unpack

from .scripted import Server, answer_tcp, closed_port, folder_for, write_config

LOADS = [{"cmd": "ping"}, {"cmd": "ping", "text": "é" * 400_000, "binary": b"\xff\0"}]


class TransportTests(SynchronousTestCase):
    def settings(self, port, **options):
        return load_settings(write_config(folder_for(self), port, **options))

    def assert_echoes(self, settings):
        self.assertEqual([request(settings, load, 20) for load in LOADS], LOADS)

    def test_tcp(self):
        self.assert_echoes(self.settings(Server(self, lambda peer: answer_tcp(peer, lambda load: load)).port))

    def test_libzmq_understands_the_request(self):
        with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
            router.setsockopt(zmq.HEARTBEAT_IVL, 1)
            router.setsockopt(zmq.HEARTBEAT_TIMEOUT, 20_000)
            router.setsockopt(zmq.RCVTIMEO, 20_000)
            router.setsockopt(zmq.LINGER, 0)
            port = router.bind_to_random_port("tcp://127.0.0.1")

            def serve():
                for _ in LOADS:
                    identity, empty, body = router.recv_multipart()
                    router.send_multipart([identity, empty, pack(unpack(body)["load"])])

            thread = threading.Thread(target=serve)
            thread.start()
            try:
                self.assert_echoes(self.settings(port, transport="zeromq"))
            finally:
                thread.join()

    def test_websocket(self):
        def serve(peer):
            protocol, message = wsproto.WSConnection(wsproto.ConnectionType.SERVER), b""
            while chunk := peer.recv(65536):
                protocol.receive_data(chunk)
                for event in protocol.events():
                    if isinstance(event, events.Request):
                        peer.sendall(protocol.send(events.AcceptConnection()))
                    elif isinstance(event, events.BytesMessage):
                        message += event.data
                        if event.message_finished:
                            peer.sendall(protocol.send(events.BytesMessage(pack(unpack(message)["load"]))))

        self.assert_echoes(self.settings(Server(self, serve).port, transport="ws"))

    def test_a_stopped_master_is_told_from_a_silent_one(self):
        for transport in ("zeromq", "tcp", "ws"):
            self.assertRaises(MasterDown, request, self.settings(closed_port(self), transport=transport), {}, 20)

    def test_an_unanswered_request_is_not_sent_again(self):
        received, ended = [], threading.Event()

        def swallow(peer):
            received.append(b"".join(iter(lambda: peer.recv(65536), b"")))
            ended.set()

        error = self.assertRaises(Unreachable, request, self.settings(Server(self, swallow).port), LOADS[0], 0.01)
        self.assertIn("did not answer in time", str(error))
        self.assertTrue(ended.wait(20))
        self.assertEqual([chunk.count(b"ping") for chunk in received], [1])

    def test_another_transport_is_named(self):
        def greet(peer):
            peer.recv(65536)
            peer.sendall(b"x" * 64 + b"\r\n\r\n")

        port = Server(self, greet).port
        for transport in ("zeromq", "tcp", "ws"):
            error = self.assertRaises(BadMessage, request, self.settings(port, transport=transport), {}, 20)
            self.assertIn("does not speak", str(error))


class TlsTests(SynchronousTestCase):
    def setUp(self):
        self.folder = folder_for(self)
        self.loads = []

    def certify(self, name, host):
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        builder = builder.add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))]), False
        )
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / name).write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret)
        return str(self.folder / name)

    def ask(self, served, demanded=None, **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(served)
        if demanded:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(demanded)

        def serve(peer):
            with context.wrap_socket(peer, server_side=True) as secured:
                answer_tcp(secured, lambda load: self.loads.append(load) or "pong")

        return request(load_settings(write_config(self.folder, Server(self, serve).port, ssl=options)), LOADS[0], 20)

    def test_the_configured_certificate_is_trusted_and_presented(self):
        own = self.certify("own", "192.0.2.1")
        self.assertEqual(self.ask(own, demanded=own, certfile=own), "pong")

    def test_another_certificate_needs_an_authority_and_the_right_name(self):
        own, good, misnamed = (self.certify(*pair) for pair in [("own", "::1"), ("good", "127.0.0.1"), ("bad", "::1")])
        self.assertEqual(self.ask(good, certfile=own, ca_certs=good), "pong")
        self.assertRaises(Unreachable, self.ask, misnamed, certfile=own, ca_certs=misnamed)

    def test_a_self_signed_stranger_gets_no_request(self):
        """CVE-2020-28972, CVE-2020-35662"""
        own, stranger = self.certify("own", "127.0.0.1"), self.certify("stranger", "127.0.0.1")
        error = self.assertRaises(Unreachable, self.ask, stranger, certfile=own, ca_certs=own, cert_reqs="CERT_NONE")
        self.assertIn("not trusted", str(error))
        self.assertEqual(self.loads, [])
