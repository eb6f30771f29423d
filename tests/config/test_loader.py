import os
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tmaster.config.changes import compare
from tmaster.config.loader import config_from_mapping, load_config
from tmaster.config.paths import read_opts
from tmaster.errors import ConfigError

from .support import folder_with


class LoaderCase(SynchronousTestCase):
    def load(self, master, **others):
        self.folder = folder_with(self, {"master": master, **others})
        return load_config(self.folder)

    def errors(self, master, **others):
        return self.relative(self.assertRaises(ConfigError, self.load, master, **others).problems)

    def relative(self, problems):
        return [str(problem).replace(f"{self.folder}/", "") for problem in problems]


class FileTests(LoaderCase):
    def test_a_file_or_its_folder(self):
        by_folder = self.load("id: one")
        self.assertEqual(by_folder, load_config(self.folder / "master"))
        self.assertEqual((by_folder.process.id, by_folder.source), ("one", self.folder / "master"))

    def test_the_environment_names_the_default(self):
        self.patch(os, "environ", {"SALT_CONFIG_DIR": str(folder_with(self, {"master": "id: one"}))})
        self.assertEqual(load_config().process.id, "one")

    def test_a_missing_file_is_an_error_unless_there_are_includes(self):
        self.assertIn("No such file", str(self.assertRaises(ConfigError, load_config, folder_with(self, {}))))
        self.assertEqual(load_config(folder_with(self, {"master.d/a.conf": "id: one"})).process.id, "one")

    def test_a_fifo_does_not_block(self):
        fifo = folder_with(self, {}) / "master"
        os.mkfifo(fifo)
        self.assertIn("not a regular file", str(self.assertRaises(ConfigError, load_config, fifo)))

    def test_includes_merge_with_each_other_and_replace_the_main_file(self):
        config = self.load(
            "site: {main: 1}\nlast: main\ninclude: extra/*",
            **{
                "master.d/a.conf": "site: {list: [1, 2], value: a}\nlast: a\nschedule: {job: {seconds: 1}}",
                "master.d/b.conf": "site: {list: [2, 3], value: b}",
                "master.d/c.conf.bak": "site: ignored",
                "extra/one": "last: one\ninclude: ../nested",
                "nested": "last: nested",
                "master.d/z.conf": "schedule: {job: {function: test.arg, hours: 1}}",
            },
        )
        self.assertEqual(config.opts["site"], {"list": [1, 2, 3], "value": "b"})
        self.assertEqual(config.opts["last"], "nested")
        self.assertEqual(config.opts["schedule"], {"job": {"function": "test.arg", "hours": 1}})
        self.assertEqual(len(config.files_read), 6)

    def test_an_include_replaces_our_options_one_by_one(self):
        main = "tmaster:\n pillar: {pinned_grains: [role]}\n environments: {a: [x]}\n limits: {login_pause: 9}"
        later = "tmaster:\n environments: {b: [y]}\n limits: {login_failures: 2}\n pillar:\n"
        for name, prefix in (("master.d/a.conf", ""), ("extra", "include: extra\n")):
            config = self.load(prefix + main, **{name: later, "master.d/b.conf": "tmaster:\n# web: {}"})
            self.assertEqual(config.pillar.pinned_grains, ("role",))
            self.assertEqual((config.access.login_pause, config.access.login_failures), (9, 2))
            self.assertEqual((config.files.environments.rules, config.warnings), ((("b", ("y",)),), ()))

    def test_an_empty_key_that_erases_a_value_gets_a_warning(self):
        config = self.load(
            "\npublisher_acl_blacklist: {users: [eve]}", **{"master.d/a.conf": "publisher_acl_blacklist:"}
        )
        self.assertEqual(
            self.relative(config.warnings),
            ["master.d/a.conf:1: publisher_acl_blacklist: is empty, which erases the value at master:2"],
        )
        self.assertEqual(self.load("peer:", **{"master.d/a.conf": "peer: {a: [b]}\nsudo_acl:"}).warnings, ())

    def test_an_empty_setting_within_an_option_takes_its_default(self):
        form = (
            "gitfs_remotes: [/a: [{}]]\ntransport_opts: {{tcp: {{ret_port: 1, publish_port: 2, {}}}}}\n"
            "external_auth: {{file: {{^filename: /f, {}}}}}\njinja_env: {{{}}}\ntmaster: {{audit: {{{}}}}}"
        )
        empty = self.load(form.format("ssl_verify: ", "interface: ", "^hashtype: ", "block_start_string: ", "file: "))
        clean = self.load(form.format(*[""] * 5))
        for section in ("git", "network", "access", "pillar"):
            self.assertEqual(getattr(empty, section), getattr(clean, section))

    def test_a_written_null_is_meant(self):
        self.assertIsNone(self.load("tmaster: {audit: {file: null}}").access.audit_file)
        main = "autosign_file: /a\ntmaster: {web: {port: 8000}}"
        config = self.load(main, **{"master.d/a.conf": "autosign_file: null\ntmaster: {web: ~}"})
        self.assertEqual((config.keys.autosign_file, config.web.port, config.warnings), (None, None, ()))

    def test_a_login_in_a_key_stays_out_of_a_warning(self):
        form = "gitfs_remotes:\n  https://u:SECRET@h/r: {}"
        [warning] = self.load(form.format("[root: a]"), **{"master.d/a.conf": form.format("")}).warnings
        self.assertNotIn("SECRET", str(warning))

    def test_digits_that_do_not_matter_get_no_warning(self):
        main = "schedule: {a: {function: test.arg, hours: 0.50, seconds: 86_400}}\nnodegroups: {a: [007]}"
        self.assertEqual(self.load(main, **{"master.d/a.conf": "nodegroups: {b: [x]}"}).warnings, ())
        self.assertEqual(len(self.load(main).warnings), 1)

    def test_a_quoted_false_switches_off(self):
        config = self.load("state_aggregate: 'false'\nssl: 'False'\ntmaster: {audit: {file: 'false'}}")
        self.assertEqual((config.files.state_aggregate, config.network.ssl), (False, None))
        self.assertIsNone(config.access.audit_file)
        config = self.load("state_aggregate: [pkg]\nsharedsecret: 'false'")
        self.assertEqual((config.files.state_aggregate, config.access.sharedsecret), (["pkg"], "false"))

    def test_text_that_loses_digits_gets_a_warning_without_the_value(self):
        config = self.load("gitfs_base: 1.10\nsharedsecret: 007123\nfile_roots:\n  a: [/a]\n  2.20: [/b]")
        warnings = self.relative(config.warnings)
        self.assertEqual([one.split(": ")[0] for one in warnings], ["master:1", "master:2", "master:5"])
        self.assertIn("put it in quotes", warnings[0])
        self.assertNotIn("7123", warnings[1])
        self.assertEqual(self.load("gitfs_base: 1.1\ntimeout: 1.50\nsite: 007\ngitfs_root: '1.10'").warnings, ())

    def test_a_circle_of_includes(self):
        self.assertEqual(
            self.errors("include: a", a="include: master"), ["a:1: include: master is included in a circle"]
        )

    def test_an_include_that_matches_nothing(self):
        self.assertEqual(self.relative(self.load("include: a").warnings), ["master:1: include: 'a' matches no file"])

    def test_all_mistakes_come_together_with_file_and_line(self):
        errors = self.errors(
            "loop_interval: soon\n\nlog_granular_levels:\n  a: info\n  b: loud\nmax_open_files: 10",
            **{"master.d/a.conf": "a:\n\tb: 1", "master.d/b.conf": "# note\nmax_open_files: [1]"},
        )
        self.assertEqual(
            [error.split(": ")[:2] for error in errors],
            [
                ["master:1", "loop_interval"],
                ["master:5", "log_granular_levels.b"],
                ["master.d/a.conf:2", "a tab is used where YAML needs spaces"],
                ["master.d/b.conf:2", "max_open_files"],
            ],
        )

    def test_a_list_item_is_found_in_the_file_that_added_it(self):
        files = {"master.d/a.conf": "file_roots: {base: [/a]}", "master.d/b.conf": "file_roots:\n base:\n - /b\n - {}"}
        [error] = self.errors("", **files)
        self.assertIn("master.d/b.conf:4: file_roots.base[2]: ", error)

    def test_as_people_save_it(self):
        clean = self.load("id: café\nloop_interval: 5\nverify_env: false\n")
        saved = self.load(
            "\ufeffid: café  \r\nloop_interval: '5'\r\nmax_open_files:\r\ntmaster:\r\nverify_env: 'False'"
        )
        self.assertEqual(saved.process, clean.process)
        self.assertEqual(saved.opts["max_open_files"], 100000)

    def test_indenting_with_no_break_spaces(self):
        self.assertRegex(self.errors("publisher_acl_blacklist:\n\xa0\xa0users: [eve]")[0], "^master:2: .*no-break")

    def test_a_file_that_is_not_a_map(self):
        self.assertIn("space after the colon", self.errors("interface:127.0.0.1")[0])


class DerivedValueTests(LoaderCase):
    def test_root_dir(self):
        opts = config_from_mapping({"root_dir": Path("/r"), "pki_dir": "/r/pki", "cachedir": "/rest/of/it"}).opts
        self.assertEqual(
            [opts[name] for name in ("pki_dir", "cachedir", "token_dir", "log_file")],
            ["/r/pki", "/r/rest/of/it", "/r/rest/of/it/tokens", "/r/var/log/salt/master"],
        )
        self.assertEqual(opts["file_roots"]["base"][0], "/srv/salt")

    def test_a_log_url_is_not_put_under_root_dir(self):
        config = config_from_mapping({"root_dir": "/r", "log_file": "udp://127.0.0.1:10514/LOG_DAEMON"})
        self.assertEqual(config.logs.log_file, ("udp", ("127.0.0.1", 10514), "daemon"))

    def test_a_long_sock_dir_moves_into_cachedir(self):
        for length, expected in ((12, "/" + "s" * 11), (13, "/c/.salt-unix")):
            config = config_from_mapping({"cachedir": "/c", "sock_dir": "/".ljust(length, "s")})
            self.assertEqual(config.process.sock_dir, Path(expected))

    def test_the_default_id_follows_a_minion_on_the_same_host(self):
        root = folder_with(self, {"etc/salt/minion_id": "\ufeffbox\r\n"})
        self.assertEqual(config_from_mapping({"root_dir": root}).process.id, "box_master")
        self.assertEqual(config_from_mapping({"root_dir": root, "append_domain": "lan"}).process.id, "box.lan_master")

    def test_a_quoted_true_does_not_open_the_door(self):
        config = self.load("auto_accept: 'True'\nopen_mode: 1")
        self.assertEqual((config.opts["auto_accept"], config.opts["open_mode"]), (False, False))
        self.assertIn("master:1: auto_accept: is off", self.relative(config.warnings)[0])

    def test_opts_give_the_same_configuration_again(self):
        config = self.load("root_dir: /r\nloop_interval: 5\nuser: salt")
        again = config_from_mapping(config.opts)
        self.assertEqual(compare(config, again), compare(config, config))
        self.assertEqual(again.warnings, ())

    def test_read_opts_bears_with_a_bad_value(self):
        opts = read_opts(folder_with(self, {"master": "root_dir: /r\nloop_interval: soon"}))
        self.assertEqual(opts["sock_dir"], "/r/var/run/salt/master")


class NameTests(LoaderCase):
    def test_a_misspelt_salt_option_gets_a_suggestion(self):
        [warning] = self.relative(self.load("my_site_setting: 1\nfile_root: {}").warnings)
        self.assertRegex(warning, r"^master:2: file_root: .* did you mean file_roots\?")

    def test_an_unknown_option_of_ours_is_an_error(self):
        [error] = self.errors("tmaster:\n  limit: {}")
        self.assertEqual(error, "master:2: tmaster.limit: no such option; did you mean limits?")
        self.assertIn("expected a map", self.errors("tmaster: 1")[0])
        self.assertIn("nested maps", self.errors("tmaster.web.port: 1")[0])

    def test_an_option_of_ours_at_the_top_gets_its_place(self):
        for line, place in (
            ("autosign_from: [10.0.0.0/8]", "tmaster.keys.autosign_from"),
            ("web: {port: 1}", "tmaster.web"),
            ("web.port: 1", "tmaster.web.port"),
            ("environments: {a: b}", "tmaster.environments"),
        ):
            [warning] = self.relative(self.load(line).warnings)
            self.assertTrue(warning.endswith(f"has no effect here; did you mean {place}?"), warning)
        self.assertEqual(self.load("host: a\nweb: {colour: red}").warnings, ())

    def test_a_misspelt_setting_within_an_option_gets_a_suggestion(self):
        for line, meant in (
            ("ssl: {certfle: /a}", "certfile"),
            ("transport_opts: {tcp: {retport: 1}}", "ret_port"),
            ("gitfs_remotes: [/a: [mountpont: b]]", "mountpoint"),
            ("external_auth: {file: {^filname: /a}}", "^filename"),
            ("jinja_env: {trim_block: true}", "trim_blocks"),
            ("publisher_acl_blacklist: {user: [eve]}", "users"),
            ("schedule: {a: {function: test.arg, second: 5}}", "seconds"),
        ):
            self.assertIn(f"did you mean {meant}?", self.errors(line)[0])
        config = self.load("schedule:\n  a:\n    function: test.arg\n    days: 1\n    kwarg: {}")
        self.assertRegex(self.relative(config.warnings)[0], r"^master:5: schedule.a.kwarg: .*did you mean kwargs\?")

    def test_options_that_are_not_honoured(self):
        self.assertEqual(self.load("worker_threads: 50\nssh_user: a\ndiscovery: false\nfips_mode:").warnings, ())
        self.assertIn("master:1: discovery: tmaster does not", self.relative(self.load("discovery: true").warnings)[0])
        self.assertIn("will not start", self.errors("keys.cache_driver: mmap_key")[0])
        self.assertIn("will not start", self.errors("disable_runners: [salt]")[0])
        self.assertIn("use_yamlloader_old: tmaster does not", str(self.load("use_yamlloader_old: true").warnings[0]))

    def test_an_option_that_makes_no_difference_is_noted_and_another_programs_is_not(self):
        config = self.load("worker_threads: 50\nssh_user: a\nfips_mode: true\ncache_sreqs: true")
        self.assertEqual((config.warnings, [note.line for note in config.notes]), ((), [1]))


class SdbTests(LoaderCase):
    def test_the_env_and_yaml_drivers(self):
        self.patch(os, "environ", {"SECONDS": "7"})
        secrets = folder_with(self, {"a": "x: {y: [one], z: 1}", "b": "x: {y: [two]}"})
        config = self.load(
            f"e: {{driver: env}}\nf: {{driver: yaml, files: [{secrets}/a, {secrets}/b]}}\n"
            "loop_interval: sdb://e/SECONDS\nid: sdb://f/x:y:0\nsite: [sdb://f/x:z, sdb://e/UNSET]"
        )
        self.assertEqual((config.process.loop_interval, config.process.id, config.opts["site"]), (7, "two", [1, None]))

    def test_a_reference_is_never_taken_for_the_value(self):
        vault = "v: {driver: vault}\ntmaster: {salt_helper: {enabled: false}}\n"
        self.assertIn(
            "id: only Salt can look this up, and the Salt helper is off", self.errors(vault + "id: sdb://v/x")[0]
        )
        self.assertIn("it failed", self.errors(vault.replace("enabled: false", "python: 'false'") + "id: sdb://v/x")[0])
        self.assertIn("profile 'nowhere'", self.errors("id: sdb://nowhere/x")[0])
        self.assertEqual(len(self.load(vault + "site: sdb://v/x").warnings), 1)


class ChangesTests(SynchronousTestCase):
    def test_changes_are_sorted_by_whether_a_reload_applies_them(self):
        old = config_from_mapping({"loop_interval": 5})
        new = config_from_mapping({"loop_interval": "5", "log_level": "debug", "cachedir": "/var/cache/other", "a": 1})
        changes = compare(old, new)
        self.assertEqual((changes.applied, changes.need_restart), (("log_level",), ("cachedir",)))
