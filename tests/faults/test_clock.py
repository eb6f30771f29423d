"""The wall clock jumps, and the reactor's time does not."""

import time

from twisted.internet.task import LoopingCall
from twisted.trial.unittest import SynchronousTestCase

from tmaster.client import Order
from tmaster.fleet.events import stamp_at
from tmaster.fleet.jobs.ids import jid_at
from tmaster.runtime.clock import SteadyReactor, wall_time

from ..embedding.support import EmbeddedCase

YEAR = 365 * 86400


class SteadyReactorTests(SynchronousTestCase):
    """The real reactor, turned by hand. This fails if Twisted stops taking its timers' time from `seconds`."""

    def test_timers_keep_their_pace(self):
        uptime, offset, fired = 0, 1e9, []
        self.patch(time, "clock_gettime", lambda clock: uptime)
        self.patch(time, "time", lambda: uptime + offset)
        reactor = SteadyReactor()
        self.addCleanup(reactor.waker.connectionLost, None)
        loop = LoopingCall(lambda: fired.append(uptime))
        loop.clock = reactor
        loop.start(4, now=False)
        reactor.callLater(10, lambda: fired.append(uptime))
        for jump in (0, -YEAR, 2 * YEAR, 0):
            offset += jump
            for _ in range(3):
                uptime += 1
                reactor.runUntilCurrent()
        self.assertEqual((fired, wall_time(reactor)), ([4, 8, 10, 12], 1e9 + YEAR + 12))


class JumpTests(EmbeddedCase):
    def setUp(self):
        self.start(loop_interval=1)
        self.minion = self.master.enrol("here")
        self.master.advance(1)

    def jump(self, seconds):
        reactor = self.master.reactor
        reactor.wall_time = lambda: reactor.seconds() + seconds
        self.master.advance(2)
        return reactor.wall_time()

    def test_stamps_follow_the_wall_clock_and_the_jump_is_reported(self):
        now = self.jump(YEAR)
        jid = self.master.publish("here", "test.ping")
        self.master.advance(0.1)
        (returned,), (new,) = (self.master.fired(f"salt/job/{jid}/{what}") for what in ("ret/*", "new"))
        stamps = [returned["_stamp"], new["_stamp"], self.audited()[-1]["time"], jid]
        self.assertEqual({stamp[:4] for stamp in stamps}, {stamp_at(now)[:4], jid_at(int(now * 1e6))[:4]})
        self.jump(0)
        self.assertEqual([self.count("clock_jumps_total", way) for way in ("forward", "back")], [1, 1])
        self.assertIn(f"the clock jumped forward by {YEAR}.0 seconds", self.log())

    def test_a_held_job_and_the_job_cache_keep_their_time(self):
        self.wait(self.master.enrol("away").close())
        jid = self.wait(self.service.publish(Order("*", "test.ping", hold=5))).jid
        self.jump(YEAR)
        self.assertEqual([held.jid for held in self.wait(self.service.held())], [jid])
        self.jump(-YEAR)
        self.master.advance(2)
        self.assertEqual(self.wait(self.service.held()), [])
        self.assertEqual(self.wait(self.service.runner("jobs.lookup_jid", jid)), {"here": True})
