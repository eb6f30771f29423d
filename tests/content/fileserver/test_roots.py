"""Every file command, on folders."""

import gzip
import hashlib
import os
import random

from tmaster.errors import BadMessage, ConfigError, LimitExceeded, TmasterError
from tmaster.fleet.events import Origin

from .site import SiteTestCase, write

LARGE = random.Random(1).randbytes(700_000)


class CommandTests(SiteTestCase):
    def test_small_file(self):
        write(self.root, {"web/init.sls": "nginx"})
        self.start()
        digest = {"hsum": hashlib.sha256(b"nginx").hexdigest(), "hash_type": "sha256"}
        status = list(os.stat(self.root / "web/init.sls"))
        self.assertEqual(
            self.ask("_file_find", path="web//./init.sls"),
            {"path": str(self.root / "web/init.sls"), "rel": "web/init.sls", "back": "roots", "stat": status},
        )
        self.assertEqual(self.ask("_file_hash", path="web/init.sls"), digest)
        self.assertEqual(self.ask("_file_hash_and_stat", path="web/init.sls")[0], digest)
        self.assertEqual(self.ask("_serve_file", path="web/init.sls", loc=2), {"data": b"inx", "dest": "web/init.sls"})

    def test_empty_file_has_a_destination_and_a_missing_one_has_none(self):
        write(self.root, {"empty": "", "folder/file": ""})
        self.start()
        self.assertEqual(self.ask("_serve_file", path="empty", loc=0, gzip=5), {"data": b"", "dest": "empty"})
        for path in ("missing", "folder", "empty/below", "x" * 300):
            self.assertHidden(path)
        self.assertEqual(self.ask("_file_hash_and_stat", path="missing"), ["", None])

    def test_large_file_in_chunks(self):
        write(self.root, {"large": LARGE})
        self.start(file_buffer_size=300_000, hash_type="md5")
        self.assertEqual(self.get("large"), LARGE)
        self.assertEqual(self.ask("_file_hash", path="large")["hsum"], hashlib.md5(LARGE).hexdigest())
        reply = self.ask("_serve_file", path="large", loc=300_000, gzip=1)
        self.assertEqual((gzip.decompress(reply["data"]), reply["gzip"]), (LARGE[300_000:600_000], 1))
        self.assertEqual(self.ask("_serve_file", path="large", loc=2**63)["data"], b"")

    def test_lists(self):
        write(self.root, {"web/a": "", "webmail.sls": "", "db/b": ""})
        (self.root / "web/empty").mkdir()
        (self.root / "web/link").symlink_to("a")
        self.start()
        self.assertEqual(self.ask("_file_list"), ["db/b", "web/a", "web/link", "webmail.sls"])
        self.assertEqual(self.ask("_file_list", prefix="/web/"), ["web/a", "web/link", "webmail.sls"])
        self.assertEqual(self.ask("_dir_list", prefix="w"), ["web", "web/empty"])
        self.assertEqual(self.ask("_file_list_emptydirs"), ["web/empty"])
        self.assertEqual(self.ask("_symlink_list"), {"web/link": "a"})
        self.assertEqual(self.ask("_symlink_list", prefix="db"), {})

    def test_environment_in_the_path_and_literal_paths(self):
        write(self.root, {"what?saltenv=dev": "literal"})
        dev = write(self.dir / "dev", {"what": "dev"})
        self.start(file_roots={"base": [str(self.root)], "dev": [str(dev)], 2024: str(dev)})
        self.assertEqual(self.get("what?saltenv=dev"), b"dev")
        self.assertEqual(self.get("|what?saltenv=dev"), b"literal")
        self.assertEqual(self.get("what", saltenv=2024), b"dev")
        self.assertEqual(self.ask("_file_envs"), ["base", "2024", "dev"])

    def test_names_that_are_not_utf8(self):
        write(self.root, {os.fsdecode(b"caf\xe9"): "latin", "café": "utf-8"})
        self.start()
        self.assertCountEqual(self.ask("_file_list"), [b"caf\xe9", "café"])
        self.assertEqual((self.get(b"caf\xe9"), self.get("café")), (b"latin", b"utf-8"))

    def test_malformed_requests(self):
        self.start()
        for load in ({}, {"path": ["a"]}, {"path": "a", "loc": -1}, {"path": "a", "gzip": 10}, {"path": "a" * 5000}):
            self.assertRaises(BadMessage, self.ask, "_serve_file", **load)
        self.assertRaises(BadMessage, self.ask, "_file_list", saltenv={})

    def test_master_opts(self):
        self.start(failhard=True, env_order=["dev"], nodegroups={"web": "web*"})
        short = {
            "file_roots": {"base": []},
            "top_file_merging_strategy": "merge",
            "env_order": ["dev"],
            "default_top": "base",
        }
        self.assertEqual(self.ask("_master_opts", env_only=True), short)
        whole = self.ask("_master_opts")
        self.assertEqual(len(whole), 16)
        self.assertEqual(
            (whole["failhard"], whole["state_top"], whole["nodegroups"]), (True, "top.sls", {"web": "web*"})
        )

    def test_reading_within_the_master(self):
        write(self.root, {"large": LARGE})
        self.start()
        server = self.area.server
        self.assertEqual(self.successResultOf(server.read("large", "base")), LARGE)
        self.assertIsNone(self.successResultOf(server.read("missing", "base")))
        self.failureResultOf(server.read("large", "base", limit=1000), LimitExceeded)
        self.assertEqual(self.successResultOf(server.envs(["-roots"])), [])
        self.failureResultOf(server.envs(["s3fs"]), TmasterError)


class OptionTests(SiteTestCase):
    def test_first_root_wins(self):
        write(self.root, {"both": "first"})
        second = write(self.dir / "second", {"only": "second"})
        (second / "both").symlink_to("only")
        self.start(file_roots={"base": [str(self.root), str(second)]})
        self.assertEqual((self.get("both"), self.get("only")), (b"first", b"second"))
        self.assertEqual((self.ask("_file_list"), self.ask("_symlink_list")), (["both", "only"], {}))

    def test_any_environment(self):
        write(self.dir, {"envs/qa/own": "qa", "states/shared": "shared"})
        self.start(file_roots={"__env__": [f"{self.dir}/envs/__env__", str(self.root)]})
        self.assertEqual(self.ask("_file_list", saltenv="qa"), ["own", "shared"])
        self.assertEqual(self.get("own", saltenv="qa"), b"qa")
        self.assertEqual(self.ask("_file_list", saltenv="feature/x"), ["shared"])

    def test_globs_are_expanded_again_at_each_rescan(self):
        write(self.dir, {"formulas/a/a.sls": ""})
        self.start(file_roots={"base": [f"{self.dir}/formulas/*"]})
        self.assertEqual(self.ask("_file_list"), ["a.sls"])
        write(self.dir, {"formulas/b/b.sls": ""})
        self.chore("file-rescan")
        self.assertEqual(self.ask("_file_list"), ["a.sls", "b.sls"])

    def test_ignore_rules(self):
        write(self.root, {"a.swp": "", "x/.git/config": "", "kept": "", "notes": ""})
        self.start(file_ignore_glob=["*.swp", "notes"], file_ignore_regex=r"/\.git($|/)")
        self.assertEqual((self.ask("_file_list"), self.ask("_dir_list")), (["kept"], ["x"]))
        for path in ("a.swp", "x/.git/config", "notes"):
            self.assertHidden(path)

    def link_out(self):
        write(self.dir, {"outside/file": "outside", "states/own": "own"})
        (self.root / "out").symlink_to(self.dir / "outside")
        (self.root / "in").symlink_to("own")

    def test_links_are_followed(self):
        self.link_out()
        self.start()
        self.assertEqual((self.get("out/file"), self.get("in")), (b"outside", b"own"))
        self.assertEqual(self.ask("_file_list"), ["in", "out/file", "own"])
        self.assertEqual(self.ask("_symlink_list"), {"in": "own"})

    def test_links_are_not_followed_out_of_the_root(self):
        self.link_out()
        self.start(fileserver_followsymlinks=False)
        self.assertHidden("out/file")
        self.assertEqual(self.get("in"), b"own")
        self.assertEqual(self.ask("_symlink_list"), {"in": "own", "out": str(self.dir / "outside")})

    def test_links_are_left_out_of_lists(self):
        self.link_out()
        self.start(fileserver_ignoresymlinks=True)
        self.assertEqual((self.ask("_file_list"), self.ask("_symlink_list")), (["out/file", "own"], {}))

    def test_link_to_a_sibling_of_the_root_is_listed_as_in_salt(self):
        write(self.dir, {"sibling": ""})
        (self.root / "link").symlink_to("../sibling")
        self.start()
        self.assertEqual(self.ask("_symlink_list"), {"link": "../sibling"})

    def test_link_called_serial_is_listed_as_a_file(self):
        write(self.root, {"file": ""})
        (self.root / "serial").symlink_to("file")
        self.start()
        self.assertEqual((self.ask("_file_list"), self.ask("_symlink_list")), (["file", "serial"], {}))

    def test_loops_and_dangling_links(self):
        write(self.root, {"a/file": ""})
        (self.root / "a/up").symlink_to("..")
        (self.root / "self").symlink_to("self")
        (self.root / "dangling").symlink_to("nowhere")
        self.start()
        self.assertEqual(self.ask("_file_list"), ["a/file", "dangling", "self"])
        self.assertEqual((self.get("self"), self.get("dangling")), (None, None))

    def test_events(self):
        write(self.root, {"edited": "", "removed": ""})
        self.start(fileserver_events=True)
        self.chore("file-rescan")
        os.utime(self.root / "edited", (1, 1))
        (self.root / "removed").rename(self.root / "added")
        self.chore("file-rescan")
        self.chore("file-rescan")
        self.assertEqual({event.tag for event in self.fired}, {"salt/fileserver/roots/update"})
        self.assertEqual([event.data["changed"] for event in self.fired], [True, True, False])
        names = {"added": "added", "changed": "edited", "removed": "removed"}
        self.assertEqual(self.fired[1].data["files"], {kind: [f"{self.root}/{name}"] for kind, name in names.items()})

    def test_reload(self):
        write(self.dir, {"states/file": "old", "new/file": "new", "new/more": ""})
        self.settle()
        self.start()
        self.assertEqual((self.get("file"), self.ask("_file_list")), (b"old", ["file"]))
        self.reload(file_roots={"base": [str(self.dir / "new")]})
        self.assertEqual((self.get("file"), self.ask("_file_list")), (b"new", ["file", "more"]))
        self.reload(file_roots={"base": [str(self.dir / "new")]}, file_ignore_glob=["file"])
        self.assertHidden("file")

    def test_mistakes(self):
        error = self.assertRaises(ConfigError, self.config, file_ignore_regex=["("])
        self.assertIn("not a regular expression", str(error))
        for name, reason in (("rots", "'rots' is none of roots"), ("svn", "svnfs needs Salt")):
            config = self.config(fileserver_backend=[name], tmaster={"salt_helper": {"enabled": False}})
            self.assertIn(reason, str(self.assertRaises(ConfigError, self.start, config)))

    def test_clearing_the_lists_clears_salts_too(self):
        salts = write(self.dir / "cache/file_lists/roots", {"base.p": ""}) / "base.p"
        self.start()
        for origin in (Origin.MINION, Origin.MASTER):
            self.assertTrue(salts.exists())
            self.events.fire("salt/run/1/new", {"fun": "runner.fileserver.clear_file_list_cache"}, origin)
        self.assertFalse(salts.exists())
