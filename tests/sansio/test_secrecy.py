from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.secrecy import HIDDEN, without_secrets
from tmaster.worker.render.masking import masked


class TextTests(SynchronousTestCase):
    def test_an_assignment_and_a_login_that_overlap_are_both_hidden(self):
        for text, shown in (
            ("jdbc:sqlserver://db;user=sa;password=P@ssw0rd", "jdbc:sqlserver://#"),
            ("https://u:ab-token:cd@host now", "https://# now"),
            ("get https://u:p@host/a token=b c", "get https://#@host/a token=# c"),
            ("salt://getty@.service", "salt://getty@.service"),
        ):
            self.assertEqual(without_secrets(text), shown.replace("#", HIDDEN))

    def test_pillar_hides_whatever_the_audit_log_does(self):
        pillar = {"a": "api_key=x", "b": "secret_id=x", "c": "plain"}
        self.assertEqual(masked(pillar, ()), {"a": HIDDEN, "b": HIDDEN, "c": "plain"})
