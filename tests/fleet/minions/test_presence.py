from ...support import FleetCase, connected


class PresenceTests(FleetCase):
    def setUp(self):
        self.start(presence_events=True)
        self.a, self.b = self.master.enrol("a"), self.master.enrol("b")
        self.master.advance(1.1)

    def changes(self):
        return [(data["new"], data["lost"]) for data in self.master.fired("salt/presence/change")]

    def test_minions_that_share_an_address_are_told_apart(self):
        self.master.wait(self.a.close())
        self.master.advance(6)
        self.assertEqual(self.changes(), [(["a", "b"], []), ([], ["a"])])
        self.assertEqual(self.master.fired("salt/presence/present")[-1]["present"], ["b"])
        self.assertEqual(self.parts.delivery.dispatcher.away(["a", "b"]), ["a"])

    def test_presence_returns_after_a_restart(self):
        self.master.restart()
        self.master.advance(6)
        self.assertEqual(connected(self.master), ["a", "b"])
        self.assertEqual(self.master.fired("salt/job/*"), [])


class ZeroMqPresenceTests(PresenceTests):
    transport = "zeromq"

    def test_an_unidentified_subscriber_is_not_taken_for_away(self):
        self.master.restart()
        self.master.advance(1)
        self.assertEqual((len(connected(self.master)), self.parts.delivery.dispatcher.away(["a"])), (0, []))


class SilentSubscriberTests(FleetCase):
    transport = "zeromq"

    def away_after_a_roll_call(self, **config):
        self.start(**config)
        minion = self.master.enrol("a")
        self.master.restart()
        self.master.advance(1)
        minion.stall()
        self.master.advance(15)
        return self.parts.delivery.presence.away(["a"])

    def test_it_is_taken_for_a_stranger(self):
        self.assertEqual(self.away_after_a_roll_call(), ["a"])

    def test_unless_it_may_be_an_old_minion_whose_returns_prove_no_id(self):
        self.assertEqual(self.away_after_a_roll_call(minimum_auth_version=2), [])


class WebSocketPresenceTests(PresenceTests):
    transport = "ws"
