"""Repositories to fetch from."""

import importlib.util
import os
import subprocess
from unittest import SkipTest

from twisted.internet.defer import Deferred

from ..fileserver.site import SiteTestCase, need, write

IDENTITY = {
    **{f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")},
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


class Upstream:
    def __init__(self, folder):
        self.dir = folder
        self.url = f"file://{folder}"
        folder.mkdir()
        self.git("init", "--template=", "--initial-branch=master")

    def git(self, *args):
        environment = {**os.environ, **IDENTITY}
        done = subprocess.run([need("git"), *args], cwd=self.dir, env=environment, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def commit(self, files, branch=None, links=None):
        if branch:
            self.git("checkout", "-B", branch)
        write(self.dir, files)
        for name, target in (links or {}).items():
            (self.dir / name).symlink_to(target)
        self.git("add", "--all")
        self.git("-c", "maintenance.auto=false", "commit", "--message=change")
        return self.git("rev-parse", "HEAD")


class GitTestCase(SiteTestCase):
    def setUp(self):
        if not importlib.util.find_spec("pygit2"):
            raise (AssertionError if os.environ.get("CI") else SkipTest)("pygit2 is not installed")
        super().setUp()
        self.upstream = Upstream(self.dir / "upstream")

    def gitfs(self, remotes, **options):
        return {"fileserver_backend": ["gitfs"], "gitfs_remotes": remotes, **options}

    async def restart(self, **options):
        await self.service.stopService()
        self.start(**options)

    async def next_report(self):
        """Of a round of fetches, under `fileserver_events`."""
        reported = Deferred()
        unsubscribe = self.events.subscribe(reported.callback, "salt/fileserver/gitfs/update")
        event = await reported
        unsubscribe()
        return event.data
