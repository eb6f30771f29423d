"""No answer is stale, and an unchanged one costs no thread."""

import errno
import hashlib
import os
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.internet.defer import Deferred

from tmaster.content.fileserver import finder, roots, scan, witness
from tmaster.errors import StorageError
from tmaster.runtime.watcher import Watcher

from .site import SiteTestCase, write


def next_tick(path):
    """Stands in for the time that passes between two edits."""
    os.utime(path, ns=(0, os.stat(path).st_mtime_ns + 1))


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


class FreshnessTests(SiteTestCase):
    def test_unchanged_answers_come_from_memory(self):
        write(self.root, {"a/file": "text"})
        self.settle()
        self.start(
            file_roots={"base": [str(self.dir / "absent"), str(self.root), str(write(self.dir / "b", {"b": ""}))]}
        )
        for _ in range(2):
            self.threads.hops = 0
            self.assertEqual(
                (self.get("a/file"), self.get("no"), self.ask("_file_list")), (b"text", None, ["a/file", "b"])
            )
        self.assertEqual(self.threads.hops, 0)

    def test_a_file_that_comes_and_goes_between_repeated_questions(self):
        self.settle()
        self.start()
        for is_there in (False, True, False):
            (self.root / "a").write_text("x") if is_there else (self.root / "a").unlink(missing_ok=True)
            self.assertEqual([bool(self.ask("_file_hash", path="a")) for _ in range(3)], [is_there] * 3)

    def test_only_the_folder_that_has_changed_is_read_again(self):
        self.settle()
        write(self.root, {"a/x": "", "b/x": ""})
        self.start()
        self.ask("_file_list")
        read, entries_of = [], scan.entries_of
        self.patch(scan, "entries_of", lambda path: read.append(path) or entries_of(path))
        write(self.root, {"b/y": ""})
        self.assertEqual((self.ask("_file_list"), read), (["a/x", "b/x", "b/y"], [str(self.root / "b")]))

    def test_edit_that_keeps_size_and_time(self):
        self.start()
        for text in ("one", "two", "six"):
            write(self.root, {"file": text})
            os.utime(self.root / "file", (1, 1))
            self.assertEqual(self.get("file"), text.encode())

    def test_edit_through_a_hard_link_or_behind_a_link(self):
        write(self.dir, {"outside": "old"})
        os.link(self.dir / "outside", self.root / "hard")
        (self.root / "soft").symlink_to("../outside")
        self.settle()
        self.start()
        self.assertEqual((self.get("hard"), self.get("soft")), (b"old", b"old"))
        write(self.dir, {"outside": "newer"})
        self.assertEqual((self.get("hard"), self.get("soft")), (b"newer", b"newer"))

    def test_root_that_appears_and_is_flipped(self):
        write(self.dir, {"v1/salt/file": "1", "v2/salt/file": "2", "v2/salt/new": ""})
        self.settle()
        self.start(file_roots={"base": [f"{self.dir}/current/salt"]})
        self.assertEqual((self.get("file"), self.ask("_file_list")), (None, []))
        for version, content, names in (("v1", b"1", ["file"]), ("v2", b"2", ["file", "new"])):
            (self.dir / "next").symlink_to(version)
            (self.dir / "next").replace(self.dir / "current")
            self.assertEqual((self.get("file"), self.ask("_file_list")), (content, names))

    def test_target_of_a_link_that_appears_later(self):
        (self.root / "formula").symlink_to(self.dir / "later")
        self.settle()
        self.start()
        self.assertEqual(self.ask("_file_list"), ["formula"])
        write(self.dir, {"later/init.sls": ""})
        self.assertEqual(self.ask("_file_list"), ["formula/init.sls"])
        write(self.dir, {"later/more.sls": ""})
        next_tick(self.dir / "later")
        self.assertEqual(self.ask("_file_list"), ["formula/init.sls", "formula/more.sls"])

    def test_without_watches(self):
        self.patch(Watcher, "watch", lambda self, folder, listener: None)
        write(self.root, {"a/one": ""})
        self.settle()
        self.start()
        self.assertEqual(self.ask("_file_list"), ["a/one"])
        write(self.root, {"a/two": ""})
        next_tick(self.root / "a")
        self.assertEqual(self.ask("_file_list"), ["a/one", "a/two"])
        self.assertLogged("max_user_watches")

    def test_network_file_systems_are_left_to_threads(self):
        device = os.stat(self.root).st_dev
        write(self.dir, {"mounts": f"1 0 {os.major(device)}:{os.minor(device)} / /srv rw - nfs4 nas:/srv rw\n"})
        self.patch(witness.Mounts.__init__, "__defaults__", (str(self.dir / "mounts"),))
        self.settle()
        self.start()
        for _ in range(2):
            self.threads.hops = 0
            self.assertEqual((self.get("file"), self.ask("_file_list")), (None, []))
        self.assertEqual(self.threads.hops, 2)

    def test_request_does_not_settle_for_a_walk_that_began_before_it(self):
        self.start()
        self.ask("_file_list")
        write(self.root, {"first": ""})
        run, gate = self.threads.run, Deferred()

        def slowly(*args):
            self.threads.run, result = run, run(*args)
            return gate.addCallback(lambda _: result)

        self.threads.run = slowly
        early = Deferred.fromCoroutine(self.send("_file_list"))
        write(self.root, {"second": ""})
        late = Deferred.fromCoroutine(self.send("_file_list"))
        gate.callback(None)
        self.assertIn("first", self.successResultOf(early))
        self.assertEqual(self.successResultOf(late), ["first", "second"])

    def test_lists_follow_any_changes(self):
        self.start()
        paths = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(lambda parts: self.root.joinpath(*parts))
        actions = {
            "write": lambda path, _: write(path.parent, {path.name: "x"}),
            "folder": lambda path, _: path.mkdir(parents=True),
            "unlink": lambda path, _: path.unlink(),
            "remove": lambda path, _: shutil.rmtree(path),
            "move": lambda path, other: path.rename(other),
        }

        @settings(
            derandomize=True, max_examples=int(os.environ.get("TMASTER_EXAMPLES", "25")), deadline=None, database=None
        )
        @given(st.lists(st.tuples(st.sampled_from(list(actions)), paths, paths, st.booleans()), max_size=12))
        def check(steps):
            for action, path, other, is_asked in steps:
                try:
                    actions[action](path, other)
                except OSError:
                    continue
                for command, is_kind in (("_file_list", os.path.isfile), ("_dir_list", os.path.isdir)) * is_asked:
                    found = [str(each.relative_to(self.root)) for each in self.root.rglob("*") if is_kind(each)]
                    self.assertEqual(self.ask(command), sorted(found))

        check()

    def test_failed_read_is_an_error_and_not_a_missing_file(self):
        write(self.root, {"file": "text"})
        self.settle()
        self.start()

        def exhausted(*args, **kwargs):
            raise OSError(errno.EMFILE, "Too many open files")

        patches = [self.patch(finder, "open_regular", exhausted), self.patch(os, "scandir", exhausted)]
        self.assertRaises(StorageError, self.ask, "_file_hash", path="file")
        self.assertRaises(StorageError, self.ask, "_file_list")
        for patch in patches:
            patch.restore()
        self.assertEqual((self.get("file"), self.ask("_file_list")), (b"text", ["file"]))

    def test_unreadable_folder_is_named(self):
        write(self.root, {"closed/file": "", "open": ""})
        scandir = os.scandir

        def guarded(path):  # Permissions would not stop root.
            if str(path).endswith("/closed"):
                raise PermissionError(errno.EACCES, "Permission denied")
            return scandir(path)

        self.patch(os, "scandir", guarded)
        self.start()
        self.assertEqual((self.ask("_file_list"), self.ask("_file_list_emptydirs")), (["open"], []))
        self.assertLogged(f"may not read '{self.root}/closed'")


class CrowdTests(SiteTestCase):
    def ask_during_a_search(self, meanwhile):
        """The hashes that a crowd gets, which comes when the first search has looked and has yet to say so."""
        write(self.root, {"file": "old"})
        self.start()
        self.settle()
        self.ask("_file_hash", path="another")
        run, gate = self.threads.run, Deferred()

        def slowly(*args):
            self.threads.run, result = run, run(*args)
            return gate.addCallback(lambda _: result)

        self.threads.run, self.threads.hops = slowly, 0
        Deferred.fromCoroutine(self.send("_file_hash", path="file"))
        meanwhile()
        crowd = [Deferred.fromCoroutine(self.send("_file_hash", path="file")) for _ in range(200)]
        gate.callback(None)
        return {self.successResultOf(each)["hsum"] for each in crowd}

    def test_a_crowd_shares_one_search(self):
        self.assertEqual(self.ask_during_a_search(lambda: None), {hashlib.sha256(b"old").hexdigest()})
        self.assertEqual(self.threads.hops, 1)

    def test_a_crowd_does_not_settle_for_a_search_that_a_change_has_overtaken(self):
        found = self.ask_during_a_search(lambda: write(self.root, {"file": "newer"}))
        self.assertEqual(found, {hashlib.sha256(b"newer").hexdigest()})

    def test_a_crowd_behind_one_scan_is_served(self):
        write(self.root, {"file": ""})
        self.start()
        self.ask("_file_list")
        write(self.root, {"new": ""})
        held, run = [], self.threads.run
        self.threads.run = lambda *call: held.append(Deferred().addCallback(lambda _: run(*call))) or held[-1]
        crowd = [Deferred.fromCoroutine(self.send("_file_list")) for _ in range(200)]
        self.assertNoResult(crowd[-1])
        while held:
            held.pop(0).callback(None)
        self.assertEqual([self.successResultOf(each) for each in crowd], [["file", "new"]] * 200)


class DownloadTests(SiteTestCase):
    def test_download_stays_with_its_version(self):
        self.start(file_buffer_size=200_000)
        for size in (200_001, 300_000):  # From memory, and from disk.
            write(self.root, {"file": b"o" * size})
            self.ask("_serve_file", path="file", loc=0)
            write(self.dir, {"next": b"n" * 400_000})
            (self.dir / "next").replace(self.root / "file")
            self.assertEqual(self.ask("_serve_file", path="file", loc=200_000)["data"], b"o" * (size - 200_000))
            self.assertEqual(self.ask("_serve_file", path="file", loc=size)["data"], b"")
            self.assertEqual(self.ask("_file_hash", path="file")["hsum"], hashlib.sha256(b"n" * 400_000).hexdigest())

    def test_file_that_is_not_in_the_page_cache(self):
        def would_wait(*args):
            raise BlockingIOError

        content = bytes(range(256)) * 2000
        write(self.root, {"file": content})
        self.start(file_buffer_size=200_000)
        for preadv in (would_wait, lambda *args: 4096):
            self.patch(os, "preadv", preadv)
            self.assertEqual(self.get("file"), content)

    def test_finished_and_abandoned_downloads_hold_no_descriptor(self):
        write(self.root, {"file": b"x" * 300_000})
        self.start(file_buffer_size=200_000)
        before = open_descriptors()
        self.get("file")
        self.assertEqual(open_descriptors(), before)
        self.ask("_serve_file", path="file", loc=0)
        self.chore("file-downloads")
        self.assertEqual(open_descriptors(), before + 1)
        self.chore("file-downloads")
        self.assertEqual(open_descriptors(), before)


class BoundTests(SiteTestCase):
    def test_environments_that_minions_make_up_hold_few_watches(self):
        self.patch(roots, "_MAX_ROOTS_OF_ANY_ENV", 2)
        write(self.dir, {f"envs/{number}/file": "" for number in range(5)})
        self.start(file_roots={"__env__": [f"{self.dir}/envs/__env__"]})
        for number in range(5):
            self.assertEqual(self.ask("_file_list", saltenv=number), ["file"])
        with open(f"/proc/self/fdinfo/{self.service.getServiceNamed('file-watcher').fileno()}") as info:
            self.assertEqual(info.read().count("inotify wd:"), 2)
