from ..fleet import FleetCase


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
        self.assertEqual(set(self.parts.delivery.presence.connected()), {"a", "b"})
        self.assertEqual(self.master.fired("salt/job/*"), [])


class ZeroMqPresenceTests(PresenceTests):
    transport = "zeromq"

    def test_an_unidentified_subscriber_is_not_taken_for_away(self):
        self.master.restart()
        self.master.advance(1)
        self.assertEqual(
            (len(self.parts.delivery.presence.connected()), self.parts.delivery.dispatcher.away(["a"])), (0, [])
        )


class WebSocketPresenceTests(PresenceTests):
    transport = "ws"
