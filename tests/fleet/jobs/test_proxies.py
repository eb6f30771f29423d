from tmaster.testing import key_for

from ...support import FleetCase


class DeltaproxyTests(FleetCase):
    def setUp(self):
        self.start()
        self.listeners = [self.master.enrol("control"), self.master.enrol("other")]
        for minion in self.listeners:
            minion.grains["role"] = "device"  # Unknown to the master, so it runs such a job only if it hears it.

    def enrol(self, id, key):
        minion = self.master.enrol(id, key=key_for(key), grains={"role": "device"})
        self.master.wait(minion.refresh_pillar())
        return minion

    def hearers(self):
        self.master.publish("role:device", "test.ping", tgt_type="grain")
        self.master.advance(0.5)
        return [minion.id for minion in self.listeners if minion.jobs]

    def test_a_devices_job_goes_to_its_control_proxy_alone(self):
        self.master.wait(self.enrol("switch", key="control").close())
        self.assertEqual(self.hearers(), ["control"])

    def test_the_job_of_a_minion_that_is_down_goes_to_nobody_else(self):
        self.master.wait(self.enrol("down", key="down").close())
        self.assertEqual(self.hearers(), [])

    def test_a_device_with_a_subscription_of_its_own_needs_no_proxy(self):
        self.enrol("switch", key="control")
        self.assertEqual(self.hearers(), [])
