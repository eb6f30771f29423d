from twisted.internet.defer import CancelledError
from twisted.trial.unittest import SynchronousTestCase

from tmaster.runtime.waiters import Waiters


class WaitersTests(SynchronousTestCase):
    def test_nobody_waits_for_a_moment_that_is_here(self):
        self.successResultOf(Waiters().wait(unless=True))

    def test_a_wait_that_begins_during_a_release_lasts_until_the_next(self):
        waiters = Waiters()
        twice, once = waiters.wait().addCallback(lambda _: waiters.wait()), waiters.wait()
        self.assertNoResult(once)
        waiters.release()
        self.successResultOf(once)
        self.assertNoResult(twice)
        waiters.release()
        self.successResultOf(twice)

    def test_a_cancelled_wait_holds_up_no_other(self):
        waiters = Waiters()
        before, first, during, last = (waiters.wait() for _ in range(4))
        before.cancel()
        first.addCallback(lambda _: during.cancel())
        waiters.release()
        self.failureResultOf(before, CancelledError)
        self.failureResultOf(during, CancelledError)
        self.successResultOf(last)
