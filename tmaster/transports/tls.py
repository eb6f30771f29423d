"""TLS around the request and publish protocols."""

import os
from typing import Any

from cryptography import x509
from cryptography.x509.oid import NameOID
from OpenSSL import SSL, crypto
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import extract_patterns, verify_certificate_hostname
from service_identity.hazmat import DNSPattern
from twisted.internet.interfaces import IOpenSSLServerConnectionCreator
from twisted.logger import Logger
from twisted.protocols.tls import BufferingTLSTransport, TLSMemoryBIOFactory
from twisted.python.failure import Failure
from zope.interface import implementer

from tmaster.config.network import TlsConfig
from tmaster.errors import BadMessage, ConfigError
from tmaster.protocols import Connection, PortFactory
from tmaster.runtime.tls import causes_of, make_context

_HANDSHAKE_RECORD = b"\x16"
# The fatal alert `unexpected_message`. OpenSSL sends none to a peer that does not speak TLS, and after a bare close
# a 3006 minion may log nothing but timeouts.
_ALERT = b"\x15\x03\x03\x00\x02\x02\x0a"


class _TlsConnection(BufferingTLSTransport):
    transport: Any
    wrappedProtocol: Any
    _speaks_tls: bool | None = None

    def dataReceived(self, data: bytes) -> None:
        if self._speaks_tls is None:
            self._speaks_tls = data.startswith(_HANDSHAKE_RECORD)
            if not self._speaks_tls:
                self._turn_away(self.wrappedProtocol)
        if self._speaks_tls:
            super().dataReceived(data)

    def _turn_away(self, connection: Connection) -> None:
        connection.factory.log.cut(connection.peer, BadMessage("it does not speak TLS: give it `ssl`"))
        connection.peer.is_open = False
        self.transport.write(_ALERT)
        self.transport.unregisterProducer()
        self.transport.loseConnection()


class TlsEncryption:
    """Both ports share its certificates."""

    def __init__(self, config: TlsConfig, id_from_certificate: bool) -> None:
        self._contexts = ServerContexts(config)
        self._id_from_certificate = id_from_certificate

    def wrap(self, factory: PortFactory) -> TLSMemoryBIOFactory:
        wrapped = TLSMemoryBIOFactory(self._contexts, False, factory, factory.clock)
        wrapped.protocol = _TlsConnection
        return wrapped

    def certifies(self, transport: Any, minion: str) -> bool:
        return not self._id_from_certificate or certificate_names(transport.getPeerCertificate(), minion)

    def failure_in(self, reason: Failure) -> str:
        return causes_of(reason.value) if isinstance(reason.value, SSL.Error) else ""


@implementer(IOpenSSLServerConnectionCreator)
class ServerContexts:
    """A new connection gets the certificates that are on disk now. Broken ones leave the last good in use."""

    _log = Logger()

    def __init__(self, config: TlsConfig) -> None:
        self._config = config
        self._stamps = self._read_stamps()
        self._context = make_context(config)

    def serverConnectionForTLS(self, tlsProtocol: Any) -> SSL.Connection:
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._context = make_context(self._config)
                self._log.info("the TLS certificates are reloaded")
            except ConfigError as error:
                self._log.error("the earlier TLS certificates stay in use: {error}", error=error)
        return SSL.Connection(self._context, None)

    def _read_stamps(self) -> list[tuple[int, int, int] | None]:
        config = self._config
        stamps: list[tuple[int, int, int] | None] = []
        for path in filter(None, (config.certfile, config.keyfile, *config.ca_files, *config.ca_folders)):
            try:
                status = os.stat(path)
                stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
            except OSError:
                stamps.append(None)
        return stamps


def certificate_names(certificate: crypto.X509 | None, minion: str) -> bool:
    """By its DNS names or, if it has none, its common name. A wildcard stands for one label, as it does for hosts."""
    if certificate is None:
        return False
    parsed = certificate.to_cryptography()
    try:
        if not any(isinstance(pattern, DNSPattern) for pattern in extract_patterns(parsed)):
            return any(name.value == minion for name in parsed.subject.get_attributes_for_oid(NameOID.COMMON_NAME))
        # Host names ignore case and outer blanks, but ids do not: one certificate must not open two ids.
        if minion != minion.strip().lower() or not minion.isascii():
            return any(minion in ext.value.get_values_for_type(x509.DNSName) for ext in _alternative_names(parsed))
        verify_certificate_hostname(parsed, minion)
    except (VerificationError, CertificateError, ValueError):
        return False
    return True


def _alternative_names(certificate: x509.Certificate) -> list[x509.Extension[x509.SubjectAlternativeName]]:
    return [
        extension for extension in certificate.extensions if isinstance(extension.value, x509.SubjectAlternativeName)
    ]
