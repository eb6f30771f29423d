"""Credentials, trust and faults, against real servers."""

import getpass
import os
import shlex
import signal
import zlib
from pathlib import Path
from unittest import mock

from twisted.internet.defer import Deferred

from tests.content.fileserver.site import need, write
from tests.content.git.upstream import GitTestCase
from tests.content.pool.support import is_running
from tests.waiting import sleep, until
from tmaster.config.git import GitSource
from tmaster.content.fileserver.gitfs import UPDATE_TAG
from tmaster.content.fileserver.triggers import HOOK_PAUSE_SECONDS
from tmaster.content.git.mirror import HOLD_SECONDS
from tmaster.content.pool.pool import START_SECONDS, TICK_SECONDS, WorkerPool
from tmaster.fleet.events import Origin
from tmaster.worker.git.trees import GitError

from .git_servers import https_server, proxy_server, self_signed, silent_server, ssh_key, ssh_server


class FetchTestCase(GitTestCase):
    def setUp(self):
        super().setUp()
        self.upstream.commit({"file": "text"})
        # Only the servers of the test may be reached, and only with its own keys.
        kept = {name: value for name, value in os.environ.items() if not name.lower().endswith(("_proxy", "_sock"))}
        environment = mock.patch.dict(os.environ, {**kept, "HOME": str(self.dir)}, clear=True)
        environment.start()
        self.addCleanup(environment.stop)

    def stub_git(self, script):
        """Runs in place of `git fetch`."""
        text = f'#!/bin/sh\n[ "$2" = fetch ] || exec {need("git")} "$@"\n{script}\n'
        (write(self.dir, {"bin/git": text}) / "bin/git").chmod(0o700)
        os.environ["PATH"] = f"{self.dir}/bin:{os.environ['PATH']}"

    async def outcome(self, url, **options):
        """The file's content after a fetch of that remote alone, or else the logged error."""
        self.logged.clear()
        self.reload(**self.gitfs([{url: options}]))
        return await self.download("file") or "\n".join(self.logged)


class HttpsTests(FetchTestCase):
    async def test_certificates_and_passwords(self):
        """CVE-2020-28972, CVE-2020-35662, CVE-2021-25284."""
        for name in ("trusted", "unknown"):
            self_signed(self.dir / name)
        os.environ["SSL_CERT_FILE"] = os.environ["GIT_SSL_CAINFO"] = str(self.dir / "trusted")
        trusted, unknown = (
            f"https://127.0.0.1:{https_server(self, self.dir, self.dir / name, 'me:hunter2')}/upstream"
            for name in ("trusted", "unknown")
        )
        self.start()
        self.assertIn("is not trusted", await self.outcome(unknown, user="me", password="hunter2"))
        self.assertEqual(await self.outcome(unknown, user="me", password="hunter2", ssl_verify=False), b"text")
        self.assertIn("refused the credentials", await self.outcome(trusted, user="you", password="hunter2"))
        self.assertIn("refused the credentials", await self.outcome(trusted))
        self.assertEqual(await self.outcome(trusted, user="me", password="hunter2"), b"text")
        self.assertEqual(await self.outcome(trusted.replace("//", "//me:hunter2@")), b"text")
        self.assertNotIn("hunter2", await self.outcome(unknown.replace("//", "//me:hunter2@")))
        stored = (path.read_bytes() for path in (self.dir / "cache").rglob("*") if path.is_file())
        self.assertFalse(any(b"hunter2" in content for content in stored))

    async def test_credentials_in_the_address_reach_no_program(self):
        """`git` gives the address to its helper as an argument, which every user can see."""
        self_signed(self.dir / "certificate")
        self.stub_git(f"touch {self.dir}/ran")
        self.start()
        for login, written, provider in (("me:p@ss", "me:p%40ss", "gitcli"), ("token:", "token", "")):
            port = https_server(self, self.dir, self.dir / "certificate", login)
            remote = {f"https://{written}@127.0.0.1:{port}/upstream": {"ssl_verify": False}}
            self.reload(**self.gitfs([remote], gitfs_provider=provider))
            self.assertEqual(await self.download("file"), b"text", self.logged)
        self.assertFalse((self.dir / "ran").exists())

    async def test_redirects_and_proxies(self):
        self_signed(self.dir / "certificate")
        first, second = (
            https_server(self, self.dir, self.dir / "certificate", "me:hunter2", address)
            for address in ("127.0.0.1", "127.0.0.2")
        )
        options = {"user": "me", "password": "hunter2", "ssl_verify": False}
        self.start()
        moved = f"https://127.0.0.1:{first}/moved"
        self.assertEqual(await self.outcome(f"{moved}/127.0.0.1:{first}/upstream", **options), b"text")
        self.assertIn("cannot redirect", await self.outcome(f"{moved}/127.0.0.2:{second}/upstream", **options))
        unreachable = f"https://127.0.0.1:{silent_server(self)}/upstream"
        proxy = f"http://127.0.0.1:{proxy_server(self, first)}"
        self.assertEqual(await self.outcome(unreachable, proxy=proxy, **options), b"text")


class SshTests(FetchTestCase):
    async def test_host_keys_and_user_keys(self):
        host_key = ssh_key(self.dir / "host")
        write(self.dir, {"authorized": ssh_key(self.dir / "locked", "open sesame") + ssh_key(self.dir / "plain")})
        stranger = ssh_key(self.dir / "stranger")
        port = ssh_server(self, self.dir / "host", self.dir / "authorized")
        url = f"ssh://{getpass.getuser()}@127.0.0.1:{port}{self.upstream.dir}"
        self.start()

        write(self.dir, {".ssh/known_hosts": f"[127.0.0.1]:{port} {stranger}"})
        self.assertIn("known_hosts", await self.outcome(url, privkey="~/plain"))
        write(self.dir, {".ssh/known_hosts": f"[127.0.0.1]:{port} {host_key}"})
        self.assertIn("refused the credentials", await self.outcome(url, privkey="~/stranger"))
        self.assertIn("cannot read the key", await self.outcome(url, privkey="~/absent"))
        locked = {"privkey": "~/locked", "pubkey": "~/locked.pub", "passphrase": "open sesame"}
        self.assertEqual(await self.outcome(url, **locked), b"text")

    async def test_remote_without_a_key_uses_the_ssh_configuration(self):
        host_key = ssh_key(self.dir / "host")
        write(self.dir, {"authorized": ssh_key(self.dir / "plain")})
        port = ssh_server(self, self.dir / "host", self.dir / "authorized")
        options = f"HostName 127.0.0.1\nPort {port}\nIdentityFile {self.dir}/plain\nUserKnownHostsFile {self.dir}/hosts"
        write(self.dir, {"config": f"Host localhost\n{options}", "hosts": f"[127.0.0.1]:{port} {host_key}"})
        os.environ["GIT_SSH_COMMAND"] = shlex.join(["ssh", "-F", str(self.dir / "config")])  # It ignores HOME.
        self.start()
        self.assertEqual(await self.outcome(f"localhost:{self.upstream.dir}"), b"text")


class FaultTests(FetchTestCase):
    async def test_hanging_server_delays_no_other_remote(self):
        hanging = [f"http://127.0.0.1:{silent_server(self)}/{name}" for name in ("states", "formula")]
        remotes = [*hanging, {self.upstream.url: [{"update_interval": 3600}]}]
        options = self.gitfs(remotes, fileserver_events=True, tmaster={"limits": {"git_fetch_seconds": 10}})
        self.start(**options)
        waiting = Deferred.fromCoroutine(self.download("file"))
        while len(self.clock.processes) < 3:
            self.clock.advance(TICK_SECONDS)
            await sleep(0.001)
        await self.next_report()
        self.assertNoResult(waiting)
        self.clock.advance(HOLD_SECONDS)
        self.assertEqual(self.successResultOf(waiting), b"text")
        self.reload(**options)
        self.assertEqual(self.get("file"), b"text")
        self.clock.pump([TICK_SECONDS] * round((START_SECONDS + 10) / TICK_SECONDS))
        self.assertLogged("tmaster.limits.git_fetch_seconds")

    async def test_last_good_commit_outlasts_faults_and_restarts(self):
        options = self.gitfs([self.upstream.url])
        self.start(**options)
        self.assertEqual(await self.download("file"), b"text")
        self.upstream.commit({"file": "newer"})
        os.kill(self.clock.processes[0].pid, signal.SIGKILL)
        self.assertFalse(await self.area.server.update())
        self.assertLogged("was ended by signal 9")
        self.assertEqual((self.get("file"), self.metrics.gauges["git_failing_remotes"].read()), (b"text", 1))

        [copy] = (self.dir / "cache/tmaster/git/files").iterdir()
        write(copy, {"refs/remotes/origin/master.lock": "", "packed-refs.lock": "", "../unused/file": ""})
        self.upstream.dir.rename(self.dir / "away")
        await self.restart(**options)
        self.assertEqual(self.get("file"), b"text")
        self.assertFalse(await self.area.server.update())
        self.assertEqual((self.get("file"), list(copy.parent.iterdir())), (b"text", [copy]))

        (self.dir / "away").rename(self.upstream.dir)
        self.assertTrue(await self.area.server.update())
        self.assertEqual((self.get("file"), self.metrics.gauges["git_failing_remotes"].read()), (b"newer", 0))
        await self.service.stopService()
        self.assertEqual(self.clock.getDelayedCalls(), [])

    async def test_hooks_that_pile_up_behind_a_fetch_jam_nothing(self):
        self.start(**self.gitfs([{self.upstream.url: [{"update_interval": 3600}]}]))
        for _ in range(118):  # Nothing is read from the process meanwhile, so the fetch lasts until near its deadline.
            self.events.fire(UPDATE_TAG, {}, Origin.MINION)
            self.clock.advance(HOOK_PAUSE_SECONDS)
        self.assertTrue(await self.area.server.update())
        self.assertEqual(self.get("file"), b"text")

    async def test_the_git_program_gets_the_masters_environment_and_ends_with_its_fetcher(self):
        os.environ.pop("PYTHONPATH", None)  # A credential helper may be written for another Python.
        self.stub_git(f"echo $$ $PYTHONPATH > {self.dir}/new; mv {self.dir}/new {self.dir}/seen; exec sleep 60")
        self.start(**self.gitfs([self.upstream.url], gitfs_provider="gitcli"))
        await until((self.dir / "seen").exists)
        child, *python_path = (self.dir / "seen").read_text().split()
        [fetcher] = self.clock.processes
        os.kill(fetcher.pid, signal.SIGKILL)
        os.waitid(os.P_PID, fetcher.pid, os.WEXITED | os.WNOWAIT)
        fetcher.reapProcess()  # As when SIGCHLD comes before the end of the pipe.
        await until(lambda: not is_running(child))
        self.assertEqual(python_path, [])

    async def test_a_fetch_counts_though_tidying_up_after_it_fails(self):
        from tmaster.worker.git import fetcher

        async def call(_, task, request, deadline):
            fetcher.fetch(request["folder"], GitSource(**request["source"]), check=False)
            raise GitError("it took too long")

        self.patch(WorkerPool, "call", call)
        self.start(**self.gitfs([self.upstream.url]))
        self.assertEqual(self.get("file"), b"text")
        self.assertLogged("it took too long")

    def test_refs_that_are_in_libgit2s_way(self):
        from tmaster.worker.git import fetcher, trees

        [remote] = self.config(gitfs_remotes=[self.upstream.url]).git.file_remotes()

        def branches():
            fetcher.fetch(str(self.dir / "copy"), remote.source, check=False)
            return set(trees.Refs.load(str(self.dir / "copy")).branches)

        self.upstream.git("branch", "fix")
        self.assertEqual(branches(), {"master", "fix"})
        for old, new in (("fix", "fix/one"), ("fix/one", "fix")):
            self.upstream.git("branch", "--move", old, new)
            self.assertEqual(branches(), {"master", new})
        self.upstream.git("tag", "signing-key", "HEAD:file")
        branches()
        self.upstream.commit({"file": "newer"}, "next")
        self.assertEqual(branches(), {"master", "fix", "next"})
        self.upstream.dir.rename(self.dir / "away")
        self.assertRaises(fetcher.pygit2.GitError, branches)
        self.assertEqual(len(list((self.dir / "copy/refs/remotes/origin").iterdir())), 3)

    def test_the_id_of_a_file_as_an_environment_does_not_unpack_the_file(self):
        from tmaster.worker.git import reader

        folder, commit = str(self.upstream.dir / ".git"), self.upstream.commit({"large": "content"})
        blob = self.upstream.git("rev-parse", "HEAD:large")
        stored = Path(folder, "objects", blob[:2], blob[2:])
        stored.unlink()
        stored.write_bytes(zlib.compress(b"blob 7\0changed"))  # Only who unpacks it can notice.
        self.assertEqual([reader.tree_of_commit(folder, name) for name in (blob, blob[:9], "0" * 9)], [None] * 3)
        self.assertEqual(reader.tree_of_commit(folder, commit[:9]), self.upstream.git("rev-parse", "HEAD^{tree}"))

    def test_the_git_program_leaves_no_loose_objects(self):
        from tmaster.worker.git import fetcher

        [remote] = self.config(gitfs_remotes=[self.upstream.url], gitfs_provider="gitcli").git.file_remotes()
        fetcher.fetch(str(self.dir / "copy"), remote.source, check=False)
        self.assertEqual({path.parent.name for path in (self.dir / "copy/objects").glob("*/*")}, {"pack"})

    def test_packs_are_merged(self):
        from tmaster.worker.git import fetcher, reader, trees

        self.patch(fetcher, "MAX_PACKS", 2)
        [remote] = self.config(gitfs_remotes=[self.upstream.url]).git.file_remotes()
        copy, versions = str(self.dir / "copy"), []
        for number in range(3):
            self.upstream.commit({"file": str(number)})
            fetcher.fetch(copy, remote.source, check=False)
            versions.append(trees.Refs.load(copy).branches["master"])
        self.assertEqual(len(list(Path(copy).rglob("*.pack"))), 1)
        self.assertEqual([reader.TreeReader(copy, tree).read("file") for tree in versions], [b"0", b"1", b"2"])
