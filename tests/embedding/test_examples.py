"""The provisioner in `examples/`, on a master in memory."""

import os
import runpy

from tmaster.client.minion import KeyPending
from tmaster.testing import key_for

from .support import EXAMPLES, EmbeddedCase, finger


class ProvisionerTests(EmbeddedCase):
    def test_a_host_whose_key_does_not_match_stays_pending(self):
        self.start()
        self.refusal(KeyPending, self.master.minion("web", key=key_for("b")).sign_in())
        provisioner = runpy.run_path(os.fspath(EXAMPLES / "provision.py"))["Provisioner"]
        self.wait(provisioner(self.service, self.master.reactor, {"web": {"fingerprint": finger("a")}}, 5).run())
        self.assertEqual(self.wait(self.service.runner("provision.progress")), {"web": "waiting"})
        self.assertEqual(self.keys("minions_pre"), ["web"])
