"""Passwords, tokens and the throttle."""

import hashlib
import textwrap

from twisted.internet.defer import Deferred

from tmaster.access.auth import Identity
from tmaster.access.auth.throttle import MAX_WAITING_LOGINS
from tmaster.errors import BadMessage, ConfigError, LimitExceeded

from .world import PASSWORD, AccessCase, login

EVERYWHERE = {"access": {"allow_from": ["0.0.0.0/0", "::/0"]}}


class LoginCase(AccessCase):
    def admits(self, *args, address="127.0.0.1", **fields):
        return self.send("mk_token", address, **login(*args, **fields)) != ""


class TokenTests(LoginCase):
    def test_life_of_a_token(self):
        """CVE-2021-3144."""
        self.start({"ada": ["test.*"]}, token_expire=100)
        now, made = self.clock.seconds(), self.send("mk_token", **login(), token_expire=9999)
        token = made["token"]
        self.assertEqual(made, {"token": token, "name": "ada", "eauth": "file", "start": now, "expire": now + 100})
        self.assertEqual(self.send("get_token", token=token), made)
        self.assertEqual(self.verdict(kwargs={"token": token}), "sent")
        self.clock.advance(100)
        self.assertEqual(self.verdict(kwargs={"token": token}), "AuthenticationError")
        self.assertEqual(self.send("get_token", token=token), {})
        self.assert_kept_secret(token)
        self.chore("expire-tokens")
        self.assertEqual(list((self.cache / "tokens").iterdir()), [])

    def test_logout(self):
        self.start({"ada": ["test.*"]})
        token = self.send("mk_token", **login())["token"]
        self.assertTrue(self.done(self.area.logins.revoke_token(token)))
        self.assertEqual(self.verdict(kwargs={"token": token}), "AuthenticationError")
        self.assertEqual([entry["action"] for entry in self.audit()], ["login", "logout", "login"])

    def test_only_a_password_earns_one(self):
        self.start({"ada": ["test.*"]})
        self.assertEqual(self.send("mk_token", token=self.send("mk_token", **login())["token"]), "")
        self.assertEqual(self.send("mk_token", key=self.key(), username="ada"), "")
        self.assertIs(self.send("get_token"), False)

    def test_chosen_lifetime(self):
        self.start({}, token_expire_user_override={"file": ["ada"]})
        for name, seconds in (("ada", 60), ("bob", 43200)):
            made = self.send("mk_token", **login(name), token_expire="60")
            self.assertEqual(made["expire"] - made["start"], seconds)
        self.failureResultOf(self.sending("mk_token", **login(), token_expire=float("inf")), BadMessage)

    def test_keep_acl_in_token(self):
        self.start({"ada": ["test.*"]}, keep_acl_in_token=True)
        token = {"token": self.send("mk_token", **login())["token"]}
        self.reload({}, keep_acl_in_token=True)
        self.assertEqual(self.verdict(kwargs=token), "sent")
        self.reload({})
        self.assertEqual(self.verdict(kwargs=token), "AuthorizationError")


class BackendTests(LoginCase):
    def test_password_file_as_people_save_it(self):
        self.start({})
        self.passwords.write_bytes("\ufeffada:pässe \r\n\r\n#old:x\r\nbroken\r\nnone:\r\n7:1234".encode())
        self.assertTrue(self.admits("ada", "pässe"))
        self.assertTrue(self.admits(7, 1234))
        for name, password in (("#old", "x"), ("none", ""), ("broken", "x"), ("ada", "pässe\0")):
            self.assertFalse(self.admits(name, password))

    def test_password_file_formats(self):
        digest = hashlib.sha256(b"myPassword").hexdigest()
        columns = {"^hashtype": "sha256", "^field_separator": ",", "^username_field": "3", "^password_field": 1}
        for settings, line in [
            (columns, f"{digest},x,ada"),
            ({"^filetype": "htdigest", "^realm": "r"}, "ada:r:" + hashlib.md5(b"ada:r:myPassword").hexdigest()),
            ({"^filetype": "htpasswd"}, "ada:$apr1$r31.....$HqJZimcKQFAMYayBlzkrA/"),
            ({"^filetype": "htpasswd"}, "ada:$2y$05$c4WoMPo3SXsafkva.HHa6uXQZWr7oboPiC2bT/r7q1BB8I2s0BRqC"),
        ]:
            self.start(settings)
            self.passwords.write_text(line)
            self.assertTrue(self.admits("ada", "myPassword"), line)
            self.assertFalse(self.admits("ada", line.rpartition(":")[2]), line)

    def test_missing_password_file_is_named_in_the_log(self):
        self.start({})
        self.passwords.unlink()
        self.assertFalse(self.admits())
        self.assertIn(str(self.passwords), self.log())

    def test_shared_secret(self):
        self.start(external_auth={"sharedsecret": {"anyone": [".*"]}}, sharedsecret=PASSWORD)
        self.assertEqual(self.verdict(kwargs=login("anyone", eauth="sharedsecret")), "sent")
        self.assertFalse(self.admits("anyone", "other", "sharedsecret"))
        self.assertFalse(self.admits(eauth="file"))

    def test_python_callables(self):
        async def with_groups(username, password):
            return Identity(["ops"]) if password == PASSWORD else None

        def broken(username, password):
            raise ValueError(password)

        checks = {"plain": lambda name, word: word == PASSWORD, "vague": lambda name, word: "no", "broken": broken}
        self.start(external_auth={name: {"ops%": ["test.*"]} for name in [*checks, "groups"]})
        for name, check in {**checks, "groups": with_groups, "unlisted": with_groups}.items():
            self.area.logins.add_backend(name, check)
        self.assertEqual([self.admits(eauth=name) for name in [*checks, "unlisted"]], [True, False, False, False])
        token = self.send("mk_token", **login(eauth="groups"))["token"]
        self.assertEqual(self.verdict(kwargs={"token": token}), "sent")
        self.assertEqual(self.verdict(kwargs=login(eauth="plain")), "AuthorizationError")
        self.assert_kept_secret(PASSWORD)

    def write_module(self, name, source):
        (self.root / "extmods/auth").mkdir(parents=True, exist_ok=True)
        (self.root / f"extmods/auth/{name}.py").write_text(textwrap.dedent(source))

    def test_site_module(self):
        self.write_module(
            "badge",
            """
            def auth(username, password):
                if username == "crash":
                    raise ValueError(password)
                return password == __opts__["badge_word"]

            def groups(username, **kwargs):
                return ["ops"]

            def process_acl(auth_list, opts=None):
                return auth_list + ["grains.items"]
            """,
        )
        self.start(external_auth={"badge": {"ops%": ["test.*"]}, "absent": {}}, badge_word=PASSWORD)
        verdicts = [self.verdict(fun=fun, kwargs=login(eauth="badge")) for fun in ("test.ping", "grains.items", "a.b")]
        self.assertEqual(verdicts, ["sent", "sent", "AuthorizationError"])
        self.assertFalse(self.admits("ada", "other", "badge"))
        self.assertFalse(self.admits("crash", eauth="badge"))
        self.assertFalse(self.admits(eauth="absent"))
        self.assert_kept_secret(PASSWORD)

    def test_eauth_acl_module(self):
        self.write_module("rota", "def acl(username): return ['pkg.*'] if username == 'ada' else 1 / 0")
        self.start({"*": ["test.*"]}, eauth_acl_module="rota")
        self.assertEqual(self.verdict(fun="pkg.list", kwargs=login()), "sent")
        self.assertEqual(self.verdict(kwargs=login()), "AuthorizationError")
        self.assertEqual(self.verdict(kwargs=login("bob")), "AuthenticationError")

    def test_a_missing_eauth_acl_module_lets_nobody_in(self):
        self.start({"*": ["test.*"]}, eauth_acl_module="gone")
        self.assertEqual(self.verdict(kwargs=login()), "AuthenticationError")

    def test_a_certificate_is_no_proof(self):
        """CVE-2024-38825."""
        self.assertIn("public certificate", str(self.assertRaises(ConfigError, self.start, external_auth={"pki": {}})))

    def test_mistakes_in_the_configuration(self):
        for options, cause in [
            ({"external_auth": {"file": {"ada": [".*"]}}}, "^filename"),
            ({"rights": {"^hashtpye": "md5"}}, "^hashtpye"),
            ({"external_auth": {"sharedsecret": {}}}, "needs the option sharedsecret"),
            ({"external_auth": {"ldap": {}}, "auth.ldap.binddn": "cn=fixed"}, "{{ username }}"),
            ({"publisher_acl_blacklist": {"module": ["cmd.*"]}}, "did you mean modules?"),
            ({"peer": {"*": ["test.ping"]}}, "write '.*'"),
            ({"tmaster": {"access": {"allow_from": ["example"]}}}, "10.0.0.0/8"),
        ]:
            self.assertIn(cause, str(self.assertRaises(ConfigError, self.configuration, **options)))


class ThrottleTests(LoginCase):
    def test_a_failure_takes_a_second(self):
        self.start({})
        pending = self.sending("mk_token", **login("nobody"))
        self.assertNoResult(pending)
        self.clock.advance(1)
        self.assertEqual(self.successResultOf(pending), "")

    def test_pause_for_one_name_from_one_address(self):
        self.start({}, tmaster=EVERYWHERE)
        for name in ("ada", "Ada", "ADA", "ada ", "ada"):
            self.assertFalse(self.admits(name, "wrong"))
        self.assertFalse(self.admits())
        self.assertIn("too many failed logins", self.audit()[-1]["reason"])
        self.assertTrue(self.admits("bob"))
        self.assertTrue(self.admits(address="192.0.2.1"))
        self.clock.advance(60)
        self.assertTrue(self.admits())

    def test_many_names_from_one_network(self):
        self.start({}, tmaster={**EVERYWHERE, "limits": {"login_failures": 1}})
        for number in range(10):
            self.admits(f"user{number}", address=f"2001:db8::{number}")
            self.admits(f"user{number}")
        self.assertFalse(self.admits(address="2001:db8::ff"))
        self.assertTrue(self.admits())

    def test_a_burst_counts_and_is_bounded(self):
        self.start(external_auth={"slow": {}})
        checks = []
        self.area.logins.add_backend("slow", lambda name, word: checks.append(Deferred()) or checks[-1])
        burst = [self.sending("mk_token", **login(eauth="slow")) for _ in range(MAX_WAITING_LOGINS)]
        self.failureResultOf(self.sending("mk_token", **login(eauth="slow")), LimitExceeded)
        for check in checks:
            check.callback(False)
        self.clock.pump([0] * MAX_WAITING_LOGINS + [1])
        self.assertEqual((len(checks), {self.successResultOf(each) for each in burst}), (5, {""}))
