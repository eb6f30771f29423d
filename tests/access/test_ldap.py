"""The `ldap` back end against OpenLDAP's slapd on loopback."""

import datetime
import ipaddress
import os
import shutil
import socket
import subprocess

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tmaster.access.auth import ldap

from ..ports import free_port, listening
from ..waiting import block_until
from .world import HERE, PASSWORD, AccessCase, login, need

BASE = "dc=example,dc=test"
OWN_DN = f"uid={{{{ username }}}},ou=people,{BASE}"
SEARCH = {"binddn": f"uid=reader,ou=people,{BASE}", "bindpw": "reads", "filter": "uid={{ username }}"}
DIRECTORY = {"accountattributename": "uid", "persontype": "account", "groupclass": "groupOfNames"}
RIGHTS = {"ops%": ["test.*"], "bob": [{f"ldap(ou=hosts,{BASE})": ["test.*"]}]}

SERVER = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
objectclass ( 1.3.6.1.4.1.32473.1 NAME 'computer' SUP top STRUCTURAL MUST cn )
allow bind_anon_dn
TLSCertificateFile {root}/cert.pem
TLSCertificateKeyFile {root}/key.pem
database ldif
suffix "{base}"
directory {root}/data
"""

ENTRIES = {
    "": "objectClass: domain",
    "ou=people": "objectClass: organizationalUnit",
    "ou=Groups": "objectClass: organizationalUnit",
    "ou=hosts": "objectClass: organizationalUnit",
    **{
        f"uid={name},ou=people": f"objectClass: account\nobjectClass: simpleSecurityObject\nuserPassword: {password}"
        for name, password in {"ada": PASSWORD, "bob": PASSWORD, "Zoë Ng": PASSWORD, "reader": "reads"}.items()
    },
    "cn=ops,ou=Groups": "objectClass: posixGroup\ngidNumber: 1\nmemberUid: ada",
    "cn=Domain Admins,ou=Groups": "objectClass: groupOfNames\nmember: uid=Zoë Ng,ou=people," + BASE,
    "cn=named,ou=Groups": f"objectClass: groupOfNames\nmember: uid=ada,ou=people,{BASE}",
    "cn=WEB1.example.test,ou=hosts": "objectClass: computer",
    "cn=web2,ou=hosts": "objectClass: computer",
    "cn=x or db1,ou=hosts": "objectClass: computer",
}


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=slapd"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HERE))]), False)
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def write_directory(slapd, root):
    """Gives the server's config file."""
    write_certificate(root)
    (root / "data").mkdir()
    (conf := root / "slapd.conf").write_text(SERVER.format(root=root, base=BASE))
    ldif = "\n".join(f"dn: {f'{name},{BASE}'.lstrip(',')}\n{content}\n" for name, content in ENTRIES.items())
    subprocess.run([slapd, "-T", "add", "-f", conf], input=ldif.encode(), check=True, timeout=60)
    return conf


class LdapTests(AccessCase):
    def setUp(self):
        super().setUp()
        slapd = need(shutil.which("slapd", path=f"{os.defpath}:/usr/sbin"), "slapd")
        conf = write_directory(slapd, self.root)
        self.port, self.tls_port = free_port(), free_port()
        listen = f"ldap://{HERE}:{self.port} ldaps://{HERE}:{self.tls_port}"
        self.server = subprocess.Popen([slapd, "-d", "0", "-f", conf, "-h", listen])
        self.addCleanup(self.server.wait)
        self.addCleanup(self.server.kill)
        block_until(lambda: listening(self.tls_port), "slapd to start", 60)

    def use(self, trusted=False, **options):
        options = {"server": HERE, "port": self.port, "basedn": BASE, "binddn": OWN_DN, **options}
        (self.reload if self.service else self.start)(
            external_auth={"ldap": RIGHTS},
            tmaster={"access": {"ldap_ca_file": str(self.root / "cert.pem") if trusted else None}},
            **{f"auth.ldap.{name}": value for name, value in options.items()},
        )

    def groups(self, name="ada", password=PASSWORD):
        """None for a refusal."""
        self.clock.advance(60)
        token = self.send("mk_token", **login(name, password, "ldap"))
        return token.get("groups", []) if token else None

    def test_each_way_to_bind(self):
        for options in (
            {},
            SEARCH,
            {"anonymous": True, "binddn": "", "filter": "(uid={{ username }})"},
            {"anonymous": True},
            {"anonymous": True, "auth_by_group_membership_only": True},
        ):
            self.use(**options)
            self.assertEqual((self.groups(), self.groups("bob")), (["ops"], []), options)
            # This server takes an empty password for an anonymous login.
            for name, password in (("ada", "wrong"), ("ada", ""), ("ad*", PASSWORD), ("ada)(uid=*", PASSWORD)):
                self.assertIsNone(self.groups(name, password), (options, name))
        self.assertEqual(self.verdict(kwargs=login(eauth="ldap")), "sent")
        self.assert_kept_secret(PASSWORD)

    def test_blanks_in_names_and_filters(self):
        base, wanted = "dc=example, dc = test", "(& (objectClass=account)\n (uid={{ username }}) )\n"
        for options in ({"binddn": f"uid={{{{ username }}}}, ou=people, {base}"}, SEARCH | {"filter": wanted}):
            self.use(basedn=base, **options)
            self.assertEqual((self.groups(), self.groups("Zoë Ng")), (["ops"], []), options)
        self.use(**SEARCH, basedn=base, activedirectory=True, **DIRECTORY)
        self.assertEqual(self.groups("Zoë Ng"), ["Domain Admins"])

    def test_the_first_server_that_answers(self):
        with socket.socket() as closed:
            closed.bind((HERE, 0))
            down, up = (f"ldap://{HERE}:{port}" for port in (closed.getsockname()[1], self.port))
            for uri in (f"{down} {up}", f"{down}/,{up}/", [down, up], f"{up}/{BASE}  {down}"):
                self.use(**SEARCH, uri=uri, port=1)
                self.assertEqual((self.groups(), self.groups(password="wrong")), (["ops"], None), uri)

    def test_groups_by_member(self):
        self.use(**SEARCH, activedirectory=True, **DIRECTORY)
        self.assertEqual((self.groups(), self.groups("bob")), (["named"], []))
        ipa = {"group_basedn": BASE, "group_filter": f"(member={OWN_DN})", "accountattributename": "member"}
        self.use(**SEARCH, freeipa=True, **ipa)
        self.assertEqual((self.groups(), self.groups("bob")), (["named"], []))

    def test_computers_as_targets(self):
        self.use(**SEARCH, minion_stripdomains=[".example.test"])
        verdicts = [self.verdict(target, kwargs=login("bob", eauth="ldap")) for target in ("web*", "db1")]
        self.assertEqual(verdicts, ["sent", "AuthorizationError"])

    def test_tls_is_verified(self):
        """CVE-2020-28972, CVE-2020-35662."""
        for options in ({"tls": True, "port": self.tls_port}, {"starttls": True}):
            self.use(trusted=True, **options)
            self.assertEqual(self.groups(), ["ops"])
            self.use(no_verify=True, **options)
            self.assertEqual(self.groups(), ["ops"])
        self.use(starttls=True)
        self.assertIsNone(self.groups())
        self.assertIn("certificate verify failed", self.audit()[-1]["reason"])
        (self.root / "ldap.conf").write_text(f"# Ours\r\ntls_cacert\t{self.root}/cert.pem\r\n")
        self.patch(ldap, "_LDAP_CONF", [self.root / "ldap.conf"])
        self.assertEqual(self.groups(), ["ops"])
        self.use(trusted=True, uri=f"ldaps://localhost:{self.tls_port}")
        self.assertIsNone(self.groups())
        self.assertIn("mismatch", self.audit()[-1]["reason"])

    def test_faults_refuse_and_are_named(self):
        self.use(**{**SEARCH, "bindpw": "stale"})
        self.assertIsNone(self.groups())
        self.assertIn("refused auth.ldap.binddn", self.log())
        self.server.kill()
        self.server.wait()
        self.assertIsNone(self.groups())
        self.assertIn("Connection refused", self.audit()[-1]["reason"])
