"""What the record does on any database. A test case supplies `make_database()`."""

from tmaster.sansio.summaries import JobSummary, ReturnSummary, state_run, verdict_word
from tmaster.storage.record import reading, writing
from tmaster.storage.record.reading import JobQuestion
from tmaster.storage.record.writing import DAY, Additions, Sighting

NOW = 20_000 * DAY


def states(**results):
    """Each is ok, changed, failed, or would (change)."""
    return {
        f"file_|-{id}_|-/secret/{id}_|-managed": {
            "result": {"failed": False, "would": None}.get(word, True),
            "changes": {"diff": "secret"} if word in ("changed", "would") else {},
            "comment": "secret",
            "duration": 10.0 * len(id),
            "__sls__": "web",
        }
        for id, word in results.items()
    }


def job(jid, minions="ab", fun="test.ping", user="ann", at=NOW):
    return JobSummary(jid, at, fun, "*", user, "master", "", False, list(minions))


def answer(jid, minion, retcode=0, at=NOW, **results):
    run = state_run("state.apply", [], states(**results)) if results else None
    return ReturnSummary(jid, minion, at, verdict_word(retcode, run), retcode, run)


class RecordContract:
    def setUp(self):
        self.database = self.make_database()
        self.addCleanup(self.database.close)

    def use(self, work, *args, **kwargs):
        with self.database.transaction(writes=True) as run:
            return work(run, *args, **kwargs)

    def add(self, *items, **more):
        jobs, returns = ([each for each in items if isinstance(each, kind)] for kind in (JobSummary, ReturnSummary))
        self.use(writing.add, Additions(jobs, returns, **more))

    def jobs(self, limit=100, **asked):
        return self.use(reading.jobs, JobQuestion(limit, **asked))

    def test_outcomes_are_counted_once_however_often_they_are_added(self):
        for _ in range(2):
            self.add(job("1", "abc"), answer("1", "a"), answer("1", "a"))
            self.add(job("1", "d"), answer("1", "b", 2, x="failed"))
        [found] = self.jobs()
        self.assertEqual([found[name] for name in ("reached", "succeeded", "failed", "no_return")], [4, 1, 1, 2])
        self.assertEqual(self.use(reading.verdicts, "1"), {"a": "succeeded", "b": "failed", "c": None, "d": None})
        self.assertEqual([state["runs"] for state in self.use(reading.states, "failed", 0, 5)], [1])

    def test_a_job_that_is_written_after_its_return_is_whole(self):
        self.add(answer("1", "a"))
        self.add(job("1", "ab"))
        [found] = self.jobs(users=["ann"])
        self.assertEqual([found[name] for name in ("fun", "reached", "no_return")], ["test.ping", 2, 1])

    def test_an_unexpected_return_hides_no_silent_minion(self):
        self.add(job("1", "a"), answer("1", "b"))
        [found] = self.jobs(minion="a")
        self.assertEqual([found[name] for name in ("reached", "succeeded", "no_return")], [2, 1, 1])

    def test_a_chosen_jid_takes_its_place_by_time(self):
        self.add(job("deploy", at=NOW), job("2", at=NOW + 2), job("1", at=NOW + 3))
        for asked, jids in (({}, "1 2 deploy"), ({"since": NOW + 1}, "1 2"), ({"before": "2"}, "deploy")):
            self.assertEqual([found["jid"] for found in self.jobs(**asked)], jids.split())

    def test_the_names_of_a_state_count_as_one(self):
        results = states(x="changed") | {"file_|-x_|-other_|-managed": states(x="ok").popitem()[1]}
        run = state_run("state.apply", [], results)
        self.add(*(ReturnSummary("1", minion, NOW, "changed", 0, run) for minion in "ab"))
        [found] = self.use(reading.states, "changed", 0, 5)
        self.assertEqual([found[name] for name in ("runs", "changed", "mean_ms")], [2, 2, 20])

    def test_an_id_that_is_an_argument_is_not_kept(self):
        run = state_run("state.single", [], states(hunter2="failed"))
        self.add(ReturnSummary("1", "a", NOW, "failed", 2, run))
        found = repr([self.use(reading.minions, "a"), self.use(reading.states, "failed", 0, 5)])
        self.assertEqual((found.count("file.managed"), "hunter2" in found), (2, False))

    def test_jobs_are_found_by_each_condition(self):
        self.add(job("1", ["a_", "b"]), job("2", ["ab"], "cmd.run", "bob"), job("3", "b", "cmd_run"))
        self.add(answer("1", "b", 1), answer("3", "b", at=NOW + 3 * DAY))
        for asked, jids in (
            ({"minion": "a_"}, "1"),
            ({"minion": "a"}, ""),
            ({"minion": "b"}, "31"),
            ({"minion": "a_", "has_failed": True}, ""),
            ({"has_failed": True}, "1"),
            ({"users": ["bob"]}, "2"),
            ({"function": "cmd_*"}, "3"),
            ({"function": "CMD*"}, ""),
            ({"jid": "*2"}, "2"),
            ({"since": NOW, "before": "3"}, "21"),
            ({"since": NOW + 1}, ""),
            ({"limit": 2}, "32"),
        ):
            self.assertEqual("".join(found["jid"] for found in self.jobs(**asked)), jids, asked)

    def test_the_last_real_and_dry_run_are_kept_apart_and_hold_no_values(self):
        self.add(answer("2", "a", 2, x="failed", y="changed", z="ok"), answer("3", "a", x="would"))
        self.add(answer("1", "a", at=NOW - 5, x="ok"))
        _, found = self.use(reading.minions, "a")
        named = [
            [(each["id"], each["has_failed"]) for each in found[kind]["a"]["states"]] for kind in ("highstate", "dry")
        ]
        self.assertEqual(named, [[("x", True), ("y", False)], [("x", False)]])
        self.assertNotIn("secret", repr([found, self.use(reading.states, "slow", 0, 9)]))

    def test_states_are_ranked(self):
        self.add(answer("1", "a", 2, x="failed", yy="changed", zzz="changed"))
        self.add(answer("1", "b", x="ok", yy="changed", zzz="ok"), answer("2", "b", yy="ok", zzz="would"))
        for order, ids in {"failed": ["x"], "changed": ["yy"], "slow": ["zzz", "yy", "x"]}.items():
            self.assertEqual([state["id"] for state in self.use(reading.states, order, NOW, 5)], ids)
        self.assertEqual(self.use(reading.states, "slow", NOW + DAY, 5), [])

    def test_a_sighting_only_adds(self):
        self.add(sightings={"a": Sighting(9, "10.0.0.1", "3006", 1)})
        self.add(sightings={"a": Sighting(5, pillar_fails=0)})
        self.assertEqual(self.use(reading.minions)[0], {"a": Sighting(9, "10.0.0.1", "3006", 0)})

    def test_the_old_and_the_surplus_go(self):
        self.add(*(job(str(n), at=NOW + n) for n in range(4)), answer("0", "a", x="ok"))
        self.add(sightings={"a": Sighting(1), "kept": Sighting(1)})
        self.assertEqual([self.use(writing.expire_jobs, NOW + 1, 0), self.use(writing.expire_jobs, 0, 1)], [3, 3])
        self.assertEqual(([each["jid"] for each in self.jobs()], self.use(reading.verdicts, "0")), (["3", "2"], {}))
        self.use(writing.expire_rest, NOW + DAY, frozenset({"kept"}))
        self.assertEqual(self.use(reading.states, "slow", 0, 5), [])
        seen, runs = self.use(reading.minions)
        self.assertEqual((list(seen), runs["highstate"]), (["kept"], {}))
