"""What every HeldStore does. A test case supplies `make_store()`, which opens the same data each time."""

from dataclasses import replace

from tmaster.errors import BadMessage
from tmaster.sansio.wire.job import Job
from tmaster.storage.held import StoredHeldJob


def held_job(jid, held_at=10.0):
    job = Job(jid, "test.echo", [b"\xff\0"], "*", "glob", "root", extras={"metadata": {"hold": 60}})
    return StoredHeldJob(job, held_at, held_at + 60, {"web": "aa", "db": "bb"})


class HeldStoreContract:
    def test_jobs_read_back_oldest_first_until_they_are_owed_to_nobody(self):
        store = self.make_store()
        late, early = store.save([held_job("1", 20.0), held_job("2")])
        self.assertEqual(self.make_store().load(), ([early, late], []))
        fewer, _ = store.save([replace(late, owed={"db": "bb"}), replace(early, owed={})])
        self.assertEqual(self.make_store().load(), ([fewer], []))

    def test_a_jid_that_is_a_path_is_refused(self):
        """CVE-2025-22242"""
        self.assertRaises(BadMessage, self.make_store().save, [held_job("../1")])
