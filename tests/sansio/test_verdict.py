from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.verdict import Verdict, retcode_of, value_of, verdict_of

FAILED, WOULD_CHANGE, CHANGED, SUCCEEDED = Verdict


def states(*results):
    return {
        f"pkg_|-{place}_|-{place}_|-installed": {"result": result, "changes": changes}
        for place, (result, changes) in enumerate(results)
    }


def of_runner(value, fun="runner.state.orchestrate", **fields):
    return {"return": {"fun": fun, "jid": "1", "return": value, "success": True, **fields}}


def orchestration(retcode, *results):
    return {"outputter": "highstate", "data": {"master": states(*results)}, "retcode": retcode}


class VerdictTests(SynchronousTestCase):
    def check(self, *cases):
        for answer, verdict, retcode in cases:
            self.assertEqual((verdict_of(answer), retcode_of(answer)), (verdict, retcode), answer)

    def test_one_function(self):
        self.check(
            ({"return": False, "retcode": 0, "success": True}, SUCCEEDED, 0),
            ({"return": {"retcode": 3}, "retcode": 0}, SUCCEEDED, 0),
            ({"return": "no", "retcode": 2, "success": True}, FAILED, 2),  # As from a minion's schedule.
            ({"return": "no", "retcode": -9}, FAILED, -9),
            ({"return": "no", "retcode": "odd"}, FAILED, 1),
            ({"return": "no", "success": False}, FAILED, 1),
            ({"return": None}, SUCCEEDED, 0),
        )

    def test_several_functions(self):
        self.check(
            ({"return": {}, "retcode": {"a.b": 0, "c.d": 0}, "success": {"a.b": True, "c.d": True}}, SUCCEEDED, 0),
            ({"return": [1, 2], "retcode": [0, 0], "success": [True, True]}, SUCCEEDED, 0),
            ({"return": {}, "retcode": {"a.b": 0, "c.d": 3}}, FAILED, 3),
            ({"return": {"state.apply": states((True, {"new": 1}))}, "retcode": {"state.apply": 0}}, CHANGED, 0),
            ({"return": [True, states((None, {}))], "retcode": [0, 0]}, WOULD_CHANGE, 0),
        )

    def test_one_of_several_functions_raised(self):
        self.check(
            ({"return": {}, "retcode": {"a.b": 0}, "success": {"a.b": True, "no.such": False}}, FAILED, 1),
            ({"return": [1, "Traceback"], "retcode": [0, None], "success": [True, False]}, FAILED, 1),
        )

    def test_states(self):
        self.check(
            ({"return": states((True, {})), "retcode": 0}, SUCCEEDED, 0),
            ({"return": states((True, {}), (True, {"new": 1})), "retcode": 0}, CHANGED, 0),
            ({"return": states((None, {}), (True, {"new": 1})), "retcode": 0}, WOULD_CHANGE, 0),
            ({"return": states((False, {})), "retcode": 2}, FAILED, 2),
            ({"return": states((False, {}))}, FAILED, 1),
            ({"return": {"eth0": {"result": False}}}, SUCCEEDED, 0),
        )

    def test_a_failed_state_that_onfail_made_good(self):
        self.check(({"return": states((False, {}), (True, {"new": 1})), "retcode": 0}, CHANGED, 0))

    def test_runners_in_the_job_cache(self):
        self.check(
            (of_runner(orchestration(0, (True, {}))), SUCCEEDED, 0),
            (of_runner(orchestration(0, (True, {"ret": 1}))), CHANGED, 0),
            (of_runner(orchestration(1, (False, {}))), FAILED, 1),
            (of_runner({"data": {"retcode": 4}}), FAILED, 4),
            (of_runner("interrupted", success=False, retcode=5), FAILED, 5),
            (of_runner("no such key", "wheel.key.delete", success=False), FAILED, 1),
            (of_runner({"retcode": {"os": "Debian"}}, "runner.cache.grains"), SUCCEEDED, 0),
        )
        self.assertEqual(value_of(of_runner([1])), [1])

    def test_a_minion_that_returns_a_runners_event_is_judged_by_its_own_code(self):
        answer = of_runner([1]) | {"retcode": 1}
        self.assertEqual((verdict_of(answer), value_of(answer)), (FAILED, answer["return"]))
