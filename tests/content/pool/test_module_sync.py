"""Custom modules that come from git."""

from types import SimpleNamespace

from twisted.internet.defer import Deferred, succeed
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.app.wiring.workers import build_workers
from tmaster.content.fileserver.listing import EMPTY
from tmaster.content.module_sync import PATIENCE_SECONDS
from tmaster.content.pool.inline import InlineWorkers
from tmaster.errors import TmasterError

from ..git.upstream import GitTestCase
from .support import base_of, new_folder, write

UNSYNCED = {"salt_helper": {"enabled": False}, "site_code": {"saltenvs": ["base"]}}


class GitTests(GitTestCase):
    async def test_a_new_commit_counts_at_once(self):
        self.upstream.commit({"_runners/r.py": "def get(): return 1"})
        self.start(**self.gitfs([self.upstream.url]))
        site = build_workers(base_of(self.dir, Clock(), tmaster=UNSYNCED), InlineWorkers(), files=self.area.server).site
        self.assertEqual(await site.call("runner", "r.get"), 1)
        self.upstream.commit({"_runners/r.py": "def get(): return 2"})
        await self.area.server.update()
        self.assertEqual(await site.call("runner", "r.get"), 2)

    async def test_by_default_the_file_server_puts_no_code_on_the_master(self):
        self.upstream.commit({"_runners/r.py": "def get(): return 1"})
        self.start(**self.gitfs([self.upstream.url]))
        base = base_of(self.dir, Clock(), tmaster={"salt_helper": {"enabled": False}})
        site = build_workers(base, InlineWorkers(), files=self.area.server).site
        with self.assertRaises(TmasterError):
            await site.call("runner", "r.get")


class SlowServerTests(SynchronousTestCase):
    def test_a_file_server_that_waits_holds_up_calls_once(self):
        folder, clock, fetching = new_folder(self), Clock(), Deferred()
        write(folder / "auth/door.py", "def auth(): return True")
        answers = [fetching]
        server = SimpleNamespace(listing=lambda env: answers.pop() if answers else succeed(EMPTY))
        site = build_workers(
            base_of(folder, clock, auth_dirs=[folder / "auth"], tmaster=UNSYNCED), InlineWorkers(), files=server
        ).site
        first = Deferred.fromCoroutine(site.call("auth", "door.auth"))
        self.assertNoResult(first)
        clock.advance(PATIENCE_SECONDS)
        self.assertIs(self.successResultOf(first), True)
        answers.append(Deferred())
        self.assertIs(self.successResultOf(Deferred.fromCoroutine(site.call("auth", "door.auth"))), True)
        answers.clear()
        fetching.callback(EMPTY)
        answers.append(Deferred())
        self.assertNoResult(Deferred.fromCoroutine(site.call("auth", "door.auth")))

    def test_a_crowd_behind_one_refresh_is_served(self):
        folder, refreshing = new_folder(self), Deferred()
        write(folder / "auth/door.py", "def auth(): return True")
        answers = [refreshing, succeed(EMPTY)]
        server = SimpleNamespace(listing=lambda env: answers.pop() if answers else succeed(EMPTY))
        base = base_of(folder, Clock(), auth_dirs=[folder / "auth"], tmaster=UNSYNCED)
        site = build_workers(base, InlineWorkers(), files=server).site
        calls = [Deferred.fromCoroutine(site.call("auth", "door.auth")) for _ in range(200)]
        refreshing.callback(EMPTY)
        self.assertEqual([self.successResultOf(call) for call in calls], [True] * 200)
