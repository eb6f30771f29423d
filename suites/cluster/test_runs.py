"""Runs on PostgreSQL: any master starts and steers them, and they outlast their leader."""

from tests.automation.runs.support import NO_SALT, CrashProperty, Workers, minions_by_status
from tmaster.client import Order, Rollout
from tmaster.storage.files.runs import FileRunStore
from tmaster.storage.postgres.runs import SharedRunStore
from tmaster.storage.runs import copy_runs

from .support import ClusterCase, sql


class SharedRunTests(CrashProperty, ClusterCase):
    store = SharedRunStore

    @property
    def leader(self):
        return next((each for each in self.masters if each.parts.cluster.link.is_leader()), self.masters[0])

    def crash_site(self, ids):
        masters = self.start(ours=NO_SALT)
        fleet = Workers(masters[0].reactor)
        for number, id in enumerate(ids):
            fleet.equip(self.enrol(masters[number % 2], id))
        return fleet

    def restart(self, revive):
        old = self.leader
        old.stop()
        revive()
        self.advance(2)
        self.assertTrue(next(each for each in self.masters if each is not old).parts.cluster.link.is_leader())
        old.start()

    def test_a_master_that_does_not_lead_starts_steers_and_follows(self):
        fleet = self.crash_site("abc")
        other = next(each for each in self.masters if each is not self.leader)
        runs = other.service.runs
        jid = other.wait(runs.roll_out(Order("*", "mark.it"), Rollout("1,2", approve=True)))
        self.advance(3)
        self.assertEqual((other.wait(runs.show(jid))["status"], fleet.marks), ("awaiting approval", ["it@a"]))
        other.wait(runs.steer(jid, "approve"))
        self.assertEqual(minions_by_status(other.wait(runs.wait(jid), 4)), {"succeeded": "abc"})

        shared, files = other.parts.cluster.store.runs, FileRunStore(self.folder / "exported")
        self.assertEqual([copy_runs(shared, files) for _ in range(2)], [1, 1])
        self.assertEqual(*([record for _, record in store.read(jid, 0).records] for store in (shared, files)))
        shared.expire(0)
        self.assertEqual((shared.jids(is_open=True), shared.jids(is_open=False)), ([], [jid]))
        shared.expire(2**33)
        self.assertEqual(sql("SELECT name FROM records WHERE kind LIKE '%%run' AND value IS NOT NULL"), [])
