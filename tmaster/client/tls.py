"""TLS to the request port. The master is always verified, whatever `cert_reqs` says about its clients."""

import os
import re
import socket
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .errors import Unreachable

_CERTIFICATE = re.compile(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", re.DOTALL)


def connect_verified(dial: Callable[[], socket.socket], host: str, options: Mapping[str, Any]) -> socket.socket:
    """The master presents the very certificate of its config, or else one for `host` from a trusted authority.

    The first case is the usual one: a certificate rarely names the loopback address that tools dial.
    """
    if expected := _own_certificate(options):
        context = _context(options)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        connection = context.wrap_socket(dial())
        if connection.getpeercert(binary_form=True) == expected:
            return connection
        connection.close()
    context = _context(options)
    _trust_authorities(context, options)
    try:
        return context.wrap_socket(dial(), server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        raise Unreachable(f"the master's certificate is not trusted: {error.verify_message}") from None


def _own_certificate(options: Mapping[str, Any]) -> bytes | None:
    try:
        found = _CERTIFICATE.search(Path(options["certfile"]).read_text(errors="replace"))
        return ssl.PEM_cert_to_DER_cert(found[0]) if found else None
    except (KeyError, TypeError, ValueError, OSError):
        return None


def _context(options: Mapping[str, Any]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    certfile = options.get("certfile")
    keyfile = options.get("keyfile") or certfile
    # A user who cannot read the key goes without, which will do unless the master demands a certificate.
    if certfile and keyfile and os.access(keyfile, os.R_OK):
        context.load_cert_chain(certfile, keyfile)
    return context


def _trust_authorities(context: ssl.SSLContext, options: Mapping[str, Any]) -> None:
    places = [place for place in (options.get("ca_certs"), *(options.get("verify_locations") or ())) if place]
    for place in places:
        where = {kind.lower(): value for kind, value in place.items()} if isinstance(place, dict) else {"cafile": place}
        context.load_verify_locations(where.get("cafile"), where.get("capath"), where.get("cadata"))
    if not places:
        context.load_default_certs()
