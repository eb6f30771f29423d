"""Real git servers, on loopback."""

import base64
import contextlib
import datetime
import http.server
import ipaddress
import os
import pwd
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from unittest import SkipTest

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.content.fileserver.site import need
from tests.content.git.upstream import IDENTITY


def serve(test, server):
    """Returns the port."""
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    for cleanup in (server.server_close, thread.join, server.shutdown):
        test.addCleanup(cleanup)
    return server.server_address[1]


def self_signed(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)


def https_server(test, folder, certificate, login, address="127.0.0.1"):
    """`git http-backend` for the repositories in `folder`, behind basic authentication."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path.startswith("/moved/"):  # As /moved/<address>/<path>.
                return self.reply(302, b"Location: https://" + self.path.removeprefix("/moved/").encode(), b"")
            if self.headers.get("Authorization") != f"Basic {base64.b64encode(login.encode()).decode()}":
                return self.reply(401, b'WWW-Authenticate: Basic realm="git"', b"")
            path, _, query = self.path.partition("?")
            environment = {
                **os.environ,
                **IDENTITY,
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            output = subprocess.check_output(["git", "http-backend"], input=body, env=environment)
            return self.reply(200, *output.split(b"\r\n\r\n", 1))

        do_POST = do_GET

        def reply(self, status, headers, body):
            self.wfile.write(
                b"HTTP/1.1 %d -\r\n%s\r\nContent-Length: %d\r\n\r\n%s" % (status, headers, len(body), body)
            )

    server = http.server.ThreadingHTTPServer((address, 0), Handler)
    server.handle_error = lambda request, address: None  # Clients that refuse the certificate hang up.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return serve(test, server)


def proxy_server(test, port):
    """Tunnels every CONNECT to that one port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(65536)
            with socket.create_connection(("127.0.0.1", port)) as server, contextlib.suppress(ConnectionError):
                self.request.sendall(b"HTTP/1.1 200 -\r\n\r\n")
                other = {server: self.request, self.request: server}
                while (ready := select.select(list(other), [], [], 30)[0]) and (data := ready[0].recv(65536)):
                    other[ready[0]].sendall(data)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    return serve(test, server)


def ssh_key(path, passphrase=""):
    subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


def ssh_server(test, host_key, authorized_keys):
    """An sshd for each connection, in inetd mode."""
    if pwd.getpwuid(os.geteuid()).pw_shell.endswith(("nologin", "false")):
        raise (AssertionError if os.environ.get("CI") else SkipTest)("this account has no shell to log in to")
    options = {
        "HostKey": host_key,
        "AuthorizedKeysFile": authorized_keys,
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "KexAlgorithms": "curve25519-sha256",
    }
    command = [need("sshd"), "-i", "-q", "-f", os.devnull, *(f"-o{name}={value}" for name, value in options.items())]
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", 0o755, exist_ok=True)  # The service's unit would have made it.

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            subprocess.run(command, stdin=self.request, stdout=self.request, stderr=subprocess.DEVNULL, timeout=30)

    return serve(test, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))


def silent_server(test):
    """Takes connections and never answers."""
    listener = socket.create_server(("127.0.0.1", 0))
    test.addCleanup(listener.close)
    return listener.getsockname()[1]
