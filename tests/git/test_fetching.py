"""Credentials, trust and faults, against real servers."""

import getpass
import os
import shlex
import signal
from pathlib import Path
from unittest import mock

from twisted.internet.defer import Deferred

from tmaster.git import processes
from tmaster.git.mirror import HOLD_SECONDS

from ..fileserver.site import write
from .servers import https_server, proxy_server, self_signed, silent_server, ssh_key, ssh_server
from .upstream import GitTestCase


class FetchTestCase(GitTestCase):
    def setUp(self):
        super().setUp()
        self.upstream.commit({"file": "text"})
        # Only the servers of the test may be reached, and only with its own keys.
        kept = {name: value for name, value in os.environ.items() if not name.lower().endswith(("_proxy", "_sock"))}
        environment = mock.patch.dict(os.environ, {**kept, "HOME": str(self.dir)}, clear=True)
        environment.start()
        self.addCleanup(environment.stop)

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
        self.patch(processes, "QUICK_PROCESSES", 1)
        hanging = f"http://127.0.0.1:{silent_server(self)}/states"
        remotes = [hanging, {self.upstream.url: [{"update_interval": 3600}]}]
        self.start(**self.gitfs(remotes, fileserver_events=True))
        waiting = Deferred.fromCoroutine(self.download("file"))
        self.clock.advance(processes.QUICK_SECONDS)
        await self.next_report()
        self.assertNoResult(waiting)
        self.clock.advance(HOLD_SECONDS)
        self.assertEqual(self.successResultOf(waiting), b"text")
        self.reload(**self.gitfs(remotes))
        self.assertEqual(self.get("file"), b"text")
        self.clock.advance(600)
        self.assertLogged("tmaster.limits.git_fetch_seconds")

    async def test_last_good_commit_outlasts_faults_and_restarts(self):
        options = self.gitfs([self.upstream.url])
        self.start(**options)
        self.assertEqual(await self.download("file"), b"text")
        self.upstream.commit({"file": "newer"})
        os.kill(self.clock.processes[0].pid, signal.SIGKILL)
        self.assertFalse(await self.area.server.update())
        self.assertLogged("ended early")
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

    def test_packs_are_merged(self):
        from tmaster.git import fetcher, reader, trees

        self.patch(fetcher, "MAX_PACKS", 2)
        [remote] = self.config(gitfs_remotes=[self.upstream.url]).git.file_remotes()
        copy, versions = str(self.dir / "copy"), []
        for number in range(3):
            self.upstream.commit({"file": str(number)})
            fetcher.fetch(copy, remote.source, check=False)
            versions.append(trees.Refs.load(copy).branches["master"])
        self.assertEqual(len(list(Path(copy).rglob("*.pack"))), 1)
        self.assertEqual([reader.TreeReader(copy, tree).read("file") for tree in versions], [b"0", b"1", b"2"])
