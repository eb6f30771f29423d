"""The tcp transport inside mutual TLS, under a certificate authority made for the occasion."""

import shutil
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from suites.harness import READY, Failure, Group, Lab, Site, Skip, equal, state_changes, write_tree

PORTS = ("ret_port", "publish_port")
HUNG_UP = "in _stream_return"  # From the traceback that a 3006 minion logs when the master hangs up.
NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")
EXTENSIONS = """
    subjectAltName = IP:127.0.0.1, DNS:localhost
    extendedKeyUsage = serverAuth, clientAuth
    authorityKeyIdentifier = keyid
"""


def make_authority(lab: Lab, name: str) -> None:
    files = ("-keyout", f"{name}.key", "-out", f"{name}.crt")
    usage = ("-addext", "keyUsage = critical, keyCertSign")
    lab.run("openssl", "req", "-x509", *NEW_KEY, "-days", "2", "-subj", f"/CN={name}", *usage, *files).expect()


def make_certificate(lab: Lab, name: str, authority: str) -> None:
    write_tree(lab.dir, {"extensions": EXTENSIONS})
    lab.run("openssl", "req", *NEW_KEY, "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", "request").expect()
    signer = ("-CA", f"{authority}.crt", "-CAkey", f"{authority}.key", "-CAcreateserial", "-extfile", "extensions")
    lab.run("openssl", "x509", "-req", "-in", "request", *signer, "-days", "2", "-out", f"{name}.crt").expect()


def ssl_settings(lab: Lab, name: str) -> dict[str, Any]:
    return {
        "certfile": lab.dir / f"{name}.crt",
        "keyfile": lab.dir / f"{name}.key",
        "ca_certs": lab.dir / "ours.crt",
        "cert_reqs": "CERT_REQUIRED",
    }


def prepare(lab: Lab) -> Site:
    if not shutil.which("openssl"):
        raise Skip("openssl is not installed")
    for authority, names in {"ours": ("master", "minion"), "theirs": ("outsider",)}.items():
        make_authority(lab, authority)
        for name in names:
            make_certificate(lab, name, authority)
    site = Site(lab, auto_accept=True, transport="tcp", ssl=ssl_settings(lab, "master"))
    write_tree(site.master.states, {"hello.sls": "{{ pillar['word'] }}: test.succeed_without_changes"})
    write_tree(site.master.pillars, {"top.sls": {"base": {"*": ["word"]}}, "word.sls": "word: sealed"})
    site.master.start()
    return site


tls = Group("tls", prepare)


@contextmanager
def connect(site: Site, port: str, certificate: str | None) -> Iterator[ssl.SSLSocket]:
    context = ssl.create_default_context(cafile=site.lab.dir / "ours.crt")
    if certificate:
        context.load_cert_chain(site.lab.dir / f"{certificate}.crt", site.lab.dir / f"{certificate}.key")
    with (
        socket.create_connection(("127.0.0.1", site.master.config[port]), site.lab.options.patience) as plain,
        context.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
    ):
        yield connection


def expect_hang_up(site: Site, certificate: str | None) -> None:
    for port in PORTS:
        try:
            with connect(site, port, certificate) as connection:
                equal(connection.recv(1), b"", f"what {port} sent")  # In TLS 1.3 the refusal follows the handshake.
        except TimeoutError:
            raise Failure(f"{port} kept the connection open") from None
        except (ssl.SSLError, ConnectionResetError):
            pass


@tls.scenario(step=True)
def both_ports_present_the_certificate(site: Site) -> None:
    expected = ssl.PEM_cert_to_DER_cert((site.lab.dir / "master.crt").read_text())
    for port in PORTS:
        with connect(site, port, "minion") as connection:
            equal(connection.getpeercert(binary_form=True), expected, f"the certificate on {port}")


@tls.scenario()
def certificate_of_another_authority_is_refused(site: Site) -> None:
    expect_hang_up(site, "outsider")


@tls.scenario()
def client_without_a_certificate_is_refused(site: Site) -> None:
    expect_hang_up(site, None)


@tls.scenario(stock_fails="the worker pools of 3008, on by default, speak plain tcp to workers that expect TLS")
def default_worker_settings_serve_tls(site: Site) -> None:
    try:
        with site.minion("first", "3008", ssl=ssl_settings(site.lab, "minion")) as minion:
            equal(minion.wait_for_log(READY, "Exception getting pillar"), READY, "the minion's log")
    finally:
        (site.master.pki_dir / "minions/first").unlink(missing_ok=True)


@tls.scenario(step=True)
def minions_with_a_certificate_answer(site: Site) -> None:
    site.master.configure(worker_pools_enabled=False)
    site.master.restart()
    settings = ssl_settings(site.lab, "minion")
    # Not 3007: its minion cannot make a TLS context on Python 3.10 or later.
    site.enrol(site.minion("new", "3008", ssl=settings), site.minion("old", "3006", ssl=settings))
    equal(site.salt("*", "cmd.run", "echo private"), {"new": "private", "old": "private"})


@tls.scenario()
def states_and_pillar_travel_over_tls(site: Site) -> None:
    applied = {id: list(state_changes(states)) for id, states in site.salt("*", "state.apply", "hello").items()}
    equal(applied, {"new": ["sealed"], "old": ["sealed"]})


@tls.scenario()
def minion_without_tls_is_refused(site: Site) -> None:
    with site.minion("plain", "3006") as minion:
        equal(minion.wait_for_log(HUNG_UP, READY), HUNG_UP, "the minion's log")
    equal(site.key_states("plain"), [])
    equal(site.salt("*", "test.ping"), {"new": True, "old": True}, "the others")
