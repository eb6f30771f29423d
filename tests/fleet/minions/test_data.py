import os
import shutil
import stat

from tmaster.errors import LimitExceeded, StorageError
from tmaster.fleet.events import Origin
from tmaster.sansio.wire.codec import pack

from .fleet import FleetTestCase, HeldThreads

GRAINS = {"os": "Debian", "roles": ["web"], "cpus": 4, "empty": "", "none": [], "deep": {"a": [1]}, 7: b"\xff"}
PILLAR = {"zone": "west"}
FILES = ("grains/web1.p", "pillar/web1.p", "minions/web1/data.p", "mine/web1.p", "minions/web1/mine.p")


class DataTestCase(FleetTestCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.fill()

    def fill(self):
        self.enrol("web1", GRAINS, PILLAR)
        self.ask("web1", "_mine", data={"ip": "10.0.0.1"})

    def known(self):
        data = self.area.data
        grains, pillar = self.successResultOf(data.grains("web1")), self.successResultOf(data.pillar("web1"))
        self.assertEqual(self.resolve("os:Debian", "grain"), ["web1"] if grains == GRAINS else [])
        self.assertEqual(self.resolve("zone:west", "pillar"), ["web1"] if pillar == PILLAR else [])
        return grains, pillar, self.ask("web1", "_mine_get", tgt="*", fun="ip").get("web1")

    def files(self):
        return [name for name in FILES if (self.cache / name).exists()]


class LayoutTests(DataTestCase):
    def test_both_layouts_are_written(self):
        mine = {"ip": "10.0.0.1"}
        expected = [GRAINS, PILLAR, {"grains": GRAINS, "pillar": PILLAR}, mine, mine]
        self.assertEqual([self.stored(name) for name in FILES], expected)
        self.assertEqual(os.listdir(self.cache / "grains"), ["web1.p"])

    def test_files_are_private_under_any_umask(self):
        """CVE-2020-17490."""
        self.addCleanup(os.umask, os.umask(0))
        self.keys.revoke("web1")
        self.fill()
        self.assertEqual({stat.S_IMODE((self.cache / name).stat().st_mode) for name in FILES}, {0o600})

    def test_the_same_data_is_not_written_again_even_after_a_restart(self):
        def identities():
            return [(found.st_ino, found.st_mtime_ns) for found in ((self.cache / name).stat() for name in FILES)]

        before = identities()
        self.fill()
        self.start()
        self.fill()
        self.assertEqual(identities(), before)

    def test_a_new_pillar_counts_at_once(self):
        self.known()
        self.successResultOf(self.area.data.record("web1", GRAINS, pack({"zone": "east"})))
        self.assertEqual(self.known()[1], {"zone": "east"})
        self.assertEqual(self.resolve("zone:east", "pillar"), ["web1"])

    def test_start_reads_nothing_and_a_target_waits_for_the_cache(self):
        threads = HeldThreads()
        threads.hold()
        self.start(threads)
        self.assertEqual(self.resolve("web*"), ["web1"])
        self.assertEqual(threads.held, [])
        asked = self.send("web1", "_mine_get", tgt="os:Debian", tgt_type="grain", fun="ip")
        self.assertNoResult(asked)
        threads.release()
        self.assertIn(b"10.0.0.1", self.successResultOf(asked).content)

    def test_a_cache_of_either_line_is_inherited_and_completed(self):
        for others in (("grains", "pillar", "mine"), ("minions",)):
            self.stop()
            for folder in others:
                shutil.rmtree(self.cache / folder)
            for name in self.files():
                self.store_as_tool(name, self.stored(name))
            self.start()
            self.assertEqual(self.known(), (GRAINS, PILLAR, "10.0.0.1"))
            self.assertEqual(self.files(), list(FILES))

    def test_without_minion_data_cache_nothing_is_kept(self):
        self.keys.revoke("web1")
        self.start(minion_data_cache=False)
        self.fill()
        self.assertEqual(self.files(), [])
        self.assertEqual(self.resolve("os:Plan9", "grain"), ["web1"])
        self.assertEqual(self.resolve("os:Plan9", "grain", certain=True), [])


class ToolTests(DataTestCase):
    def setUp(self):
        super().setUp()
        self.known()

    def test_3008_clears_grains(self):
        (self.cache / "grains/web1.p").unlink()
        self.assertEqual(self.known(), (None, PILLAR, "10.0.0.1"))
        self.assertEqual(self.stored("minions/web1/data.p"), {"pillar": PILLAR})
        self.successResultOf(self.area.data.record("web1", GRAINS, PILLAR))
        self.assertEqual(self.stored("grains/web1.p"), GRAINS)

    def test_3008_rewrites_the_mine_and_the_other_layout_follows_unasked(self):
        self.store_as_tool("mine/web1.p", {"ip": "10.9.9.9"})
        for reader in self.clock.getReaders():
            reader.doRead()
        self.clock.advance(1)
        self.assertEqual(self.stored("minions/web1/mine.p"), {"ip": "10.9.9.9"})
        self.assertEqual(self.known()[2], "10.9.9.9")

    def test_3006_clears_pillar_and_says_so(self):
        self.store_as_tool("minions/web1/data.p", {"grains": GRAINS})
        self.events.fire("salt/run/1/ret", {"fun": "runner.cache.clear_pillar"}, Origin.TOOL)
        self.assertEqual(self.known(), (GRAINS, None, "10.0.0.1"))
        self.assertIsNone(self.stored("pillar/web1.p"))

    def test_the_sweep_finds_a_silent_deletion(self):
        (self.cache / "minions/web1/mine.p").unlink()
        self.successResultOf(self.area.chores[0].run(0))
        self.assertEqual(self.known(), (GRAINS, PILLAR, None))
        self.assertIsNone(self.stored("mine/web1.p"))

    def test_a_deletion_after_a_restore_is_not_undone(self):
        self.stop()
        for name in FILES:
            os.utime(self.cache / name, (1_700_000_000, 1_700_000_000))
        self.start()
        self.assertEqual(self.known(), (GRAINS, PILLAR, "10.0.0.1"))
        (self.cache / "mine/web1.p").unlink()
        self.assertEqual(self.known(), (GRAINS, PILLAR, None))

    def test_a_deletion_while_the_master_is_down_is_not_undone(self):
        self.stop()
        shutil.rmtree(self.cache / "minions/web1")
        self.start()
        self.assertEqual(self.known(), (None, None, None))
        self.assertEqual(self.files(), [])

    def test_the_whole_cache_is_removed_and_watched_again(self):
        shutil.rmtree(self.cache)
        self.assertEqual(self.known(), (None, None, None))
        self.fill()
        self.assertEqual(self.known(), (GRAINS, PILLAR, "10.0.0.1"))
        (self.cache / "grains/web1.p").unlink()
        self.assertIsNone(self.known()[0])

    def test_a_change_during_a_read_is_not_lost(self):
        threads = HeldThreads()
        self.start(threads)
        self.resolve("os:Debian", "grain")
        threads.hold()
        asked = self.send("web1", "_mine_get", tgt="*", fun="ip")
        reading, threads.held = threads.held, None
        self.ask("web1", "_mine", data={"ip": "new"})
        threads.held = reading
        threads.release()
        self.assertIn(b"10.0.0.1", self.successResultOf(asked).content)
        self.assertEqual(self.known()[2], "new")


class KeyTests(DataTestCase):
    def test_a_new_key_under_an_old_id_starts_empty(self):
        self.known()
        self.keys.revoke("web1")
        self.assertEqual(self.files(), [])
        self.keys.admit("web1", "second")
        self.assertEqual(self.known(), (None, None, None))

    def test_preserved_data_returns_only_with_its_own_key(self):
        for restart in (False, True):
            for key, expected in (("first", (GRAINS, PILLAR, "10.0.0.1")), ("second", (None, None, None))):
                self.start(preserve_minion_cache=True)
                self.fill()
                self.keys.revoke("web1")
                self.assertEqual(self.files(), list(FILES))
                self.assertEqual(self.resolve("os:Debian", "grain"), [])
                if restart:
                    self.stop()
                self.keys.admit("web1", key)
                if restart:
                    self.start(preserve_minion_cache=True)
                self.assertEqual(self.known(), expected)

    def test_a_mine_that_stock_salt_left_behind_is_not_inherited(self):
        self.store_as_tool("mine/old.p", {"ip": "10.9.9.9"})
        self.start()
        self.keys.admit("old")
        self.assertEqual(self.ask("old", "_mine_get", tgt="*", fun="ip"), {"web1": "10.0.0.1"})

    def test_a_pillar_that_outlived_its_key_is_dropped(self):
        self.keys.revoke("web1")
        self.keys.admit("web1", "second")
        self.successResultOf(self.area.data.record("web1", GRAINS, PILLAR, "first"))
        self.assertEqual(self.files(), [])

    def test_data_that_cannot_be_erased_stays_hidden_until_it_can(self):
        obstacle = self.cache / "grains/web1.p"
        obstacle.unlink()
        obstacle.mkdir()
        self.keys.revoke("web1")
        self.keys.admit("web1", "second")
        self.assertEqual(self.known(), (None, None, None))
        obstacle.rmdir()
        self.successResultOf(self.area.chores[0].run(0))
        self.assertEqual(self.files(), [])
        self.fill()
        self.assertEqual(self.known(), (GRAINS, PILLAR, "10.0.0.1"))


class FaultTests(DataTestCase):
    def test_a_corrupt_file_harms_no_other_minion_and_heals(self):
        self.enrol("web2", GRAINS, PILLAR)
        for name in FILES:
            (self.cache / name).write_bytes(b"\xc1")
        self.assertEqual(self.resolve("G@os:Debian or I@zone:west", "compound"), ["web2"])
        self.assertGreater(self.metrics.counters["minion_data_failures_total"].value(), 0)
        self.keys.revoke("web2")
        self.fill()
        self.assertEqual(self.known(), (GRAINS, PILLAR, "10.0.0.1"))

    def test_a_failed_write_is_reported_and_tried_again(self):
        self.keys.admit("web2")
        (self.cache / "minions/web2").write_text("in the way")
        self.failureResultOf(self.area.data.record("web2", GRAINS, {}), StorageError)
        (self.cache / "minions/web2").unlink()
        self.successResultOf(self.area.data.record("web2", GRAINS, {}))
        self.assertEqual(self.stored("grains/web2.p"), GRAINS)

    def test_an_id_never_leaves_the_cache(self):
        """CVE-2024-22231, CVE-2025-22238."""
        before = sorted(self.root.rglob("*"))
        for name in ("../../out", "..", "a/b", "", "x" * 300):
            self.keys.keys[name] = "first"
            self.failureResultOf(self.area.data.record(name, GRAINS, PILLAR), StorageError)
        self.assertEqual(sorted(self.root.rglob("*")), before)

    def test_oversize_grains_are_refused(self):
        self.start(tmaster={"limits": {"grains_bytes": 1000}})
        failure = self.failureResultOf(self.area.data.record("web1", {"os": "x" * 1000}, {}), LimitExceeded)
        self.assertIn("tmaster.limits.grains_bytes", failure.getErrorMessage())
        self.assertEqual(self.known()[0], GRAINS)
