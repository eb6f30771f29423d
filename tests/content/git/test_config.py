"""Mistakes in the list of remotes."""

from tmaster.config.loader import load_config
from tmaster.errors import ConfigError

from ..fileserver.site import SiteTestCase, write


class RemoteTests(SiteTestCase):
    def problem(self, text):
        write(self.dir, {"master": text})
        [problem] = self.assertRaises(ConfigError, load_config, self.dir / "master").problems
        return problem

    def test_unknown_option_has_its_line(self):
        problem = self.problem("gitfs_remotes:\n  - /srv/a\n  - /srv/b:\n    - root: x\n    - mount: y\n")
        self.assertEqual(problem.line, 5)
        self.assertIn("mountpoint", problem.message)

    def test_addresses_cannot_be_options_or_commands(self):
        """CVE-2020-16846, CVE-2021-3197."""
        for url in ("--upload-pack=x", "-oProxyCommand=x:y", "ext::sh -c x", "ftp://host/x", "relative", ""):
            self.assertRaises(ConfigError, self.config, gitfs_remotes=[url])
        self.assertRaises(ConfigError, self.config, gitfs_refspecs=["--upload-pack=x"])
        urls = ["git@host:a/b.git", "ssh://git@host:2222/b", "git+ssh://host/b", "https://host/b", "/srv/my states"]
        remotes = self.config(gitfs_remotes=urls).git.file_remotes()
        self.assertEqual([remote.source.scheme for remote in remotes], ["ssh", "ssh", "ssh", "https", "file"])

    def test_password_over_plain_http_needs_consent(self):
        text = "gitfs_user: me\ngitfs_password: hunter2\ngitfs_remotes:\n  - http://host/a\n"
        self.assertIn("insecure_auth", self.problem(text).message)
        write(self.dir, {"master": text + "gitfs_insecure_auth: true"})
        self.assertNotIn("hunter2", repr(load_config(self.dir / "master").git.file_remotes()))

    def test_credentials_stay_out_of_messages(self):
        """CVE-2021-25284."""
        self.assertNotIn("hunter2", str(self.problem("gitfs_remotes:\n  - https://me:hunter2@host/a:\n    - x: y\n")))

    def test_a_slash_in_the_password_is_refused_and_not_shown(self):
        problem = self.problem("gitfs_remotes:\n  - https://me:hunter/two@host/a\n")
        self.assertIn("%2F", problem.message)
        self.assertNotRegex(str(problem), "hunter|two")
        write(self.dir, {"master": "gitfs_remotes:\n  - https://host:8443/a@b\n"})
        self.assertEqual(load_config(self.dir / "master").git.file_remotes()[0].id, "https://host:8443/a@b")

    def test_pillar_remotes(self):
        self.assertIn("__env__", self.problem("ext_pillar:\n  - git:\n    - dev /srv/a:\n      - base: x\n").message)
        self.assertEqual(self.problem("ext_pillar:\n  - git:\n    - /srv/a:\n      - root: ../x\n").line, 4)
