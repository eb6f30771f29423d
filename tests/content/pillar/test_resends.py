"""Which requests share a render."""

from types import SimpleNamespace

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tmaster.commands.requests.table import Minion
from tmaster.content.pillar.resends import Resends


class ResendTests(SynchronousTestCase):
    def setUp(self):
        self.clock, self.renders = Clock(), []
        self.resends = Resends(self.clock)

    async def render(self, may_begin):
        self.renders.append(SimpleNamespace(may_begin=may_begin, result=Deferred()))
        return await self.renders[-1].result

    def ask(self, nonce, question="base", id="web1", fingerprint="first"):
        self.peer = SimpleNamespace(is_open=True)
        return self.resends.answer(Minion(id, fingerprint, "127.0.0.1", self.peer), nonce, question, self.render)

    def begin(self, nonce, seconds):
        first = self.ask(nonce)
        self.assertTrue(self.renders[0].may_begin())
        self.clock.advance(seconds)
        return first

    def test_a_resend_joins_the_render_that_has_begun(self):
        tries = [self.begin("n", 10), self.ask("n")]
        self.renders[0].result.callback(b"pillar")
        self.assertEqual(([self.successResultOf(each) for each in tries], len(self.renders)), ([b"pillar"] * 2, 1))

    def test_a_new_request_joins_only_a_render_that_has_not_begun(self):
        self.ask("n"), self.ask("m")
        self.assertEqual(len(self.renders), 1)
        self.renders[0].may_begin()
        self.ask("o")
        self.assertEqual(len(self.renders), 2)

    def test_a_repeat_with_a_new_nonce_is_known_by_its_time(self):
        self.begin("n", 60)
        self.ask("m")
        self.assertEqual(len(self.renders), 1)
        self.clock.advance(60)
        self.renders[0].result.callback(b"pillar")
        self.assertEqual(self.successResultOf(self.ask("o")), b"pillar")
        self.assertNoResult(self.ask("p"))

    def test_an_answer_that_came_between_two_tries_is_kept_for_the_resend_alone(self):
        self.begin("n", 10)
        self.renders[0].result.callback(b"pillar")
        self.assertEqual(self.successResultOf(self.ask("n")), b"pillar")
        for other in (self.ask("m"), self.ask("n", id="web2"), self.ask("n", fingerprint="second")):
            self.assertNoResult(other)

    def test_other_minions_keys_and_questions_never_join(self):
        self.ask("n"), self.ask("n", "dev"), self.ask("n", id="web2"), self.ask("n", fingerprint="second")
        self.assertEqual(len(self.renders), 4)

    def test_a_render_may_begin_only_while_one_of_its_callers_is_there(self):
        self.ask("n")
        self.peer.is_open = False
        self.assertFalse(self.renders[0].may_begin())
        self.ask("n")
        self.assertTrue(self.renders[0].may_begin())
