"""Faults that a master in memory can show. `python -m faults` does the rest to a real one."""

from tmaster.client.minion import KeyPending
from tmaster.commands.requests.replays import PILLAR_REPEATS
from tmaster.errors import AuthenticationError

from ..support import FleetCase


class DamageTests(FleetCase):
    def setUp(self):
        self.start()
        for id in ("a", "b"):
            self.master.enrol(id).functions["own.name"] = lambda id=id: id
        self.jid = self.master.publish("*", "own.name")
        self.master.advance(1)

    def returns(self):
        found = self.master.wait(self.parts.jobs.cache.returns(self.jid))
        self.master.advance(1.1)
        return sorted(found)

    def test_sound_files_are_not_reported(self):
        self.assertEqual(self.returns(), ["a", "b"])
        self.assertEqual(self.count("job_cache_damaged_total"), 0)

    def test_a_damaged_return_is_named_and_left_out(self):
        (file,) = self.cache.glob("jobs/*/*/a/return.p")
        file.write_bytes(b"\xc1")
        self.assertEqual(self.returns(), ["b"])
        self.assertIn(f"{str(file)!r} is damaged", self.log())
        self.assertEqual(self.count("job_cache_damaged_total"), 1)

    def test_damaged_secrets_and_held_jobs_are_counted(self):
        self.master.stop()
        (self.cache / "tmaster/held").mkdir(exist_ok=True)
        for name in ("secrets", f"held/{self.jid}"):
            (self.cache / "tmaster" / name).write_bytes(b"\xc1")
        self.master.start()
        self.assertEqual([self.count(f"{kind}_read_failures_total") for kind in ("secrets", "held_job")], [1, 1])

    def test_a_damaged_journal_is_named(self):
        segment = next(self.cache.glob("tmaster/journal/*"))
        content = segment.read_bytes()
        self.master.stop()
        segment.write_bytes(content[:-1] + b"?")
        self.master.start()
        self.assertIn(f"{str(segment)!r} is damaged", self.log())  # At once: the master may not live another second.
        self.assertEqual(self.returns(), ["a", "b"])
        self.assertFalse(segment.exists())  # Long before the next regular checkpoint.


class UnwritableKeyTests(FleetCase):
    def test_the_minion_is_told_to_wait_and_its_next_try_is_stored(self):
        self.start()
        minion, pending = self.master.minion("a"), self.pki / "minions_pre"
        pending.rmdir()
        pending.symlink_to("nowhere")
        self.assertRaises(KeyPending, self.master.wait, minion.sign_in())
        self.assertEqual(self.count("key_write_failures_total"), 1)
        pending.unlink()
        self.assertRaises(KeyPending, self.master.wait, minion.sign_in())
        self.assertEqual(self.keys("minions_pre"), ["a"])


class DepartureTests(FleetCase):
    def test_a_minion_that_goes_is_named_and_counted(self):
        self.start()
        minion = self.master.enrol("a")
        self.master.advance(1)
        self.assertEqual(self.count("minion_departures_total"), 0)
        self.master.wait(minion.close())
        self.assertIn("'a' is no longer connected", self.log())
        self.assertEqual(self.count("minion_departures_total"), 1)


class RepeatedPillarTests(FleetCase):
    """CVE-2024-38823. When a pillar is slow, a stock minion sends the very same bytes again."""

    def setUp(self):
        self.start()
        self.session = self.signed_in("a")

    def request(self, role):
        return self.load(self.session, "_pillar", grains={"role": role}, ver="2")

    def test_the_latest_is_served_a_few_times(self):
        load = self.request("web")
        for _ in range(1 + PILLAR_REPEATS):
            self.assertEqual(self.ask(self.session, load), {})
        self.assertRaises(AuthenticationError, self.ask, self.session, load)

    def test_an_earlier_one_cannot_put_old_grains_back(self):
        earlier, later = self.request("web"), self.request("db")
        for load in (earlier, later):
            self.ask(self.session, load)
        self.assertRaises(AuthenticationError, self.ask, self.session, earlier)
        self.assertEqual(self.ask(self.session, later), {})
