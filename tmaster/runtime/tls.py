"""Salt's `ssl` option, on pyOpenSSL."""

import os

from cryptography import x509
from OpenSSL import SSL, crypto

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
        cause = causes_of(error) or "it is missing or not in PEM format"
        raise ConfigError([Problem(f"ssl: cannot use {culprit}: {cause}")]) from None
    for flag in config.verify_flags:
        store.set_flags(_STORE_FLAGS[flag])
    return context


def causes_of(error: Exception) -> str:
    stack = error.args[0] if error.args and isinstance(error.args[0], list) else []
    return "; ".join(dict.fromkeys(entry[2] for entry in stack if entry[2]))
