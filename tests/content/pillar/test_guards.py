"""What a minion cannot get by lying, each beside the ordinary use."""

import os

from twisted.internet.defer import fail

from tmaster.content.pool import WorkerError
from tmaster.errors import BadMessage, ConfigError

from .site import TOP, PillarTestCase, failed, missing, write

BY_ROLE = {"top.sls": "base: {'G@role:db': [db], 'G@role:web': [web]}", "db.sls": "db: 1", "web.sls": "web: 1"}


class SandboxTests(PillarTestCase):
    def test_underscore_attributes_raise(self):
        """CVE-2021-25283"""
        for expression in (
            "''.__class__",
            "salt._scope",
            "salt['grains.get'].__self__",
            "salt['grains.get'].__globals__",
            "'{0.__class__}'.format(1)",
            "'' | method_call('__dir__')",
            "'{0.__class__}' | method_call('format', 1)",
        ):
            self.assertEqual(self.rendered('a: "{{ ' + expression + ' }}"'), {"_errors": [failed("a")]}, expression)
        self.assertEqual(self.value("'a b' | method_call('split')"), ["a", "b"])

    def test_a_grain_is_never_source(self):
        """CVE-2021-25283"""
        self.assertEqual(self.value("grains.x", grains={"x": "{{ 7 * 7 }}"}), "{{ 7 * 7 }}")

    def test_a_grain_cannot_name_a_file_outside_the_roots(self):
        outside = write(self.dir, {"marker.sls": "marker: 1", "pillar-2/marker.sls": "marker: 1"}) / "marker"
        self.write({"ok.sls": "ok: 1"})
        imports = "{% import_yaml grains.x ~ '.sls' as d %}{{ d }}"
        for name in (str(outside), "../marker", "d/../../marker", f"{self.root}-2/marker", f"{self.root}/../marker"):
            self.assertEqual(self.rendered(imports, grains={"x": name}), {"_errors": [failed("a")]})
            pillar = self.rendered("include: ['{{ grains.x }}']", grains={"x": name})
            self.assertEqual(list(pillar), ["_errors"])
        for name in ("ok", "d/../ok", f"{self.root}/ok"):
            self.assertEqual(self.rendered(imports, grains={"x": name}), {"ok": 1})

    def test_a_fifo_does_not_stall(self):
        """CVE-2025-22242"""
        self.write({"top.sls": TOP})
        os.mkfifo(self.root / "a.sls")
        self.assertEqual(self.pillar(), {"_errors": [missing("a")]})

    def test_a_broken_top_file_stays_on_the_master(self):
        pillar = self.pillar({"top.sls": "base: {'*': [marker]}\n{{ nothing }}"})
        self.assertEqual(pillar, {"_errors": [failed("").replace("SLS ''", "Primary Top file")]})

    def test_a_grain_cannot_choose_an_sdb_value(self):
        stored = write(self.dir, {"sdb.yaml": "k: stored"}) / "sdb.yaml"
        self.configure(store={"driver": "yaml", "files": [stored]})
        both = "[salt.config.get('x'), salt.config.get('grains:x'), salt.sdb.get('sdb://store/k')]"
        self.assertEqual(self.value(both, grains={"x": "sdb://store/k"}), ["sdb://store/k"] * 2 + ["stored"])


class RequestTests(PillarTestCase):
    def test_the_id_grain_is_the_proven_id(self):
        self.assertEqual(self.value("grains.id", grains={"id": "db1"}), "web1")
        self.assertEqual(self.result(self.minions.data.grains("web1")), {"id": "web1"})
        self.assertEqual([event.tag for event in self.fired], ["minion/refresh/web1"])

    def test_malformed_requests(self):
        for load in ({}, {"grains": []}, {"grains": {}, "pillarenv": ["a"]}, {"grains": {}, "saltenv": "a\0"}):
            self.assertRaises(BadMessage, self.ask, "_pillar", **load)

    def test_on_demand_external_pillars(self):
        """CVE-2025-22237, CVE-2025-22241"""
        ext = {"cmd_yaml": f"touch {self.dir}/ran; echo 'b: 2'"}
        self.assertEqual(self.rendered("a: 1", ext=ext), {"a": 1})
        self.configure(on_demand_ext_pillar=["cmd_yaml", "git"])
        self.assertEqual(self.pillar(ext={**ext, "stack": "x"}), {"a": 1})
        self.assertFalse((self.dir / "ran").exists())
        self.assertEqual(self.pillar(ext=ext), {"a": 1, "b": 2})
        self.assertIn("cannot be named on demand", self.pillar(ext={"git": ["main file:///x"]})["_errors"][0])

    def test_an_id_never_becomes_shell_syntax_or_an_option(self):
        """CVE-2020-16846"""
        self.configure(ext_pillar=[{"cmd_yaml": f"cd {self.dir}; echo id: %s"}])
        for id in ("a;touch ran", "$(touch ran)", "-n", "a'b"):
            self.assertIn("not safe in a command", self.pillar(id=id)["_errors"][0])
        self.assertFalse((self.dir / "ran").exists())
        self.assertEqual(self.pillar(id="web-1.example"), {"id": "web-1.example"})

    def test_an_override_is_not_cached_for_targeting(self):
        self.rendered("tier: basic")
        self.assertEqual(self.pillar(pillar_override={"tier": "gold"}), {"tier": "gold"})
        self.assertEqual(self.result(self.minions.data.pillar("web1")), {"tier": "basic"})

    def test_the_top_file_does_not_see_the_override(self):
        files = {"top.sls": "base: {'I@tier:gold': [a]}", "a.sls": "a: 1"}
        self.configure(ext_pillar_first=True)
        self.assertEqual(self.pillar(files, pillar_override={"tier": "gold"}), {"tier": "gold"})
        self.configure(ext_pillar_first=True, tmaster={"pillar": {"override_last": False}})
        self.assertEqual(self.pillar(pillar_override={"tier": "gold"}), {"tier": "gold", "a": 1})

    def test_a_lost_worker_gives_an_error_and_keeps_the_cached_pillar(self):
        self.rendered("a: 1")
        self.patch(self.workers.workers, "call", lambda *args, **kwargs: fail(WorkerError("the worker died")))
        self.assertEqual(self.pillar(), {"_errors": ["The master could not compile the pillar: the worker died"]})
        self.assertEqual(self.result(self.minions.data.pillar("web1")), {"a": 1})
        self.assertEqual(self.metrics.counters["pillars_total"].value("failed"), 1)


class GrainTests(PillarTestCase):
    def test_a_changed_pin_gets_the_old_pillar_and_raises_an_event(self):
        self.configure(tmaster={"pillar": {"pinned_grains": ["role"]}})
        self.assertEqual(self.pillar(BY_ROLE, grains={"role": "web"}), {"web": 1})
        for claimed in ({"role": "db", "n": 2}, {"n": 2}):
            self.fired.clear()
            self.assertEqual(self.pillar(grains=claimed), {"web": 1})
            self.assertEqual(
                (self.fired[0].tag, self.fired[0].data["grains"]), ("tmaster/grains/web1/pinned", ["role"])
            )
        self.assertEqual(self.result(self.minions.data.grains("web1")), {"role": "web", "n": 2, "id": "web1"})
        self.keys.revoke("web1")
        self.keys.admit("web1", "second")
        self.assertEqual(self.pillar(grains={"role": "db"}), {"db": 1})

    def test_absence_is_pinned_even_by_a_request_with_an_override(self):
        self.configure(tmaster={"pillar": {"pinned_grains": ["role"]}})
        self.pillar(BY_ROLE, pillar_override={"x": 1})
        self.assertEqual(self.pillar(grains={"role": "db"}), {})

    def test_assigned_grains(self):
        self.configure(tmaster={"pillar": {"assigned_grains": {"*": {"role": "web"}, "db*": {"role": "db"}}}})
        self.assertEqual(self.pillar(BY_ROLE, grains={"role": "db"}), {"web": 1})
        self.assertEqual(self.pillar(id="db1"), {"db": 1})

    def test_pins_need_the_cache(self):
        pins = {"pillar": {"pinned_grains": ["role"]}}
        self.assertRaises(ConfigError, self.configure, minion_data_cache=False, tmaster=pins)


class EnvironmentTests(PillarTestCase):
    def test_a_development_minion_gets_no_production_pillar(self):
        files = {f"{env}/top.sls": f"{env}: {{'*': [a]}}" for env in ("dev", "prod")}
        files |= {"dev/a.sls": "dev: 1", "prod/a.sls": "prod: 1", "prod/s.cfg": "a.sls"}
        write(self.dir, files)
        rules = {"environments": {"dev*": ["dev"], "prod*": ["prod"]}}
        stack = [{"stack": {"opts:file_client": {"local": f"{self.dir}/__env__/s.cfg"}}}]
        for roots in ({env: [self.dir / env] for env in ("dev", "prod")}, {"__env__": [self.dir / "__env__"]}):
            self.configure(pillar_roots=roots, tmaster=rules, ext_pillar=stack)
            self.assertNotIn("prod", self.pillar(id="dev1"))
            self.assertNotIn("prod", self.pillar(id="dev1", saltenv="prod"))
            self.assertEqual(list(self.pillar(id="dev1", pillarenv="prod")), ["_errors"])
            self.assertEqual(self.pillar(id="dev1", pillarenv="dev"), {"dev": 1})
            self.assertEqual(self.pillar(id="prod1", saltenv="prod"), {"prod": 1})
