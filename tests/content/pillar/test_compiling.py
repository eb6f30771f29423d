"""Top files, includes, merging and errors. The expected values are stock Salt's."""

import json

from .site import TOP, PillarTestCase, failed, missing, write


class TopTests(PillarTestCase):
    def test_matchers(self):
        self.configure(nodegroups={"front": "G@role:web"})
        top = """
            base:
              'web*': [glob]
              'db*': [other]
              '^web\\d$': [match: pcre, pcre]
              'role:web': [match: grain, grain]
              'G@role:web and not web1': [other]
              front: [match: nodegroup, group]
              'a and and': [other]
        """
        files = {f"{name}.sls": f"{name}: 1" for name in ("glob", "other", "pcre", "grain", "group")}
        pillar = self.pillar({"top.sls": top, **files}, grains={"role": "web"})
        self.assertEqual(list(pillar), ["glob", "pcre", "grain", "group"])
        self.assertIn("by the grain 'role', which any minion can claim", self.log.text)

    def test_order_and_a_repeated_target(self):
        files = {
            "top.sls": "include: [more]\nbase: {'*': [a], 'w*': [b, order: -1], web1: [c]}",
            "more.sls": "base: {'*': [d]}",
            **{f"{name}.sls": f"{name}: 1" for name in "abcd"},
        }
        self.assertEqual(list(self.pillar(files)), ["b", "d", "c"])

    def test_globs_and_missing_files(self):
        top = "base: {'*': ['d.*', gone, 'no*', spare], db: [spare, ignore_missing: true]}\nqa: {'*': [a]}"
        pillar = self.pillar({"top.sls": top, "d/init.sls": "init: 1", "d/x/y.sls": "y: 1", "d/a.sls": "a: 1"})
        errors = [missing("gone"), missing("no*"), "No matching pillar environment for environment 'qa' found"]
        self.assertEqual(list(pillar.items()), [("a", 1), ("y", 1), ("_errors", errors)])

    def test_environments(self):
        dev = write(self.dir / "dev", {"top.sls": "dev: {'*': [a]}", "a.sls": "env: {{ saltenv }}\ndev: 1"})
        roots = {"dev": [dev], "base": [self.root]}
        self.configure(pillar_roots=roots)
        self.assertEqual(self.rendered("env: base"), {"env": "dev", "dev": 1})
        self.assertEqual(self.pillar(pillarenv="base"), {"env": "base"})
        self.assertEqual(self.pillar(pillarenv="other"), {})
        self.configure(pillar_roots=roots, env_order=["dev", "base"])
        self.assertEqual(self.pillar(), {"env": "base", "dev": 1})
        self.configure(pillar_roots=roots, pillarenv_from_saltenv=True)
        self.assertEqual(self.pillar(saltenv="base"), {"env": "base"})

    def test_a_root_for_any_environment(self):
        write(self.dir / "envs", {"qa/top.sls": "{{ saltenv }}: {'*': [a]}", "qa/a.sls": "qa: 1"})
        self.configure(pillar_roots={"__env__": [self.dir / "envs/__env__"]})
        self.assertEqual(self.pillar(pillarenv="qa"), {"qa": 1})
        self.assertEqual(self.pillar(pillarenv="../envs/qa"), {})

    def test_a_malformed_top_file_is_an_error(self):
        for top, cause in {
            "base: {'*': a}": "must hold a list",
            "base: [a]": "must hold a map",
            "base: {'*': [match: glop, a]}": "unknown matcher 'glop'",
            "just words": "must be a map",
        }.items():
            self.assertEqual(list(self.pillar({"top.sls": top, "a.sls": "a: 1"})), ["_errors"])
            self.assertIn(cause, self.log.text)


class IncludeTests(PillarTestCase):
    def test_a_leading_slash_means_the_root(self):
        files = {"top.sls": "base: {'*': [/a, /etc/hosts]}", "a.sls": "include: [/d/b]", "d/b.sls": "b: 1"}
        self.assertEqual(self.pillar(files), {"b": 1, "_errors": [missing("/etc/hosts")]})

    def test_the_includer_wins_unless_told_otherwise(self):
        files = {"top.sls": TOP, "a.sls": "include: [b]\nx: {v: a, a: 1}", "b.sls": "include: [a]\nx: {v: b, b: 1}"}
        self.assertEqual(self.pillar(files), {"x": {"v": "a", "a": 1, "b": 1}})
        self.configure(pillar_includes_override_sls=True)
        self.assertEqual(self.pillar()["x"]["v"], "b")

    def test_key_and_leaking_defaults(self):
        a = "include: [b: {key: 'x:y', defaults: {n: 1}}, c]"
        pillar = self.pillar({"top.sls": TOP, "a.sls": a, "b.sls": "b: {{ n }}", "c.sls": "c: {{ n }}"})
        self.assertEqual(pillar, {"x": {"y": {"b": 1}}, "c": 1})

    def test_a_relative_include_also_takes_the_top_level_file(self):
        files = {"top.sls": TOP, "a/init.sls": "include: [.x]", "a/x.sls": "v: near", "x.sls": "v: far\nfar: 1"}
        self.assertEqual(self.pillar(files), {"v": "near", "far": 1})

    def test_a_file_included_under_two_keys_is_not_shared(self):
        files = {
            "top.sls": "base: {'*': [a, b, c]}",
            "a.sls": "include: [common: {key: x}]",
            "b.sls": "include: [common: {key: y}]",
            "c.sls": "x: {more: 1}",
            "common.sls": "v: 1",
        }
        self.assertEqual(self.pillar(files), {"x": {"v": 1, "more": 1}, "y": {"v": 1}})

    def test_errors(self):
        files = {
            "top.sls": "base: {'*': [a, b, c]}",
            "a.sls": "include: [broken, gone, words]\na: 1",
            "b.sls": "include: a",
            "c.sls": "",
            "broken.sls": "{{ nothing }}",
            "words.sls": "some words",
        }
        not_a_map = "SLS 'words' does not render to a dictionary"
        errors = [failed("broken")] * 2 + [missing("gone")] + [not_a_map] * 2
        errors.append("Include Declaration in SLS 'b' is not formed as a list")
        self.assertEqual(self.pillar(files), {"a": 1, "include": "a", "_errors": errors})


class MergeTests(PillarTestCase):
    def merged(self, **options):
        self.configure(**options)
        a, b = "m: {l: [1, 2], a: 1}\nn: {a: 1}", "m: {l: [2, 3, 3], b: 1}\nn: null"
        return self.pillar({"top.sls": "base: {'*': [a, b]}", "a.sls": a, "b.sls": b})

    def test_strategies(self):
        self.assertEqual(self.merged(), {"m": {"l": [2, 3, 3], "a": 1, "b": 1}, "n": None})
        self.assertEqual(self.merged(pillar_merge_lists=True)["m"]["l"], [1, 2, 3, 3])
        for strategy in ("overwrite", "aggregate"):
            self.assertEqual(self.merged(pillar_source_merging_strategy=strategy)["m"], {"l": [2, 3, 3], "b": 1})

    def test_aliases_stay_shared_also_from_the_cache(self):
        files = {"top.sls": "base: {'*': [a, b]}", "a.sls": "a: &a\n  x: 1\nb: *a\n", "b.sls": "a: {y: 2}"}
        for _ in range(3):
            self.assertEqual(self.pillar(files), {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 2}})
        self.assertEqual(self.pillar({"b.sls": ""}), {"a": {"x": 1}, "b": {"x": 1}})

    def test_the_override_wins_and_comes_first(self):
        pillar = self.rendered("a: 1\nb: {c: 1, d: 1}", pillar_override={"b": {"d": 2}})
        self.assertEqual(json.dumps(pillar), '{"b": {"d": 2, "c": 1}, "a": 1}')

    def test_pillar_opts(self):
        self.configure(pillar_opts=True, site_name="oslo")
        self.assertEqual(self.rendered("a: 1")["master"]["site_name"], "oslo")
        self.assertNotIn("tmaster", self.pillar()["master"])

    def test_templates_do_not_see_the_secrets_of_the_database(self):
        self.configure(tmaster={"database": "postgresql://a:b@127.0.0.1/a", "database_passphrase": "c", "syndics": []})
        seen = self.value("[opts.tmaster, salt['config.get']('tmaster')]")
        self.assertEqual([sorted(ours) for ours in seen], [["salt_helper", "syndics"]] * 2)


class RootsTests(PillarTestCase):
    def test_a_glob_stands_for_its_matches_at_each_compile(self):
        self.configure(pillar_roots={"base": [self.root, self.dir / "team-*"], "__env__": [self.dir / "__env__"]})
        self.write({"top.sls": "base: {'*': ['*.data']}", "../team-b/b/data.sls": "b: 1"})
        self.assertEqual(self.pillar(), {"b": 1})
        self.assertEqual(self.pillar({"../team-a/a/data.sls": "a: 1"}), {"a": 1, "b": 1})

    def test_a_pillarenv_is_no_glob(self):
        self.configure(pillar_roots={"__env__": [self.dir / "envs/__env__"]})
        self.write({"../envs/prod/top.sls": "'{{ saltenv }}': {'*': [a]}", "../envs/prod/a.sls": "a: 1"})
        self.assertEqual(self.pillar(pillarenv="prod"), {"a": 1})
        self.assertEqual(self.pillar(pillarenv="p*"), {})


class TargetingTests(PillarTestCase):
    def setUp(self):
        super().setUp()
        self.configure(pillar_roots={"__env__": [self.root]})
        self.write({"top.sls": "{{ saltenv }}: {'*': [a]}", "a.sls": "env: {{ saltenv }}"})

    def targeted_after(self, pillarenv):
        self.assertEqual(self.pillar(pillarenv=pillarenv), {"env": pillarenv or "base"})
        return self.result(self.minions.data.pillar("web1"))["env"]

    def test_a_pillarenv_of_one_job_does_not_change_what_targets_see(self):
        self.targeted_after(None)
        self.events.fire("salt/minion/web1/start", {})
        self.assertEqual(self.targeted_after("dev"), "base")

    def test_the_minions_own_pillarenv_does(self):
        self.assertEqual(self.targeted_after("dev"), "dev")

    def test_so_does_one_that_it_starts_with_later(self):
        self.targeted_after(None)
        self.targeted_after("dev")
        self.events.fire("salt/minion/web1/start", {})
        self.assertEqual(self.targeted_after("dev"), "dev")
