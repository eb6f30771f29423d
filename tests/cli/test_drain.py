from tmaster.cli import drain

from .test_with_master import MasterCase


class DrainTests(MasterCase):
    def test_a_minion_that_fails_to_answer_once_is_still_waited_for(self):
        self.patch(drain, "_ASK_SECONDS", 0)
        running = [{"jid": "20260101000000000000", "fun": "test.sleep"}]
        answers = [running, "an error", running, []]
        self.master.enrol("busy").functions["saltutil.running"] = lambda: answers.pop(0)
        self.command("drain")
        self.assertEqual(answers, [])
