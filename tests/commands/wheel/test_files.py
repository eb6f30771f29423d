import stat

from tmaster.commands.wheel.config import ConfigWheel
from tmaster.config.loader import load_config
from tmaster.errors import TmasterError
from tmaster.runtime.threads import InlineThreads

from ..runners.calling import FunctionTestCase


class RootsTests(FunctionTestCase):
    def test_writing_finding_reading(self):
        self.start()
        for module, root in (("file_roots", self.master.states), ("pillar_roots", self.master.pillars)):
            file = root / "app/é.sls"
            self.assertEqual(self.wheel(f"{module}.write", "a: café", "app/é.sls"), f"Wrote data to file {file}")
            self.wheel(f"{module}.write", b"\0\xff", "blob")
            self.assertEqual(self.wheel(f"{module}.read", "app/é.sls"), [{str(file): "a: café"}])
            self.assertEqual(self.wheel(f"{module}.find", "blob"), [{str(root / "blob"): "bin"}])
            self.assertEqual(self.wheel(f"{module}.read", "blob") + self.wheel(f"{module}.find", "blob", "other"), [])
            tree = {"app": {"é.sls": "f"}, "blob": "f"}
            self.assertEqual(self.wheel(f"{module}.list_roots"), {"base": [{str(root): tree}]})
            self.assert_refused("no root number 1", "wheel", f"{module}.write", "a", "b", index=1)
            self.assert_refused("is a folder", "wheel", f"{module}.write", "a", "app")

    def test_a_rewritten_file_keeps_its_mode_and_pillar_stays_off_the_bus(self):
        self.start()
        file = self.master.pillars / "db.sls"
        file.touch(0o600)
        self.wheel("pillar_roots.write", "db: marker", "db.sls")
        self.assertEqual(self.wheel("pillar_roots.read", "db.sls"), [{str(file): "db: marker"}])
        self.assertEqual(stat.S_IMODE(file.stat().st_mode), 0o600)
        self.assertNotIn(b"marker", self.everything_written())

    def test_no_path_leaves_its_root(self):
        """CVE-2020-11652, CVE-2021-25282, CVE-2024-22232."""
        self.start()
        marker = self.folder / "srv/salt-other"
        marker.write_text("marker")
        for module, root in (("file_roots", self.master.states), ("pillar_roots", self.master.pillars)):
            (root / "link").symlink_to(marker)
            for path in ("../salt-other", str(marker), "a\0b", "link", "a/../../salt-other"):
                self.assert_refused("leaves its folder", "wheel", f"{module}.read", path)
                self.assert_refused("leaves its folder", "wheel", f"{module}.find", path)
                self.assert_refused("leaves its folder", "wheel", f"{module}.write", "changed", path)
        self.assertEqual(marker.read_text(), "marker")

    def test_a_root_that_holds_the_key_folder_does_not_open_it(self):
        self.start(pillar_roots={"base": [str(self.folder / "etc")]})
        self.assert_refused("master's own", "wheel", "pillar_roots.read", "salt/pki/master/master.pem")
        self.assert_refused("master's own", "wheel", "pillar_roots.write", "key", "salt/pki/master/minions/x")
        self.assertNotIn("master.pem", repr(self.wheel("pillar_roots.list_env")))


class ConfigTests(FunctionTestCase):
    def setUp(self):
        super().setUp()
        self.main = self.folder / "master"
        self.main.write_text("# Kept.\nid: boss\ntimeout: 5\n")
        config = load_config(self.main)
        self.module = ConfigWheel(lambda: config, InlineThreads())

    def test_changes_land_among_the_includes(self):
        written = self.successResultOf(self.module.update_config("site", {"timeout": 7, "failhard": True}))
        self.assertEqual(written, "Wrote site.conf")
        self.successResultOf(self.module.apply("timeout", 9))
        self.successResultOf(self.module.apply("keysize", 4096))
        opts = load_config(self.main).opts
        self.assertEqual((opts["timeout"], opts["failhard"], opts["keysize"]), (9, True, 4096))
        self.assertIn("# Kept.", self.main.read_text())

    def test_a_change_that_would_stop_the_master_is_taken_back(self):
        self.successResultOf(self.module.apply("keysize", 4096))
        for change in (self.module.apply("keysize", "big"), self.module.update_config("new", "ret_port: high")):
            self.assertIn("nothing was changed", self.failureResultOf(change, TmasterError).getErrorMessage())
        self.assertEqual(load_config(self.main).keys.keysize, 4096)

    def test_no_name_leaves_the_folder(self):
        """CVE-2020-11652, CVE-2021-25282."""
        for name in ("../x", str(self.folder / "x"), "a\0b", "sub/x"):
            self.failureResultOf(self.module.update_config(name, {"timeout": 7}), TmasterError)
        self.assertEqual(list(self.folder.rglob("*")), [self.main])
