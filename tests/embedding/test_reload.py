"""A reload applies all that can change live, or nothing."""

import json

from tmaster.app.wiring import files
from tmaster.client import CallFailed, NoMinions, Order
from tmaster.errors import ConfigError, StorageError

from .support import QUICK, EmbeddedCase


class ReloadTests(EmbeddedCase):
    def setUp(self):
        self.start(nodegroups={"front": "L@db"}, reactor=[])
        self.web = self.master.enrol("web")

    def reload(self, **options):
        return self.service.reload(self.master.config | options)

    def front(self):
        try:
            return self.wait(self.service.publish(Order("front", "test.ping", target_type="nodegroup"))).minions
        except NoMinions:
            return []

    def refused(self, **options):
        """Beside a sound change, which must not be applied either."""
        before = self.service.config
        groups = {"front": "L@web"} | options.pop("nodegroups", {})
        message = self.refusal(ConfigError, self.reload(nodegroups=groups, **options))
        self.assertIs(self.service.config, before)
        self.assertEqual(self.front(), [])
        return message

    def test_a_change_applies_with_no_new_sign_in(self):
        changes = self.wait(self.reload(nodegroups={"front": "L@web"}))
        self.assertEqual((changes.applied, changes.need_restart), (("nodegroups",), ()))
        self.assertEqual((self.front(), self.web.sign_ins), (["web"], 1))
        self.assertEqual(self.audited()[0]["action"], "reload")

    def test_the_file_is_read_again(self):
        self.assertIn("not configured from a file", self.refusal(ConfigError, self.service.reload()))
        file = self.master.folder / "master"
        file.write_text(json.dumps(self.master.config))
        self.wait(self.service.reload(file))
        file.write_text(json.dumps(self.master.config | {"timeout": 9, "ret_port": 1}))
        outcome = self.wait(self.service.runner("master.reload"))
        self.assertEqual(outcome, {"applied": ["timeout"], "needs_restart": ["ret_port"]})
        file.unlink()
        self.assertIn(str(file), self.refusal(CallFailed, self.service.runner("master.reload")))

    def test_what_loading_finds_is_refused(self):
        self.assertIn("timeout", self.refused(timeout="soon"))

    def test_what_only_an_area_finds_is_refused(self):
        self.assertIn("itself", self.refused(nodegroups={"loop": "N@loop"}))
        self.assertIn("absent.yaml", self.refused(reactor=str(self.master.folder / "absent.yaml")))
        self.assertIn("absent.crt", self.refused(ssl={"certfile": str(self.master.folder / "absent.crt")}))
        pinned = QUICK | {"pillar": {"pinned_grains": ["role"]}}
        self.assertIn("minion_data_cache", self.refused(tmaster=pinned, minion_data_cache=False))
        self.patch(files.importlib.util, "find_spec", lambda name: None)
        self.assertIn("pygit2", self.refused(fileserver_backend=["gitfs"], gitfs_remotes=["file:///absent"]))

    def test_a_live_option_cannot_lean_on_one_that_needs_a_restart(self):
        self.master.config["minion_data_cache"] = False
        self.master.restart()
        self.service = self.master.service
        pinned = QUICK | {"pillar": {"pinned_grains": ["role"]}}
        self.assertIn("minion_data_cache", self.refused(tmaster=pinned, minion_data_cache=True))

    def test_a_fault_that_the_master_started_with_bars_no_reload(self):
        self.master.config["nodegroups"] = {"loop": "N@loop"}
        self.master.restart()
        self.service = self.master.service
        self.assertEqual(self.wait(self.reload(timeout=9)).applied, ("timeout",))

    def test_a_reloader_that_fails_undoes_the_others(self):
        def fail(config):
            if config is not self.service.config:
                raise StorageError("the disk is full")

        self.service.on_reload(fail)
        self.assertEqual(self.refused(), "the disk is full")

    def test_a_setting_that_needs_a_restart_is_named_each_time_and_shows_nowhere(self):
        limits = QUICK | {"limits": {"request_bytes": 1_000_000}, "access": {"allow_from": ["127.0.0.9"]}}
        for applied in (("tmaster.access.allow_from",), ()):
            changes = self.wait(self.reload(hash_type="sha512", tmaster=limits))
            self.assertEqual(changes.applied, applied)
            self.assertEqual(changes.need_restart, ("hash_type", "tmaster.limits.request_bytes"))
        self.assertIn("need a restart: hash_type", self.log())
        self.assertEqual(self.wait(self.service.runner("config.get", "hash_type")), "sha256")
        self.assertEqual(self.service.config.opts["tmaster"]["limits"], {})
        self.assertEqual(self.wait(self.reload(tmaster=QUICK)).need_restart, ())

    def test_the_keys_in_use_stay_private_when_pki_dir_is_to_move(self):
        (self.pki.parent / "public").write_text("served")
        self.wait(self.reload(pki_dir="elsewhere", file_roots={"base": [str(self.pki.parent)]}))
        self.assertEqual(self.wait(self.web.request("_file_list", saltenv="base")), ["public"])
