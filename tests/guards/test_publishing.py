"""Guards that hold only if many things at once stay in order."""

from twisted.internet import reactor
from twisted.internet.defer import Deferred, gatherResults

from tmaster.access import JobRequest
from tmaster.access.operator import system_operator
from tmaster.client.minion import Tcp
from tmaster.fleet.delivery.publisher import LONGEST_WAIT_SECONDS
from tmaster.sansio.targeting import Target

from ..support import FleetCase
from ..transports import test_sockets
from ..waiting import until


class SerialTests(test_sockets.SocketCase):
    async def test_serials_rise_under_concurrent_publishing(self):
        """CVE-2022-22936. This minion drops a publish that is unsigned, or whose serial is not above the last."""
        self.start(transport="tcp", sign_pub_messages=True)
        jobs = await self.serve(self.minion(Tcp(reactor)))
        publish, order = self.parts.access.operations.publish, JobRequest(Target("a"), "test.ping")
        sent = await gatherResults([Deferred.fromCoroutine(publish(system_operator("x"), order)) for _ in range(40)])
        last = await publish(system_operator("x"), order)
        await until(lambda: jobs.pending[-1]["jid"] == last.jid)
        self.assertEqual({job["jid"] for job in jobs.pending[-41:-1]}, {each.jid for each in sent})


class WaitingTests(FleetCase):
    def test_a_job_that_has_waited_too_long_is_reported(self):
        self.start()
        minion, stuck = self.master.enrol("a"), Deferred()
        patch = self.patch(self.parts.delivery.publisher._carrier, "carry", lambda jobs, sent: stuck)
        late = self.master.publish("a", "test.ping")
        self.master.reactor.advance(LONGEST_WAIT_SECONDS)
        patch.restore()
        stuck.callback(None)
        timely = self.master.publish("a", "test.ping")
        self.assertEqual({job["jid"] for job in minion.jobs} & {late, timely}, {timely})
        self.assertIn(f"job {late} is not sent", self.log())
        self.assertEqual(self.count("publishes_given_up_total"), 1)


class RevocationTests(FleetCase):
    def test_a_burst_of_revocations_costs_one_rotation(self):
        self.start()
        self.master.enrol("stays")
        for session in [self.signed_in(id) for id in "abc"]:
            self.assertIs(self.ask(session, self.load(session, "revoke_auth")), True)
            self.master.advance(0.2)
        self.master.advance(10)
        self.assertEqual((self.keys("minions"), self.rotations()), (["stays"], 1))
        self.assertEqual(self.master.returns(self.master.publish("*", "test.ping")), {"stays": True})
