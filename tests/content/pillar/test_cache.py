"""`pillar_cache`."""

import os

from twisted.internet.defer import Deferred

from tmaster.content.pillar.cache import CLEAR_TAG
from tmaster.fleet.events import Origin
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.worker.render.settings import Subject

from .site import PillarTestCase


class DiskCacheTests(PillarTestCase):
    backend = "disk"

    def setUp(self):
        super().setUp()
        self.options = {"pillar_cache": True, "pillar_cache_backend": self.backend, "pillar_cache_ttl": 100}
        self.options["pillar_roots"] = {"__env__": [self.root]}
        self.configure(**self.options, tmaster={"pillar": {"override_last": True}})
        self.cache = self.area.service.cache
        self.write({"top.sls": "{{ saltenv }}: {'*': [a]}"})
        self.edit(1)
        self.assertEqual([self.version(id=id) for id in ("web1", "db1")], [1, 1])
        self.edit(2)

    def edit(self, version):
        self.write({"a.sls": f"{{version: {version}, id: {{{{ grains.id }}}}}}"})

    def version(self, id="web1", **load):
        pillar = self.pillar(id=id, **load)
        self.assertEqual(pillar["id"], id)
        return pillar["version"]

    def test_a_pillar_is_kept_for_its_time_whatever_the_grains(self):
        self.clock.advance(100)
        self.assertEqual(self.version(grains={"pid": 7}), 1)
        self.clock.advance(1)
        self.assertEqual(self.version(), 2)

    def test_environments_and_additions_do_not_mix(self):
        asked = [{"pillarenv": "dev"}, {"saltenv": "dev"}, {}, {"extra_minion_data": {"a": 1}}]
        self.assertEqual([self.version(**load) for load in asked], [2, 2, 1, 2])

    def test_an_override_lies_over_the_cached_pillar_and_stays_out_of_it(self):
        self.assertEqual(self.pillar(pillar_override={"own": 1}), {"version": 1, "id": "web1", "own": 1})
        self.configure(**self.options, tmaster={"pillar": {"override_last": False}})
        self.assertEqual(self.version(pillar_override={"own": 1}), 2)
        self.assertEqual(self.pillar(), {"version": 1, "id": "web1"})

    def test_a_new_key_and_fewer_rights_get_no_old_pillar(self):
        self.keys.keys["web1"] = "another"
        self.assertEqual(self.version(), 2)
        self.configure(**self.options, tmaster={"environments": {"*": ["base"]}})
        self.assertEqual(self.version("db1"), 2)

    def test_a_refresh_clears_only_that_minions_and_tells_the_cluster(self):
        self.assertEqual([self.version(clean_cache=True), self.version(), self.version("db1")], [2, 2, 1])
        self.assertEqual([event.data["minions"] for event in self.fired if event.tag == CLEAR_TAG], ["web1"])
        self.events.fire(CLEAR_TAG, {"minions": "db1"}, Origin.CLUSTER)
        self.assertEqual(self.version("db1"), 2)

    def test_a_stock_runner_clears_but_no_minions_event(self):
        data = {"fun": "runner.pillar.clear_pillar_cache", "fun_args": [{"minion": "web*"}]}
        self.events.fire("salt/run/1/new", data, Origin.MINION)
        self.assertEqual(self.version(), 1)
        self.events.fire("salt/run/1/new", data, Origin.TOOL)
        self.assertEqual([self.version(), self.version("db1")], [2, 1])

    def test_errors_are_not_kept(self):
        self.assertIn("_errors", self.pillar({"a.sls": "{{ broken"}, clean_cache=True))
        self.edit(3)
        self.assertEqual(self.version(), 3)

    def test_a_pillar_that_was_being_compiled_at_the_clearing_is_not_kept(self):
        compiles = [Deferred(), Deferred()]
        Deferred.fromCoroutine(self.cache.fetch(Subject("new", {}), "", lambda: compiles[0]))
        self.result(self.cache.clear("*"))
        compiles[0].callback((pack({"old": True}), False))
        self.assertNoResult(Deferred.fromCoroutine(self.cache.fetch(Subject("new", {}), "", lambda: compiles[1])))

    def test_what_lies_on_disk(self):
        file = self.config().process.cachedir / "pillar_cache/web1"
        self.assertEqual(file.stat().st_mode & 0o777, 0o600)
        self.assertEqual(unpack(file.read_bytes())["CacheDisk_data"], {"web1": {None: {"version": 1, "id": "web1"}}})
        file.write_bytes(b"damaged")
        self.assertEqual(self.version(), 2)
        os.utime(file, (-200, -200))
        self.result(self.cache.sweep(0))
        self.assertEqual(os.listdir(file.parent), ["db1"])


class MemoryCacheTests(DiskCacheTests):
    backend = "memory"

    def test_what_lies_on_disk(self):
        self.assertFalse((self.config().process.cachedir / "pillar_cache").exists())
