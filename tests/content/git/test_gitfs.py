"""Environments and files from real repositories. Starting a fetcher is slow, so each test covers much with one."""

import hashlib
import random

from twisted.internet.defer import Deferred

from tmaster.content.fileserver import blobs
from tmaster.content.fileserver.gitfs import UPDATE_TAG
from tmaster.content.fileserver.triggers import HOOK_PAUSE_SECONDS
from tmaster.errors import StorageError, TmasterError
from tmaster.fleet.events import Origin

from ..fileserver.site import write
from .upstream import GitTestCase, Upstream


class GitFsTests(GitTestCase):
    async def test_refs_are_environments(self):
        """CVE-2025-22240, CVE-2023-20898."""
        first = self.upstream.commit({"which": "first"})
        self.upstream.git("tag", "--annotate", "--message=one", "v1")
        self.upstream.commit({"which": "master"})
        self.upstream.commit({"which": "feature"}, "feature/x")
        self.start(**self.gitfs([self.upstream.url]))
        self.assertEqual(await self.send("_file_envs"), ["base", "feature/x", "v1"])
        expected = {"base": b"master", "feature/x": b"feature", "v1": b"first", first: b"first", first[:8]: b"first"}
        self.assertEqual({env: self.get("which", saltenv=env) for env in expected}, expected)

        cache = sorted((self.dir / "cache").rglob("*"))
        for env in ("master", "../../x", "HEAD", "feature/x~1", "origin/master", "deadbeef"):
            self.assertHidden("which", saltenv=env)
        self.assertEqual(sorted((self.dir / "cache").rglob("*")), cache)

        self.ask("_serve_file", path="which", saltenv="feature/x", loc=0)
        self.upstream.commit({"which": "a longer feature"})
        self.upstream.git("tag", "--delete", "v1")
        self.assertTrue(await self.area.server.update())
        self.assertEqual(self.ask("_serve_file", path="which", saltenv="feature/x", loc=7)["data"], b"")
        self.assertEqual(self.get("which", saltenv="feature/x"), b"a longer feature")
        self.assertEqual(self.ask("_file_envs"), ["base", "feature/x"])

    async def test_options(self):
        first = self.upstream.commit({"salt/which": "master", "other/which": "other"})
        self.upstream.git("tag", "v1")
        self.upstream.commit({"salt/which": "dev"}, "dev")
        self.start(**self.gitfs([self.upstream.url]))
        await self.send("_file_envs")

        def served(options, path="which", envs=("base", "dev", "v1", "qa"), **shared):
            self.reload(**self.gitfs([{self.upstream.url: options}], gitfs_root="salt/", **shared))
            found = {env: self.get(path, saltenv=env) for env in envs}
            return {env: content.decode() for env, content in found.items() if content}

        plain = {"base": "master", "dev": "dev", "v1": "master"}
        self.assertEqual(served([]), plain)
        self.assertEqual(served([{"root": "other"}]), dict.fromkeys(plain, "other"))
        self.assertEqual(served([{"root": "missing"}]), {})
        self.assertEqual(served([{"mountpoint": "salt://a/b"}], "a/b/which"), plain)
        self.assertEqual((self.ask("_file_list"), self.ask("_dir_list")), (["a/b/which"], ["a/b"]))
        self.assertEqual(served([{"base": "dev"}]), {"base": "dev", "v1": "master"})
        self.assertEqual(served([{"base": first}]), plain)
        self.assertEqual(served([{"fallback": "dev"}]), {**plain, "qa": "dev"})
        self.assertEqual(served([{"all_saltenvs": "dev"}]), dict.fromkeys(plain, "dev"))
        self.assertEqual(served([{"ref_types": "branch"}], envs=("dev", "v1", first)), {"dev": "dev"})
        self.assertEqual(served([{"saltenv_whitelist": [r"v\d", "b*"]}]), {"base": "master", "v1": "master"})
        self.assertEqual(served([], envs=("v1", first), gitfs_saltenv_whitelist=["base"]), {})
        self.assertEqual(served([{"saltenv_blacklist": "base, v1"}]), {"dev": "dev"})
        self.assertEqual(self.ask("_file_envs"), ["dev"])
        mapping = [{"saltenv": [{"qa": [{"ref": "dev"}]}]}]
        self.assertEqual(served(mapping), {"base": "master", "qa": "dev", "v1": "master"})
        self.assertEqual(served([*mapping, {"disable_saltenv_mapping": True}]), {"base": "master", "qa": "dev"})
        self.assertEqual(served(mapping, gitfs_saltenv=[{"qa": [{"ref": "v1"}, {"root": "other"}]}])["qa"], "other")
        self.assertEqual(served([{"saltenv": [{"base": [{"ref": "dev"}]}]}])["base"], "dev")

    async def test_content(self):
        noise = random.Random(1).randbytes(1000)
        files = {"salt/small": "text", "salt/medium": noise * 300, "salt/large": noise * 500, "shared": "shared"}
        links = {"salt/up": "../shared", "salt/out": "../../marker", "salt/abs": "/etc/passwd", "salt/loop": "loop"}
        commit = self.upstream.commit(files, links=links)
        self.upstream.git("update-index", "--add", "--cacheinfo", f"160000,{commit[::-1]},salt/submodule")
        self.upstream.git("update-index", "--chmod=+x", "salt/small")
        self.upstream.git("commit", "--message=more")
        second = Upstream(self.dir / "second")
        second.commit({"salt/small": "shadowed", "salt/extra": "extra"})
        write(self.dir, {"marker": "secret", "states/small": "shadowed", "states/local": "local"})
        self.patch(blobs, "UNPACK_IN_THREAD_BYTES", 400_000)
        remotes = [self.upstream.url, str(second.dir)]
        self.start(**self.gitfs(remotes, gitfs_root="salt", fileserver_backend=["git", "roots"]))

        names = ["abs", "extra", "large", "local", "loop", "medium", "out", "small", "up"]
        self.assertEqual(await self.send("_file_list"), names)
        self.assertEqual(self.ask("_symlink_list", prefix="u"), {"up": "../shared"})
        expected = [None, b"extra", noise * 500, b"local", None, noise * 300, None, b"text", b"shared"]
        self.assertEqual([await self.download(name) for name in names], expected)
        self.assertEqual(self.ask("_file_hash", path="large")["hsum"], hashlib.sha256(noise * 500).hexdigest())
        self.assertEqual(self.ask("_file_find", path="small")["stat"], [0o100755])
        self.threads.hops = 0
        self.assertEqual((self.get("small"), self.ask("_file_list"), self.threads.hops), (b"text", names, 0))

    async def test_what_sets_off_a_fetch(self):
        self.upstream.commit({"file": "0"})
        self.start(**self.gitfs([{self.upstream.url: [{"name": "states"}]}], fileserver_events=True))
        await self.next_report()

        self.upstream.commit({"file": "stock runner"})
        run = {"fun": "runner.fileserver.update"}
        self.events.fire("salt/run/1/new", run, Origin.MINION)
        self.assertEqual(self.get("file"), b"0")
        self.events.fire("salt/run/1/new", run, Origin.TOOL)
        waiting = Deferred.fromCoroutine(self.download("file"))
        await self.next_report()
        self.assertEqual(self.successResultOf(waiting), b"stock runner")

        self.upstream.commit({"file": "hook"})
        for _ in range(100):
            self.events.fire(UPDATE_TAG, {"id": "git-server", "data": {}}, Origin.MINION)
        self.assertTrue((await self.next_report())["changed"])
        self.assertEqual(self.get("file"), b"hook")
        self.upstream.commit({"file": "later hook"})
        self.clock.advance(HOOK_PAUSE_SECONDS)
        await self.next_report()
        self.assertEqual(self.get("file"), b"later hook")
        self.assertEqual(sum(self.metrics.counters["git_fetches_total"].values.values()), 4)

        self.upstream.commit({"file": "timer"})
        self.clock.advance(60)
        await self.next_report()
        self.assertEqual(self.get("file"), b"timer")

        self.assertTrue(await self.area.server.update(["gitfs"], ["states"]))
        self.assertEqual((self.fired[-1].tag, self.fired[-1].data["changed"]), (UPDATE_TAG, False))
        self.failureResultOf(self.area.server.update(["gitfs"], ["unknown"]), TmasterError)

    async def test_damaged_copy_heals(self):
        self.upstream.commit({"file": "text"})
        self.start(**self.gitfs([self.upstream.url]))
        await self.send("_file_list")
        for pack in (self.dir / "cache").rglob("*.pack"):
            pack.unlink()
        self.assertRaises(StorageError, self.ask, "_file_hash", path="file")
        self.assertTrue(await self.area.server.update())
        self.assertEqual(self.get("file"), b"text")

    async def test_a_revision_is_a_ref_for_the_configuration_alone(self):
        self.upstream.commit({"file": "older"}, "history")
        self.upstream.commit({"file": "newer"})
        self.start(**self.gitfs([self.upstream.url], gitfs_saltenv=[{"last": [{"ref": "origin/history~1"}]}]))
        self.assertEqual(await self.download("file", saltenv="last"), b"older")
        self.assertHidden("file", saltenv="origin/history~1")
