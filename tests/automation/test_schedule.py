import datetime
import os
from itertools import islice
from unittest import mock

from tmaster.automation.schedule import cron_times
from tmaster.config.schedule import parse_schedule
from tmaster.errors import ConfigError

from ..content.pool.support import write
from .world import MIDNIGHT, AutomationCase


class ScheduleTests(AutomationCase):
    def setUp(self):
        super().setUp()
        self.times = []
        self.enterContext(mock.patch.dict(os.environ, TZ="UTC"))

    def plan(self, **job):
        self.start(schedule={"job": {"function": "note.time", **job}})
        self.operations.functions.add_runner("note.time", lambda: self.times.append(self.clock.seconds()))

    def run_for(self, **span):
        end = self.clock.seconds() + datetime.timedelta(**span).total_seconds()
        while due := [call.getTime() for call in self.clock.getDelayedCalls() if call.getTime() <= end]:
            self.clock.advance(max(min(due) - self.clock.seconds(), 0))
        self.clock.advance(end - self.clock.seconds())
        return [str(datetime.timedelta(seconds=round(time - MIDNIGHT))) for time in self.times]

    def test_an_interval_runs_on_start(self):
        self.plan(minutes="1", seconds=30)
        self.assertEqual(self.run_for(minutes=4), ["0:00:01", "0:01:31", "0:03:01"])

    def test_cron_with_seconds_last(self):
        self.plan(cron="*/20 1 * * * 15")
        self.assertEqual(self.run_for(hours=3), ["1:00:15", "1:20:15", "1:40:15"])

    def test_cron_runs_once_in_the_hour_that_daylight_saving_repeats(self):
        os.environ["TZ"] = "CET-1CEST,M3.5.0,M10.5.0/3"
        self.clock.advance(datetime.datetime(2027, 10, 30, 23, tzinfo=datetime.UTC).timestamp() - MIDNIGHT)
        self.plan(cron="30 2 * * *")
        self.assertEqual(len(self.run_for(hours=5)), 1)

    def test_a_cron_for_every_hour_goes_on_in_the_repeated_hour(self):
        os.environ["TZ"] = "CET-1CEST,M3.5.0,M10.5.0/3"
        self.clock.advance(datetime.datetime(2027, 10, 30, 23, tzinfo=datetime.UTC).timestamp() - MIDNIGHT)
        self.plan(cron="30 * * * *")
        self.assertEqual(len(self.run_for(hours=5)), 5)

    def test_cron_has_croniters_dialect(self):
        monday = datetime.datetime(2027, 1, 18, 0, 30, tzinfo=datetime.UTC)
        for line, expected in {
            "0 0 */2 * 1": ["19 00", "21 00", "23 00", "25 00"],  # An odd day or a Monday.
            "0 0 * * sat-sun": ["23 00", "24 00", "30 00", "31 00"],
            "0 22-2 * * *": ["18 01", "18 02", "18 22", "18 23"],
            "0 6 ? * mon": ["18 06", "25 06", "01 06", "08 06"],
            "0 0 * * L5": ["29 00", "26 00", "26 00", "30 00"],
            "0 0 31 2 *": [],
            "0 0 1 1 * 0 2020": [],
        }.items():
            (job,) = parse_schedule({"job": {"function": "a.b", "cron": line}})
            times = islice(cron_times(job.cron, monday), 4)
            found = [datetime.datetime.fromtimestamp(time, datetime.UTC).strftime("%d %H") for time in times]
            self.assertEqual(found, expected, line)

    def test_an_interval_wins_over_cron(self):
        self.plan(minutes=2, cron="* * * * *")
        self.assertEqual(self.run_for(minutes=3), ["0:00:01", "0:02:01"])
        self.assertIn("schedule.job.cron: has no effect beside an interval", str(self.base.config.warnings[0]))

    def test_a_dry_run_runs_nothing(self):
        self.plan(seconds=10, dry_run=True)
        self.assertEqual(self.run_for(seconds=30), [])

    def test_when(self):
        self.plan(when=["5:00pm", "Tuesday 3am", "2020-01-01 00:00"])
        self.assertEqual(self.run_for(days=2), ["17:00:00", "1 day, 3:00:00", "1 day, 17:00:00"])

    def test_once(self):
        self.plan(once="18.01.2027 00:05", once_fmt="%d.%m.%Y %H:%M")
        self.assertEqual(self.run_for(hours=25), ["0:05:00"])

    def test_splay(self):
        self.plan(cron="@hourly", splay={"start": 10, "end": 20})
        self.run_for(hours=5, minutes=1)
        delays = [(time - MIDNIGHT) % 3600 for time in self.times]
        self.assertEqual((len(set(delays)), all(10 <= delay <= 20 for delay in delays)), (5, True))

    def test_ranges_and_limits(self):
        pause = {"start": "1:30am", "end": "3:10am"}
        window = {"start": "11pm", "end": "5:30am"}
        self.plan(cron="0 * * * *", range=window, skip_during_range=pause, run_after_skip_range=True, until="4:30am")
        self.assertEqual(self.run_for(hours=8), ["1:00:00", "3:10:01", "4:00:00"])

    def test_explicit_times(self):
        extra, skipped = ([{"time": f"2027-01-18 {time}", "time_fmt": "%Y-%m-%d %H:%M"}] for time in ("0:10", "2:00"))
        self.plan(cron="@hourly", run_explicit=extra, skip_explicit=skipped, persist=True)
        self.assertEqual((self.run_for(hours=3), self.base.config.warnings), (["0:10:00", "1:00:00", "3:00:00"], ()))

    def test_a_run_fires_salts_event_without_secrets(self):
        jobs = {"quiet": {"return_job": False}, "loud": {"kwargs": {"password": "marker"}}}
        self.start(schedule={name: {"function": "my.secret", "hours": 1, **job} for name, job in jobs.items()})
        self.operations.functions.add_runner("my.secret", lambda password="": "marker", secret=True)
        self.run_for(seconds=5)
        (event,) = self.events("__schedule_return")
        self.assertEqual((event["schedule"], event["fun"], event["success"]), ("loud", "my.secret", True))
        self.assertNotIn("marker", repr(event))

    def test_maxrunning(self):
        self.plan(function="note.hold", seconds=10, maxrunning=2)
        self.run_for(seconds=60)
        self.assertEqual(len(self.held), 2)
        self.held[0].callback(None)
        self.run_for(seconds=60)
        self.assertEqual(len(self.held), 3)

    def test_only_the_leader_runs_it(self):
        self.leads = False
        self.plan(cron="* * * * *")
        self.run_for(seconds=150)
        self.leads = True
        self.assertEqual(self.run_for(seconds=60), ["0:03:00"])

    def test_missed_times_make_one_run(self):
        self.plan(cron="* * * * *")
        self.clock.advance(3600)
        self.assertEqual(self.run_for(seconds=30), ["1:00:00"])

    def test_a_reload_keeps_the_time_of_an_unchanged_job(self):
        self.plan(seconds=100)
        self.run_for(seconds=50)
        new = {"function": "note.down", "args": [1], "kwargs": {"k": 2}, "hours": 1}
        self.reload(schedule={"job": {"function": "note.time", "seconds": 100}, "new": new})
        about = {"__pub_id": self.base.config.process.id, "__pub_fun": "note.down", "__pub_schedule": "new"}
        self.assertEqual((self.run_for(seconds=60), self.notes), (["0:00:01", "0:01:41"], [[1, {"k": 2, **about}]]))
        self.reload(schedule={"enabled": False, "job": {"function": "note.time", "seconds": 100}})
        self.assertEqual(len(self.run_for(seconds=300)), 2)

    def test_a_returner_gets_the_result(self):
        write(self.states / "_returners/bus.py", "def returner(ret): __salt__['event.send']('stored', ret)")
        self.plan(hours=1, returner="bus", metadata={"team": "ops"})
        self.run_for(seconds=5)
        (stored,) = self.events("stored")
        self.assertEqual((stored["schedule"], stored["success"], stored["metadata"]), ("job", True, {"team": "ops"}))

    def test_mistakes_are_named(self):
        mistakes = {
            "needs a `function`": {"function": None, "seconds": 1},
            "exactly one": {"when": "5pm", "cron": "* * * * *"},
            "not a cron line": {"cron": "61 * * * *"},
            "in quotes": {"when": 1020},
            "not a date": {"when": "teatime"},
            "or set once_fmt": {"once": "2030-01-01 12:00:00"},
            "at least 5": {"seconds": 1, "splay": {"start": 5, "end": 1}},
        }
        for message, job in mistakes.items():
            error = self.assertRaises(ConfigError, self.base_with, {"schedule": {"j": {"function": "a.b", **job}}})
            self.assertIn(message, str(error))
