import dataclasses
import random

from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.find_job import RECONNECT_SECONDS, FindJobWaiter
from tmaster.sansio.plan import TRIES, Plan

AT_WORK, IDLE, ERROR = {"return": {"pid": 1}}, {"return": {}}, {"return": "not available", "retcode": 1}


class WaiterTests(SynchronousTestCase):
    def given_up_at(self, answers, tries=1, prepare=lambda waiter: None):
        """The minion gives these answers to the questions, and then none. None is no answer, and False no question."""
        waiter, answers = FindJobWaiter(5, 10, tries), iter(answers)
        waiter.expect("job", ["web"], 0)
        prepare(waiter)
        while not (due := waiter.check(now := waiter.deadline)).silent:
            if due.questions and (answer := next(answers, None)) is False:
                waiter.could_not_ask(["web"], now)
            elif due.questions:
                waiter.asked(str(now), now)
                if answer:
                    waiter.answered("web", answer, now)
        self.assertEqual((due.silent, len(waiter.awaited)), ({"web": "job"}, 0))
        return now

    def test_silence_counts_after_its_tries(self):
        self.assertEqual([self.given_up_at([], tries) for tries in (1, 3)], [15, 35])
        self.assertEqual(self.given_up_at([ERROR] * 9, 3), 35)

    def test_a_no_counts_at_the_end_of_its_round(self):
        self.assertEqual(self.given_up_at([IDLE]), 15)

    def test_with_several_tries_a_no_has_to_be_repeated(self):
        self.assertEqual(self.given_up_at([IDLE, IDLE], 3), 25)
        self.assertEqual(self.given_up_at([None, None, IDLE, AT_WORK, IDLE, IDLE], 3), 65)

    def test_a_yes_begins_the_count_anew(self):
        self.assertEqual(self.given_up_at([AT_WORK] * 100), 1015)
        self.assertEqual(self.given_up_at([None, None, AT_WORK], 3), 65)

    def test_a_question_that_was_not_sent_is_no_silence(self):
        self.assertEqual(self.given_up_at([False] * 4), 55)

    def test_nor_is_the_time_after_a_restart(self):
        self.assertGreater(self.given_up_at([], 1, lambda waiter: waiter.allow_for_restart(0)), RECONNECT_SECONDS)
        self.assertEqual(self.given_up_at([IDLE], 1, lambda waiter: waiter.allow_for_restart(0)), 15)

    def test_one_that_has_only_just_got_the_job_is_not_asked(self):
        waiter = FindJobWaiter(5, 10)
        for jid, minions, now in (("1", "ab", 0), ("2", "c", 0), ("3", "d", 4)):
            waiter.expect(jid, minions, now)
        self.assertEqual(waiter.check(5).questions, {"1": ["a", "b"], "2": ["c"]})

    def test_a_question_goes_stale_after_its_tries(self):
        waiter, stale = FindJobWaiter(0, 10, 2), []
        waiter.expect("job", ["web"], 0)
        for now in (0, 10, 20):
            stale.append(waiter.check(now).stale)
            waiter.asked(f"at {now}", now)
            waiter.answered("web", AT_WORK, now)
        waiter.returned("web")
        self.assertEqual([*stale, waiter.check(30).stale], [[], [], ["at 0"], ["at 10", "at 20"]])


class PlanTests(SynchronousTestCase):
    def test_failures_and_silence_count_towards_the_limit(self):
        plan = Plan(list("abcde"), 3, max_failures=1)
        self.assertEqual(plan.begin(0), list("abc"))
        plan.end("a", 2, 0)
        plan.end("a", 2, 0)
        self.assertEqual(plan.halted, "")
        plan.end("b", None, 0)
        self.assertEqual((plan.begin(0), plan.halted, plan.is_over), ([], "failhard", False))
        plan.end("c", 0, 0)
        self.assertEqual((plan.is_over, plan.pending), (True, ["d", "e"]))

    def test_the_size_is_never_exceeded_and_nobody_runs_twice(self):
        for seed in range(40):
            self.simulate(random.Random(seed))

    def simulate(self, chance):
        """Jobs outlast their timeout, answers and steps get lost, and the driver is restarted."""
        minions, size = list("abcdefgh"), chance.randint(1, 3)
        plan, waiter = Plan(list(minions), size, chance.choice([0, 4])), FindJobWaiter(5, 10, TRIES)
        ends_at, missed, now = {}, dict.fromkeys(minions, 0), 0
        while not plan.is_over:
            now += 1
            step = plan.begin(now)
            if chance.random() < 0.2:
                plan.put_back(step)
                step = []
            self.assertEqual(ends_at.keys() & step, set())
            ends_at |= {minion: now + chance.randint(1, 90) for minion in step}
            waiter.expect("job", step, now)
            self.assertLessEqual(sum(end > now for end in ends_at.values()), size)
            if chance.random() < 0.02:
                plan, waiter = dataclasses.replace(plan), FindJobWaiter(5, 10, TRIES)
                waiter.expect("job", plan.active, now)
            due = waiter.check(now)
            for minion in due.questions.get("job", ()):
                missed[minion] = (missed[minion] + 1) % TRIES if chance.random() < 0.6 else 0
                if not missed[minion]:
                    waiter.answered(minion, AT_WORK if ends_at[minion] > now else IDLE, now)
            for minion in due.silent:
                plan.end(minion, None, now)
            for minion in [minion for minion in plan.active if ends_at[minion] == now and chance.random() < 0.8]:
                waiter.returned(minion)
                plan.end(minion, 0, now)
        self.assertEqual(sorted(plan.ended), minions)
