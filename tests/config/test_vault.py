"""The option `vault`, and the paths that are built for it. The interop group `vault` has a real server."""

from twisted.trial.unittest import SynchronousTestCase

from tmaster.config.loader import config_from_mapping
from tmaster.config.vault.errors import VaultRefusal
from tmaster.config.vault.kv import quoted
from tmaster.errors import ConfigError, LimitExceeded
from tmaster.sansio.placeholders import expand


def settings(**vault):
    return config_from_mapping({"id": "m", "vault": vault}).vault.vault


class VaultOptionTests(SynchronousTestCase):
    def test_the_flat_form_of_3006_reads_like_the_nested_one(self):
        flat = settings(url="http://v", role_name="r", auth={"token": "t", "uses": "5", "ttl": "2m"}, policies=["p"])
        issue = {"token": {"role_name": "r", "params": {"num_uses": 5, "explicit_max_ttl": 120}}}
        nested = settings(server={"url": "http://v"}, auth={"token": "t"}, issue=issue, policies={"assign": ["p"]})
        for name in ("server", "issue", "policies"):
            self.assertEqual(flat[name], nested[name])

    def test_a_mistake_names_its_place_and_no_token_shows(self):
        with self.assertRaises(ConfigError) as raised:
            settings(server={"url": "vault:8200"}, auth={"token": "hush"})
        self.assertIn("vault.server.url", str(raised.exception))
        self.assertNotIn("hush", repr(settings(server={"url": "http://v"}, auth={"token": "hush"})))


class PathTests(SynchronousTestCase):
    def test_what_a_minion_reports_cannot_lead_to_another_secret(self):
        self.assertEqual(quoted("/a//b?version=1#%2e"), "a/b%3Fversion%3D1%23%252e")
        self.assertRaises(VaultRefusal, quoted, "minions/web/../db")
        values = {"grains": {"roles": ["a", "{pillar[x]}"]}, "pillar": {"x": "secret"}}
        self.assertEqual(expand("r/{grains[roles]}", values), ["r/a", "r/{pillar[x]}"])

    def test_an_absent_value_gives_no_path_and_too_many_are_refused(self):
        self.assertEqual(expand("{pillar[absent]}", {"pillar": {}}), [])
        self.assertRaises(LimitExceeded, expand, "{a}/{b}", {"a": list(range(100)), "b": list(range(100))})
