import os
import threading
from pathlib import Path

from twisted.application.service import Service
from twisted.internet import reactor
from twisted.internet.defer import Deferred, execute
from twisted.internet.task import Clock
from twisted.internet.testing import EventLoggingObserver, MemoryReactor
from twisted.logger import Logger, formatEvent
from twisted.trial.unittest import SynchronousTestCase, TestCase

from tmaster.errors import BadMessage, LimitExceeded, StorageError
from tmaster.maintenance import MaintenanceService
from tmaster.runtime.batcher import Batcher
from tmaster.runtime.logs import LINES_PER_PERIOD, PERIOD_SECONDS, ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.service import OrderedService
from tmaster.runtime.tasks import Chore, SingleFlight, Tasks
from tmaster.runtime.threads import ThreadPoolService
from tmaster.runtime.watcher import Watcher
from tmaster.storage.files.disk import confine, read_regular, write_atomically


class SteppedThreads:
    def __init__(self):
        self.calls = []

    def run(self, function, *args):
        self.calls.append((result := Deferred(), function, args))
        return result

    def step(self):
        result, function, args = self.calls.pop(0)
        execute(function, *args).chainDeferred(result)


class BatcherTests(SynchronousTestCase):
    def test_what_arrives_meanwhile_forms_the_next_batch(self):
        threads, batches = SteppedThreads(), []

        def write(items):
            batches.append(items)
            return [StorageError("no") if item == "bad" else item.upper() for item in items]

        batcher = Batcher("test", threads, write, max_waiting=2)
        first, second, bad, excess = (batcher.add(item) for item in ("a", "b", "bad", "c"))
        idle = batcher.when_idle()
        self.failureResultOf(excess, LimitExceeded)
        threads.step()
        self.assertEqual(self.successResultOf(first), "A")
        self.assertNoResult(idle)
        threads.step()
        self.assertEqual((batches, self.successResultOf(second)), ([["a"], ["b", "bad"]], "B"))
        self.failureResultOf(bad, StorageError)
        self.successResultOf(idle)


class Stopping(Service):
    def __init__(self, stop):
        self.stopService = stop


class ServiceTests(SynchronousTestCase):
    def test_each_stop_is_awaited_and_a_failure_stops_no_other(self):
        stopped, slow = [], Deferred()
        tree = OrderedService(
            "tree",
            Stopping(lambda: stopped.append("first")),
            Stopping(lambda: 1 / 0),
            Stopping(lambda: slow),
        )
        tree.startService()
        stopping = tree.stopService()
        self.assertEqual(stopped, [])
        slow.callback(None)
        self.successResultOf(stopping)
        self.assertEqual((stopped, len(self.flushLoggedErrors(ZeroDivisionError))), (["first"], 1))

    def test_chores_are_independent_never_overlap_and_are_awaited(self):
        clock, metrics, slow, runs = Clock(), Metrics(), Deferred(), []
        chores = [
            Chore("slow", 1, lambda now: runs.append(("slow", now)) or slow),
            Chore("broken", 1, lambda now: 1 / 0),
            Chore("quick", 2, lambda now: runs.append(("quick", now))),
            Chore("leader's", 1, runs.append, once_per_cluster=True),
        ]
        service = MaintenanceService(clock, chores, Tasks(clock, metrics), is_leader=lambda: False)
        service.startService()
        clock.pump([1] * 4)
        self.assertEqual(runs, [("slow", 1), ("quick", 2), ("quick", 4)])
        self.assertEqual(len(self.flushLoggedErrors(ZeroDivisionError)), 4)
        self.assertEqual(metrics.counters["task_failures_total"].value("broken"), 4)
        stopping = service.stopService()
        self.assertNoResult(stopping)
        slow.callback(None)
        self.successResultOf(stopping)
        self.assertEqual(clock.getDelayedCalls(), [])

    def test_single_flight(self):
        flight, computation = SingleFlight(), Deferred()
        first, second = flight.run("key", lambda: computation), flight.run("key", self.fail)
        computation.callback(7)
        self.assertEqual((self.successResultOf(first), self.successResultOf(second)), (7, 7))
        self.assertNoResult(flight.run("key", Deferred))

    def test_throttled_log(self):
        clock, events = Clock(), EventLoggingObserver()
        log = ThrottledLog(clock, Logger(observer=events))
        for number in range(LINES_PER_PERIOD + 5):
            log.warn("line {number}", number=number)
        self.assertEqual(len(events), LINES_PER_PERIOD)
        clock.advance(PERIOD_SECONDS)
        log.warn("line {number}", number=99)
        self.assertEqual(formatEvent(events[-1]), "line 99 (5 similar lines left out)")

    def test_info_lines_do_not_use_up_the_warnings_of_the_same_format(self):
        events = EventLoggingObserver()
        log = ThrottledLog(Clock(), Logger(observer=events))
        for _ in range(2 * LINES_PER_PERIOD):
            log.info("refused: {why}", why="routine")
        log.warn("refused: {why}", why="grave")
        self.assertEqual(formatEvent(events[-1]), "refused: grave")


class ThreadTests(TestCase):
    async def test_calls_run_side_by_side_and_a_stop_waits_for_them(self):
        pool, meeting = ThreadPoolService(reactor, "test", 2), threading.Barrier(2, timeout=30)
        pool.startService()
        calls = [pool.run(meeting.wait), pool.run(meeting.wait), pool.run(int, "x")]
        await pool.stopService()
        self.failureResultOf(calls.pop(), ValueError)
        self.assertEqual(sorted(map(self.successResultOf, calls)), [0, 1])


class FileTests(SynchronousTestCase):
    def setUp(self):
        self.folder = Path(self.mktemp()).resolve()
        (self.folder / "root").mkdir(parents=True)
        (self.folder / "marker").write_text("outside")

    def test_one_deleted_folder_ends_no_other_watch(self):
        watcher, seen, gone = Watcher(MemoryReactor(), "test"), [], []
        watcher.startService()
        self.addCleanup(watcher.stopService)
        watcher.watch(self.folder, seen.append)
        watcher.watch(self.folder / "root", gone.append)
        (self.folder / "root").rmdir()
        (self.folder / "new").touch()
        watcher.poll()
        self.assertEqual((set(seen), set(gone)), ({"root", "new"}, {None}))

    def test_confinement(self):
        """CVE-2020-11652"""
        root = self.folder / "root"
        (root / "link").symlink_to(self.folder / "marker")
        self.assertEqual(confine(root, "a/b..c"), root / "a/b..c")
        for name in ("../marker", "a/../../marker", str(self.folder / "marker"), "a\0", "link"):
            self.assertRaises(BadMessage, confine, root, name)

    def test_a_planted_link_is_not_written_through(self):
        """CVE-2023-34049"""
        destination = self.folder / "root/file"
        destination.symlink_to(self.folder / "marker")
        write_atomically(destination, b"new")
        self.assertEqual((destination.read_text(), (self.folder / "marker").read_text()), ("new", "outside"))
        self.assertEqual(os.listdir(self.folder / "root"), ["file"])

    def test_only_regular_files_are_read(self):
        os.mkfifo(self.folder / "fifo")
        self.assertRaises(OSError, read_regular, self.folder / "fifo", 100)
        self.assertRaises(LimitExceeded, read_regular, self.folder / "marker", 3)
