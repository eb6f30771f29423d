"""What a minion must never get."""

import os

from tmaster.config.loader import load_config

from .site import SiteTestCase, write


class ConfinementTests(SiteTestCase):
    def test_paths_stay_in_the_root(self):
        """CVE-2024-22232, CVE-2020-11652."""
        write(self.dir, {"marker": "secret", "states-old/marker": "secret", "states/a/fine..txt": "fine"})
        self.start()
        for path in ("../marker", "a/../../marker", "|../marker", f"{self.dir}/marker", "../states-old/marker", "a\0"):
            self.assertHidden(path)
        self.assertEqual(self.ask("_file_list", prefix=".."), [])
        self.assertEqual(self.get("a/fine..txt"), b"fine")

    def test_sibling_with_the_roots_prefix_is_outside(self):
        """CVE-2024-22232."""
        write(self.dir, {"states-old/marker": "secret"})
        (self.root / "link").symlink_to("../states-old")
        self.start(fileserver_followsymlinks=False)
        self.assertHidden("link/marker")

    def test_environment_cannot_lead_elsewhere(self):
        """CVE-2024-22232."""
        write(self.dir, {"marker": "secret", "states/qa/marker": "qa"})
        self.start(file_roots={"__env__": [f"{self.root}/__env__"]})
        for env in ("..", "qa/../..", ".", "", "\0", "x" * 1000):
            self.assertHidden("marker", saltenv=env)
            self.assertEqual(self.ask("_file_list", saltenv=env), [])
        self.assertHidden("marker?saltenv=..")
        self.assertEqual(self.get("marker", saltenv="qa"), b"qa")

    def test_fifo_does_not_stall(self):
        """CVE-2025-22242."""
        os.mkfifo(self.root / "fifo")
        (self.root / "link").symlink_to("fifo")
        self.start()
        self.assertHidden("fifo")
        self.assertHidden("link")

    def test_masters_own_files_are_never_served(self):
        own = ["pki/master.pem", "cache/.root_key", "etc/master", "etc/master.d/a.conf", "etc/gpgkeys/key"]
        config = f"root_dir: {self.dir}\npki_dir: pki\ncachedir: cache\nfile_roots: {{base: [{self.root}, {self.dir}]}}"
        write(self.dir, {**dict.fromkeys(own, "secret: 1"), "etc/master": config, "etc/notes": "plain"})
        (self.root / "all").symlink_to(self.dir)
        (self.root / "keys").symlink_to(self.dir / "pki")
        (self.root / "key").symlink_to(self.dir / "pki/master.pem")
        (self.root / "environ").symlink_to("/proc/self/environ")
        self.start(load_config(self.dir / "etc"))
        for path in (*own, *(f"all/{path}" for path in own), "keys/master.pem", "key", "environ"):
            self.assertHidden(path)
        self.assertEqual(self.get("all/etc/notes"), b"plain")
        self.assertLogged("private to the master")

    def test_root_that_is_a_link_to_the_keys(self):
        write(self.dir, {"pki/master.pem": "secret"})
        (self.dir / "flipped").symlink_to("pki")
        self.start(file_roots={"base": [str(self.dir / "flipped")]})
        self.assertHidden("master.pem")

    def test_root_that_is_configured_inside_the_cache(self):
        write(self.dir, {"cache/built/file": "meant", "cache/.root_key": "secret"})
        (self.dir / "cache/built/key").symlink_to("../.root_key")
        self.start(file_roots={"base": [str(self.dir / "cache/built")]})
        self.assertEqual(self.get("file"), b"meant")
        self.assertHidden("key")


class EnvironmentRuleTests(SiteTestCase):
    def test_minions_read_only_their_environments(self):
        write(self.dir, {"states/file": "base", "prod/file": "prod"})
        roots = {"base": [str(self.root)], "prod": [str(self.dir / "prod")]}
        self.start(file_roots=roots, tmaster={"environments": {"dev*": "base", "web*": ["base", "pro?"]}})
        self.assertEqual(self.get("file", saltenv="prod", minion="web1"), b"prod")
        self.assertEqual(self.get("file", minion="dev1"), b"base")
        self.assertHidden("file", saltenv="prod", minion="dev1")
        self.assertHidden("file?saltenv=prod", minion="dev1")
        self.assertHidden("file", minion="stranger")
        self.assertEqual(self.ask("_file_envs", minion="dev1"), ["base"])
        self.assertEqual(self.ask("_master_opts", minion="dev1")["file_roots"], {"base": []})
        self.assertLogged("'dev1' may not read the environment 'prod'")
        self.reload(file_roots=roots)
        self.assertEqual(self.get("file", saltenv="prod", minion="dev1"), b"prod")
