"""The minion's end of TLS."""

from typing import Any

from OpenSSL import SSL, crypto
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import verify_certificate_hostname, verify_certificate_ip_address
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator
from zope.interface import implementer

from tmaster.config.network import TlsConfig
from tmaster.runtime.tls import make_context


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
