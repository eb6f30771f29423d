"""Whatever the order of deletions, publishes, authentications, stalls and restarts, no job is missed or run twice."""

import os
import shutil

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from tmaster.errors import AuthenticationError, TmasterError
from tmaster.sansio.wire.codec import unpack
from tmaster.testing import MemoryMaster, key_for

from ...support import scratch_folder

STEADY = ("steady-3008", "steady-3006", "steady-slow")
PLACES = ("everything", "replies", "requests")
HOSTS = ("host-1", "host-2")


def share_sign_ins(minion):
    """A 3006 minion handles publishes side by side, so those that it cannot open share one authentication."""

    async def handle(envelope):
        try:
            minion._take(await minion._open(envelope))
        except (TmasterError, ConnectionError, TimeoutError):
            return  # The job is dropped, and the master is not told.

    minion.published = lambda envelope: Deferred.fromCoroutine(handle(envelope))


class Fleet(RuleBasedStateMachine):
    @initialize(transport=st.sampled_from(["zeromq", "tcp"]))
    def start(self, transport):
        self.folder = scratch_folder()
        self.master = MemoryMaster(self.folder, {"transport": transport, "job_cache": False}).start()
        self.pki = self.master.service.config.process.pki_dir
        self.minions = {id: self.master.enrol(id, key=key_for("steady")) for id in (*STEADY, *HOSTS)}
        share_sign_ins(self.minions["steady-3006"])
        self.published, self.revoked, self.stalled, self.deployments = [], [], {}, 0
        self.sent = []
        self.watch_publishes()

    def watch_publishes(self):
        (ports,) = self.master.parts.ports
        publish = ports.outlet.publish

        def record(envelope, minions):
            self.sent.append((self.master.reactor.seconds(), unpack(envelope)["load"]))
            publish(envelope, minions)

        ports.outlet.publish = record

    @rule(expression=st.sampled_from([("*", "glob"), ("id:*", "grain"), ("steady-*", "glob")]))
    def publish(self, expression):
        self.published.append(self.master.publish(expression[0], "test.ping", tgt_type=expression[1]))

    @rule(host=st.sampled_from(HOSTS), comes_back=st.booleans(), then=st.sampled_from([0, 0, 4.2]))
    def redeploy(self, host, comes_back, then):
        if old := self.minions.pop(host, None):
            (self.pki / "minions" / host).unlink()
            self.master.advance(0)
            key = self.master.parts.keys.fleet.current  # The newest that it could have asked for.
            self.revoked.append((old, self.master.reactor.seconds(), len(self.published), key))
        if comes_back:
            self.deployments += 1
            self.minions[host] = self.master.enrol(host, key=key_for(f"deployment {self.deployments}"))
        self.let_time_pass(then)

    @rule(seconds=st.sampled_from([0.2, 1, 3.5]))
    def let_time_pass(self, seconds):
        self.master.advance(seconds)
        for id, since in list(self.stalled.items()):
            if self.master.reactor.seconds() - since > 20:  # Soon it would give up authenticating.
                self.wake(id)

    @rule(id=st.sampled_from(STEADY), where=st.sampled_from(PLACES))
    def slow_down(self, id, where):
        self.stalled.setdefault(id, self.master.reactor.seconds())
        minion = self.minions[id]
        if where == "everything":
            minion.stall()
        for end in minion.transport.ends:
            if end.other.host.port == 4506 and where != "everything":
                (end if where == "replies" else end.other).is_reading = False

    @rule(id=st.sampled_from(STEADY), where=st.sampled_from(PLACES), calls=st.booleans())
    def sleep_through_two_rotations(self, id, where, calls):
        """The rules above spell this too, but seldom, and it is the case that costs jobs."""
        self.slow_down(id, where)
        for host in HOSTS:
            self.redeploy(host, comes_back=True, then=0)
            self.publish(("*", "glob"))
            self.let_time_pass(0.4)
            if calls:
                self.salt_call(id)
            self.let_time_pass(3.5)

    @rule(id=st.sampled_from(STEADY))
    def wake(self, id):
        self.stalled.pop(id, None)
        self.minions[id].stall(False)
        for end in self.minions[id].transport.ends:
            end.other.is_reading = True
        self.master.advance(0)

    @rule(id=st.sampled_from(STEADY))
    def salt_call(self, id):
        call = self.master.minion(id, key=key_for("steady"))
        self.master.wait(call.sign_in())
        self.master.wait(call.close())

    @rule()
    def restart(self):
        self.settle(6)  # A publish that is still in a closing socket is lost, as with any master.
        self.master.restart()
        self.watch_publishes()
        # So is one sent before a minion has reconnected.
        while not all(is_subscribed(self.minions[id]) for id in STEADY):
            self.master.advance(0.5)

    def settle(self, seconds):
        for id in STEADY:
            self.wake(id)
        self.master.advance(seconds)

    def teardown(self):
        if not hasattr(self, "master"):
            return
        try:
            self.settle(15)
            self.check()
        finally:
            self.master.close()
            shutil.rmtree(self.folder)

    def check(self):
        for id in STEADY:
            runs = [[job["jid"] for job in self.minions[id].jobs].count(jid) for jid in self.published]
            assert set(runs) <= {1}, f"{id} ran the jobs {runs} times"
        for minion, when, published, key in self.revoked:
            assert not {job["jid"] for job in minion.jobs} & set(self.published[published:])
            assert not any(opens(key, load) for at, load in self.sent if at > when + 5)


def is_subscribed(minion):
    return any(end.other.host.port == 4505 and not end.is_lost for end in minion.transport.ends)


def opens(key, load):
    try:
        key.open(load)
    except AuthenticationError:
        return False
    return True


class RotationProperty(SynchronousTestCase):
    def test_no_job_is_missed_or_run_twice(self):
        limits = settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=int(os.environ.get("TMASTER_EXAMPLES", "4")),
            stateful_step_count=15,
            suppress_health_check=list(HealthCheck),
        )
        try:
            run_state_machine_as_test(Fleet, settings=limits)
        except AssertionError as error:  # Trial does not show an exception's notes, which hold the steps.
            self.fail("\n".join([str(error), *getattr(error, "__notes__", ())]))
