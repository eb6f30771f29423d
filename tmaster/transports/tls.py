"""Salt's `ssl` option, on pyOpenSSL."""

import os
from typing import Any

from cryptography import x509
from cryptography.x509.oid import NameOID
from OpenSSL import SSL, crypto
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import extract_patterns, verify_certificate_hostname, verify_certificate_ip_address
from service_identity.hazmat import DNSPattern
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator, IOpenSSLServerConnectionCreator
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from tmaster.config.network import TlsConfig
from tmaster.errors import ConfigError, Problem

_VERIFY_MODES = {
    "CERT_NONE": SSL.VERIFY_NONE,
    "CERT_OPTIONAL": SSL.VERIFY_PEER,
    "CERT_REQUIRED": SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT,
}
_STORE_FLAGS = {
    "VERIFY_DEFAULT": 0,
    "VERIFY_X509_TRUSTED_FIRST": 0,  # OpenSSL always does that.
    "VERIFY_CRL_CHECK_LEAF": crypto.X509StoreFlags.CRL_CHECK,
    "VERIFY_CRL_CHECK_CHAIN": crypto.X509StoreFlags.CRL_CHECK | crypto.X509StoreFlags.CRL_CHECK_ALL,
    "VERIFY_X509_STRICT": crypto.X509StoreFlags.X509_STRICT,
    "VERIFY_X509_PARTIAL_CHAIN": crypto.X509StoreFlags.PARTIAL_CHAIN,
    "VERIFY_ALLOW_PROXY_CERTS": crypto.X509StoreFlags.ALLOW_PROXY_CERTS,
}


def make_context(config: TlsConfig) -> SSL.Context:
    """Raises ConfigError, naming the file at fault."""
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    if config.only_tls_1_2:
        context.set_max_proto_version(SSL.TLS1_2_VERSION)
    # A resumed session would skip the check against a new revocation list.
    context.set_options(SSL.OP_NO_COMPRESSION | SSL.OP_NO_TICKET | SSL.OP_NO_RENEGOTIATION)
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
    context.set_mode(SSL.MODE_RELEASE_BUFFERS)
    context.set_verify(_VERIFY_MODES[config.cert_reqs])
    context.set_passwd_cb(lambda *_: b"")  # Or OpenSSL would ask on the terminal.
    store = context.get_cert_store()
    assert store is not None
    culprit: object = config.certfile
    try:
        if config.certfile:
            context.use_certificate_chain_file(os.fspath(config.certfile))
            context.use_privatekey_file(os.fspath(culprit := config.keyfile or config.certfile))
            context.check_privatekey()
        for culprit in config.ca_files:
            context.load_verify_locations(os.fspath(culprit))
        for culprit in config.ca_folders:
            context.load_verify_locations(None, os.fspath(culprit))
        culprit = "cadata"
        for text in config.ca_texts:
            for certificate in x509.load_pem_x509_certificates(text.encode()):
                store.add_cert(crypto.X509.from_cryptography(certificate))
        if config.ciphers:
            culprit = "ciphers"
            context.set_cipher_list(config.ciphers.encode())
    except (SSL.Error, ValueError) as error:
        cause = _causes(error) or "it is missing or not in PEM format"
        raise ConfigError([Problem(f"ssl: cannot use {culprit}: {cause}")]) from None
    for flag in config.verify_flags:
        store.set_flags(_STORE_FLAGS[flag])
    return context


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


@implementer(IOpenSSLClientConnectionCreator)
class ClientContexts:
    """Verifies the master's chain and its name, unless `cert_reqs` is CERT_NONE."""

    def __init__(self, config: TlsConfig, host: str) -> None:
        self._host = host
        self._context = make_context(config)
        if config.cert_reqs != "CERT_NONE":
            self._context.set_verify(SSL.VERIFY_PEER, self._verify)
            if not (config.ca_files or config.ca_folders or config.ca_texts):
                self._context.set_default_verify_paths()

    def clientConnectionForTLS(self, tlsProtocol: Any) -> SSL.Connection:
        return SSL.Connection(self._context, None)

    def _verify(self, connection: SSL.Connection, certificate: crypto.X509, error: int, depth: int, ok: int) -> bool:
        if not ok or depth:
            return bool(ok)
        is_address = ":" in self._host or self._host.replace(".", "").isdigit()
        try:
            (verify_certificate_ip_address if is_address else verify_certificate_hostname)(
                certificate.to_cryptography(), self._host
            )
        except (VerificationError, CertificateError):
            return False
        return True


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


def failure_in(reason: Failure) -> str:
    """OpenSSL's words for why a connection ended. Empty if it was merely closed."""
    return _causes(reason.value) if isinstance(reason.value, SSL.Error) else ""


def _alternative_names(certificate: x509.Certificate) -> list[x509.Extension[x509.SubjectAlternativeName]]:
    return [
        extension for extension in certificate.extensions if isinstance(extension.value, x509.SubjectAlternativeName)
    ]


def _causes(error: Exception) -> str:
    stack = error.args[0] if error.args and isinstance(error.args[0], list) else []
    return "; ".join(dict.fromkeys(entry[2] for entry in stack if entry[2]))
