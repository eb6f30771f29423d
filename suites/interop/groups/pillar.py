"""Pillar: what each minion is told, and what it is not."""

import json
import shutil
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from suites.harness import GitRepository, Group, Lab, Site, Skip, Tree, equal, excludes, holds, write_script, write_tree

DB_PASSWORD = "correct-horse-battery"
DB_PILLAR = f"db_password: {DB_PASSWORD}\ntier: gold"
BROKEN_SECRET = "s3cret-in-a-broken-file"

BASE: Tree = {
    "top.sls": """
        base:
          '*': [common, computed]
          'web*': [web, matched.glob]
          db1: [db]
          '^db\\d$': [match: pcre, matched.pcre]
          'web1,mail1': [match: list, matched.list]
          'role:db': [match: grain, matched.grain]
          'G@site:oslo and not db*': [match: compound, matched.compound]
          storage: [match: nodegroup, matched.nodegroup]
          broken: [broken]
          vault: [sealed]
    """,
    **{
        f"matched/{matcher}.sls": {"matched": {matcher: True}}
        for matcher in ("glob", "pcre", "list", "grain", "compound", "nodegroup")
    },
    "common.sls": {"app": {"port": 80, "workers": 2, "hosts": ["a", "b"], "log": {"level": "info", "keep": 7}}},
    "web/init.sls": """
        include:
          - .tls
          - users:
              key: accounts
              defaults: {shell: /bin/zsh}
        app:
          port: 443
          hosts: [c]
          log: {level: debug}
    """,
    "web/tls.sls": "tls: {ciphers: modern}",
    "users.sls": "ada: {shell: {{ shell }}}",
    "db.sls": DB_PILLAR,
    "sizes.yaml": {"web": {"memory": 512}, "db": {"memory": 4096}},
    "computed.sls": """
        {% import_yaml 'sizes.yaml' as sizes %}
        {% set packages = salt['grains.filter_by'](
             {'web': {'name': 'nginx'}, 'db': {'name': 'postgresql'}, 'default': {'name': 'none'}},
             grain='role', merge={'pinned': True}) %}
        size: {{ sizes.get(grains.get('role'), {}) | json }}
        package: {{ packages | json }}
        rack: {{ salt['grains.get']('location:rack', 'unknown') }}
        rendered_for: {{ grains['id'] }}
    """,
    "broken.sls": f"token: {BROKEN_SECRET}\nport: {{{{ no_such_variable.port }}}}",
}
DEV: Tree = {"top.sls": {"dev": {"web*": ["flags"]}}, "flags.sls": "experimental: true"}


@dataclass
class Pillars:
    site: Site

    def compile(self) -> dict[str, Any]:
        return self.site.salt("--list", "web1,db1", "pillar.items")

    @cached_property
    def compiled(self) -> dict[str, Any]:
        """Both minions' pillars, asked for once: compiling is the slowest thing that salt-master does."""
        return self.compile()

    def values(self, key: str) -> dict[str, Any]:
        return {id: items.get(key) for id, items in self.compiled.items()}


def prepare(lab: Lab) -> Pillars:
    repository = GitRepository(lab, "pillars")
    repository.commit({"top.sls": {"base": {"db*": ["backup"]}}, "backup.sls": "backup: nightly on {{ grains.id }}"})
    inventory = write_script(lab.dir / "inventory", """printf '{"asset": {"tag": "A-%s"}, "tier": "basic"}' "$1" """)
    site = Site(lab, auto_accept=True, nodegroups={"storage": "G@role:db"})
    site.master.configure(
        pillar_roots={
            "base": [write_tree(site.master.pillars, BASE)],
            "dev": [write_tree(site.master.pillars.with_name("pillar-dev"), DEV)],
        },
        ext_pillar=[{"cmd_json": f"{inventory} %s"}, {"git": [{f"main {repository.url}": [{"env": "base"}]}]}],
        gpg_keydir=site.master.config_dir / "gpgkeys",
    )
    site.master.start()
    site.enrol(
        site.minion("web1", grains={"role": "web", "site": "oslo", "location": {"rack": "r7"}}),
        site.minion("db1", "3006", grains={"role": "db", "site": "oslo"}),
    )
    return Pillars(site)


pillar = Group("pillar", prepare)


@pillar.scenario()
def top_file_matchers(pillars: Pillars) -> None:
    matched = {id: sorted(matchers) for id, matchers in pillars.values("matched").items()}
    equal(matched, {"web1": ["compound", "glob", "list"], "db1": ["grain", "nodegroup", "pcre"]})


@pillar.scenario()
def includes_with_key_and_defaults(pillars: Pillars) -> None:
    holds(pillars.compiled["web1"], {"tls": {"ciphers": "modern"}, "accounts": {"ada": {"shell": "/bin/zsh"}}})


@pillar.scenario()
def mappings_merge_and_lists_replace(pillars: Pillars) -> None:
    merged = {"port": 443, "workers": 2, "hosts": ["c"], "log": {"level": "debug", "keep": 7}}
    plain = {"port": 80, "workers": 2, "hosts": ["a", "b"], "log": {"level": "info", "keep": 7}}
    equal(pillars.values("app"), {"web1": merged, "db1": plain})


@pillar.scenario()
def import_yaml(pillars: Pillars) -> None:
    equal(pillars.values("size"), {"web1": {"memory": 512}, "db1": {"memory": 4096}})


@pillar.scenario()
def grains_get(pillars: Pillars) -> None:
    equal(pillars.values("rack"), {"web1": "r7", "db1": "unknown"})


@pillar.scenario()
def grains_filter_by(pillars: Pillars) -> None:
    expected = {"web1": {"name": "nginx", "pinned": True}, "db1": {"name": "postgresql", "pinned": True}}
    equal(pillars.values("package"), expected)


@pillar.scenario()
def cmd_json_overrides_the_files(pillars: Pillars) -> None:
    holds(pillars.compiled["db1"], {"asset": {"tag": "A-db1"}, "tier": "basic"})


@pillar.scenario()
def git_pillar(pillars: Pillars) -> None:
    def fetched() -> None:  # The master clones in the background.
        backups = {id: items.get("backup") for id, items in pillars.compile().items()}
        equal(backups, {"web1": None, "db1": "nightly on db1"})

    pillars.site.lab.eventually(fetched)


@pillar.scenario()
def pillarenv_selects_one_environment(pillars: Pillars) -> None:
    markers = {"app", "experimental"}
    equal(pillars.compiled["web1"].keys() & markers, markers, "without pillarenv")
    for environment, marker in (("base", "app"), ("dev", "experimental")):
        items = pillars.site.ask("web1", "pillar.items", f"pillarenv={environment}")
        equal(items.keys() & markers, {marker}, f"with pillarenv={environment}")


@pillar.scenario()
def gpg_renderer_decrypts(pillars: Pillars) -> None:
    if not shutil.which("gpg"):
        raise Skip("gpg is not installed")
    site = pillars.site
    keydir = site.master.config["gpg_keydir"]
    keydir.mkdir(mode=0o700)
    gpg = ("gpg", "--homedir", keydir, "--batch", "--quiet")
    site.lab.run(*gpg, "--passphrase=", "--quick-generate-key", "pillar", "future-default", "default", "never").expect()
    plain = write_tree(site.lab.dir, {"plain": "open sesame"}) / "plain"
    armored = site.lab.run(*gpg, "--armor", "--output=-", "--recipient=pillar", "--encrypt", plain).expect().stdout
    sealed = "#!yaml|gpg\nsafe:\n  phrase: |\n" + textwrap.indent(armored, "    ")
    write_tree(site.master.pillars, {"sealed.sls": sealed})
    holds(site.minion("vault").call("pillar.items"), {"safe": {"phrase": "open sesame"}})


@pillar.scenario()
def render_error_is_reported_and_leaks_nothing(pillars: Pillars) -> None:
    site = pillars.site
    minion = site.minion("broken")
    items = minion.salt_call("pillar.items")
    error = "Rendering SLS 'broken' failed. Please see master log for details."
    holds(items.json()["local"], {"_errors": [error], "rendered_for": "broken"})
    highstate = minion.salt_call("state.apply")
    equal(highstate.json()["local"], ["Pillar failed to render with the following messages:", error])
    for text in (BROKEN_SECRET, "no_such_variable"):
        excludes(items.output + highstate.output, text, "what the minion was told")


@pillar.scenario()
def minion_sees_only_its_own_pillar(pillars: Pillars) -> None:
    site = pillars.site
    equal(pillars.values("db_password"), {"web1": None, "db1": DB_PASSWORD})
    equal(site.ask("web1", "cp.cache_file", "salt://db.sls") or None, None, "a pillar file through salt://")
    mislabelled = site.minion("mail1", grains={"id": "db1"}).call("pillar.items")
    holds(mislabelled, {"rendered_for": "mail1", "asset": {"tag": "A-mail1"}})
    excludes(json.dumps(mislabelled), DB_PASSWORD, "the pillar of a minion with another's id grain")


@pillar.scenario()
def minion_cannot_choose_an_ext_pillar(pillars: Pillars) -> None:
    site = pillars.site
    mark = site.lab.dir / "ran-on-the-master"
    answers = site.try_salt("db1", "pillar.ext", json.dumps({"cmd_json": f"touch {mark}"})).json()
    holds(answers["db1"], {"rendered_for": "db1"}, "its ordinary pillar")
    equal(mark.exists(), False, "the command ran")


@pillar.scenario()
def pillar_targeting_follows_a_refresh(pillars: Pillars) -> None:
    site = pillars.site
    write_tree(site.master.pillars, {"db.sls": f"{DB_PILLAR}\nmaintenance: tonight"})
    equal(site.salt("--list", "web1,db1", "saltutil.refresh_pillar", "wait=True"), {"web1": True, "db1": True})
    equal(site.salt("--pillar", "app:port:443", "test.ping"), {"web1": True})
    target = ("--compound", "I@maintenance:to* and G@site:oslo")
    site.lab.eventually(lambda: equal(site.try_salt(*target, "test.ping", timeout=5).json(), {"db1": True}))
