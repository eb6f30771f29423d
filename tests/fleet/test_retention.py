"""Nothing is deleted by age because the wall clock jumped, and nothing is kept for ever because it did."""

from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.fleet.retention import MAX_OFFSETS, Retention
from tmaster.runtime.threads import InlineThreads

from ..content.pool.support import new_folder
from ..support import FleetCase

YEAR = 365 * 86400
KEEP = 100


class CutoffTests(SynchronousTestCase):
    def setUp(self):
        self.clock, self.file = Clock(), new_folder(self) / "uptime"
        self.clock.advance(50 * YEAR)

    def start(self, last_written=None):
        self.retention = Retention(self.clock, self.file, lambda: last_written, InlineThreads())
        self.retention.startService()

    def restart(self, jump):
        self.successResultOf(self.retention.stopService())
        self.clock.advance(jump)
        self.start()

    def run_for(self, seconds):
        for _ in range(seconds // 10):
            self.clock.advance(10)
            self.retention.observe(self.clock.seconds())

    def is_old(self, stamp):
        return stamp < self.retention.cutoff(KEEP)

    @settings(max_examples=30, derandomize=True, database=None, deadline=None)
    @given(st.lists(st.tuples(st.sampled_from([-YEAR, -50, 0, 50, YEAR]), st.booleans(), st.sampled_from([0, 30, 70]))))
    def test_no_stamp_is_old_before_its_time(self, steps):
        self.file.unlink(missing_ok=True)
        self.start()
        uptime, stamps = 0, []
        for jump, while_down, seconds in steps:
            stamps.append((uptime, self.clock.seconds()))
            self.restart(jump) if while_down else self.clock.advance(jump)
            self.retention.observe(self.clock.seconds())
            self.run_for(seconds)
            uptime += seconds
            self.assertEqual([stamp for made, stamp in stamps if uptime - made < KEEP and self.is_old(stamp)], [])
        last = self.clock.seconds()
        self.run_for(KEEP + 10)
        self.assertTrue(self.is_old(last))

    def test_a_store_with_no_record_is_aged_from_its_last_write(self):
        written = self.clock.seconds() - YEAR
        self.start(written)
        self.assertEqual([self.is_old(written - KEEP - 1), self.is_old(written)], [True, False])

    def test_a_damaged_record_is_made_anew(self):
        self.file.write_text('["a"]')
        self.start()
        self.assertEqual(self.retention.cutoff(KEEP), self.clock.seconds() - KEEP)

    def test_many_restarts_keep_the_record_small_and_safe(self):
        self.start()
        stamp = self.clock.seconds()
        for _ in range(MAX_OFFSETS + 50):
            self.restart(KEEP)
        self.assertFalse(self.is_old(stamp))
        self.assertEqual(self.file.read_text().count("["), MAX_OFFSETS + 2)


class JumpTests(FleetCase):
    def setUp(self):
        self.start(keep_jobs_seconds=6, loop_interval=1, tmaster={"keys": {"pending_seconds": 6}})
        self.master.enrol("a")
        self.jid = self.master.publish("a", "test.ping")
        (self.pki / "minions_pre/new").write_text((self.pki / "minions/a").read_text())

    def assert_kept_for_their_time(self):
        for seconds, kept in ((3, True), (6, False)):
            self.master.advance(seconds)
            job = self.master.wait(self.parts.jobs.cache.load(self.jid))
            self.assertEqual([job is not None, self.keys("minions_pre") == ["new"]], [kept, kept])

    def test_a_jump_forward_expires_nothing_early(self):
        self.master.reactor.advance(YEAR)
        self.assert_kept_for_their_time()

    def test_nor_does_a_start_with_a_wrong_clock(self):
        self.master.stop()
        self.master.reactor.advance(YEAR)
        self.master.start()
        self.assert_kept_for_their_time()
