"""What an operator tries before the switch, beside a live salt-master, and the runners that sites meet first."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

from suites.harness import GitRepository, Group, Lab, Result, Site, Skip, Tree, contains, equal, excludes, write_tree

# Only Salt's workers have imported it, so this tells the two masters apart.
UNDER_SALT = "salt['cmd.run']('cat /proc/$PPID/cmdline', python_shell=True) is match('(?s).*salt_helper')"
PILLARS: Tree = {
    "top.sls": {"base": {"*": ["common"], "db*": ["db"]}},
    "common.sls": "host: {{ grains['id'] }}\nos: {{ grains['kernel'] }}\nchance: {{ range(100000) | random }}",
    "db.sls": "db: {port: 5432, password: first-secret}",
}
MODULES: Tree = {
    "_pillar/cmdb.py": """
        import salt.version

        SEEN = []

        def ext_pillar(minion_id, pillar):
            SEEN.append(minion_id)
            __context__.setdefault("seen", []).append(minion_id)
            __opts__.setdefault("seen", []).append(minion_id)
            __grains__.setdefault("seen", []).append(minion_id)
            found = [SEEN, __context__["seen"], __opts__["seen"], __salt__["counter.bump"]()]
            # Before 3008, the functions that an external pillar calls have no pillar.
            known = __salt__["pillar.get"]("host") if salt.version.__version__ >= "3008" else pillar["host"]
            return {"cmdb": found, "grain": __salt__["grains.get"]("id"), "known": known}
    """,
    "_modules/counter.py": """
        import salt.utils.data

        COUNT = [0]

        def bump():
            COUNT[0] += 1
            return COUNT[0]
    """,
    "_tops/roles.py": "def top(opts, grains, **more):\n    return {'base': ['for_' + opts['id']]}",
    "_runners/greet.py": "import salt.utils.data\n\ndef hello(name):\n    return name",
    "_runners/deep/helper.py": "",
    "_runners/notes.txt": "",
}


class Live(Site):
    def __init__(self, lab: Lab) -> None:
        if lab.options.master_command is None:
            raise Skip("it compares tmaster with Salt")
        remote = GitRepository(lab, "remote")
        remote.commit({"top.sls": {"base": {"web*": ["from_git"]}}, "from_git.sls": "release: 1"})
        self.remote = remote
        helper = {"salt_helper": {"python": lab.stock("python")}}
        sources = [{"cmdb": []}]
        super().__init__(lab, auto_accept=True, ext_pillar=sources, master_tops={"roles": True}, tmaster=helper)
        write_tree(self.master.pillars, PILLARS)
        write_tree(self.master.states, MODULES)
        self.master.start(stock=True)
        self.synced = self.runner("saltutil.sync_all")
        self.master.restart(stock=True)
        self.fleet = [self.minion(id, "3006") for id in ("web1", "web2", "db1")]
        self.pillars = [minion.call("pillar.items") for minion in self.fleet]

    def tmaster(self, *words: str | Path) -> Result:
        return self.lab.run("tmaster", "-c", self.master.config_dir, *words)

    def snapshot(self) -> dict[Path, str]:
        """Without what salt-master's own maintenance writes."""
        files = (path for path in self.master.root.rglob("*") if path.is_file())
        kept = (path for path in files if not {"log", "roots", "file_lists"} & set(path.parts))
        return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in kept}


group = Group("switching", Live)


@group.scenario()
def compare_finds_all_equal_and_changes_no_file(site: Live) -> None:
    before = site.snapshot()
    result = site.tmaster("check", "--compare").expect()
    for text in ("(cmdb, roles) will be called", "Compared 3 of 3", "changes them: chance", "Equal for 3 minions."):
        contains(result.output, text)
    equal(site.snapshot(), before, "the master's files")
    equal(list(site.lab.home.glob("tmaster-*")), [], "what is left of the copy")
    contains(site.tmaster("check", "--compare", "-L", "db1,web2").expect().stdout, "Equal for 2 minions.")
    site.tmaster("check", "--compare", "nobody").expect(2)


@group.scenario()
def compare_names_each_difference_its_cause_and_its_minions(site: Live) -> None:
    odd = (
        f"{{% set salts = {UNDER_SALT} %}}\ndb:\n  port: {{{{ 1 if salts else 2 }}}}\n  password: hunter{{{{ salts }}}}"
    )
    write_tree(site.master.pillars, {"db.sls": odd})
    try:
        printed = site.tmaster("check", "--compare").expect(1).stdout
        for text in ("db.sls\n  1 minion: db1\n", "db:port, on db1\n    tmaster: 2\n    Salt:    1", "db:password"):
            contains(printed, text)
        contains(printed, "Different for 1 of 3 minions: db1")
        excludes(printed, "hunter")
        write_tree(site.master.pillars, {"db.sls": f"{{% if {UNDER_SALT} %}}{{{{ absent.name }}}}{{% endif %}}"})
        contains(site.tmaster("check", "--compare", "db1").expect(1).stdout, "only Salt: Rendering SLS 'db' failed")
    finally:
        write_tree(site.master.pillars, PILLARS)


@group.scenario()
def the_check_asks_salt_what_it_has(site: Live) -> None:
    site.tmaster("check", "--strict").expect()
    uses = "a: {{ salt['no.such']() }}\nb: {{ salt['saltutil.runner']('nor.this') }}\nc: {{ salt['test.rand_str']() }}"
    write_tree(site.master.pillars, {"unused.sls": uses})
    before = site.snapshot()
    try:
        printed = " ".join(site.tmaster("check", "--strict").expect(1).stdout.split())
        equal(site.snapshot(), before, "the master's files")
    finally:
        (site.master.pillars / "unused.sls").unlink()
    for text in ("broken function no.such: Salt 300", "broken runner nor.this: Salt 300"):
        contains(printed, text)


@group.scenario(step=True)
def salts_code_sees_one_minion_at_a_time(site: Live) -> None:
    site.master.restart()
    for minion, under_salt in [*zip(site.fleet, site.pillars, strict=True)] * 2:
        pillar = minion.call("pillar.items")
        equal(pillar["cmdb"], [[minion.id]] * 3 + [1], "what the last call left behind")
        equal({key: pillar[key] for key in ("grain", "known")}, {key: under_salt[key] for key in ("grain", "known")})
    contains(site.tmaster("runner", "greet.hello", "a", "b").expect(1).output, "Passed invalid arguments")


@group.scenario()
def modules_are_synced_as_by_salt_run(site: Live) -> None:
    def ours(*words: str) -> Any:
        return site.tmaster("runner", "--out=json", *words).expect().json()

    folder = site.master.cache_dir / "extmods"
    names = set(folder.rglob("*.py"))
    shutil.rmtree(folder)
    found = ours("saltutil.sync_all")
    equal(
        {kind: sorted(found[kind]) for kind in site.synced}, {kind: sorted(each) for kind, each in site.synced.items()}
    )
    equal(set(folder.rglob("*.py")), names, "the files")
    equal((ours("saltutil.sync_runners"), site.runner("saltutil.sync_runners")), ([], []))
    equal(site.runner("greet.hello", "there"), "there")


@group.scenario()
def the_cache_is_shared_with_salt_run(site: Live) -> None:
    def ours(*words: str) -> Any:
        return site.tmaster("runner", "--out=json", *words).expect().json()

    ours("cache.store", "deploys/web", "last", "{build: 7}")
    site.runner("cache.store", "deploys/web", "first", "[1, é]")
    for words in (("fetch", "deploys/web", "last"), ("fetch", "deploys/web", "first"), ("fetch", "deploys", "absent")):
        equal(ours(f"cache.{words[0]}", *words[1:]), site.runner(f"cache.{words[0]}", *words[1:]))
    equal(ours("cache.list", "deploys/web"), sorted(site.runner("cache.list", "deploys/web")))
    equal((ours("cache.flush", "deploys"), site.runner("cache.list", "deploys")), (True, []))


@group.scenario()
def a_branch_of_git_pillar_is_tried_on_the_fleet(site: Live) -> None:
    remote = site.remote
    site.master.configure(ext_pillar=[{"cmdb": []}, {"git": [{f"main {remote.url}": [{"env": "base"}]}]}])
    site.master.restart()
    remote.git("checkout", "--quiet", "-b", "next")
    remote.commit({"from_git.sls": "release: 2"})
    printed = site.tmaster("pillar", "diff", "--ref", "next").expect(1).stdout
    contains(printed, "2 minions would change: web1, web2\n  - release: 1\n  + release: 2")
    site.tmaster("pillar", "diff", "--ref", "main").expect(0)
    contains(site.tmaster("pillar", "diff", "--ref", "absent").expect(2).output, "'absent'")
    remote.commit({"from_git.sls": "release: ["})
    site.tmaster("pillar", "diff", "--ref", "next").expect(3)
    equal(site.fleet[0].call("pillar.items")["release"], 1)
