"""Getting a change to the minions: fetches on demand, swapped roots, and who may read which environment."""

from dataclasses import dataclass
from pathlib import Path

from suites.harness import GitRepository, Group, Lab, Site, equal, write_tree

NEVER = 86400


@dataclass
class Deploys:
    site: Site
    states: GitRepository
    pillars: GitRepository
    current: Path


def prepare(lab: Lab) -> Deploys:
    states, pillars = GitRepository(lab, "states"), GitRepository(lab, "pillars")
    states.commit({"salt/release.txt": "first", "salt/web/init.sls": "", "README": "outside the root"})
    states.git("branch", "production")
    pillars.commit({"top.sls": {"base": {"*": ["release"]}}, "release.sls": "release: first"})
    releases = write_tree(lab.dir / "releases", {"1/version.txt": "one", "2/version.txt": "two", "2/added.txt": ""})
    current = releases / "current"
    current.symlink_to("1")
    site = Site(
        lab,
        auto_accept=True,
        fileserver_backend=["roots", "gitfs"],
        file_ignore_regex=[r"/\.git($|/)"],
        gitfs_remotes=[{states.url: [{"root": "salt"}, {"mountpoint": "salt://app"}]}],
        gitfs_base="main",
        gitfs_update_interval=NEVER,
        ext_pillar=[{"git": [{f"main {pillars.url}": [{"env": "base"}]}]}],
        git_pillar_update_interval=NEVER,
        tmaster={"environments": {"dev*": ["base", "odd"], "*": ["base"]}},
    )
    site.master.configure(file_roots={"base": [current], "odd": [odd_tree(lab.dir / "odd")]})
    site.master.start()
    site.enrol(site.minion("dev1"))
    return Deploys(site, states, pillars, current)


def odd_tree(folder: Path) -> Path:
    write_tree(folder, {"far/away/file": "", "beside": "", "root/a/b/é f": "", "root/a/.git/HEAD": "", "root/z": ""})
    (folder / "root/a/empty").mkdir()
    links = {"a/up": "../z", "a/dir": "b", "beside": "../beside", "far": folder / "far", "a/dangling": "nowhere"}
    for name, target in links.items():
        (folder / "root" / name).symlink_to(target)
    return folder / "root"


deploys = Group("deploys", prepare)


def served(deploys: Deploys, path: str) -> object:
    return deploys.site.ask("dev1", "cp.get_file_str", f"salt://{path}")


@deploys.scenario()
def lists_equal_those_of_salts_own_code(deploys: Deploys) -> None:
    functions = {"file_list": "list_master", "dir_list": "list_master_dirs", "symlink_list": "list_master_symlinks"}
    for runner, function in functions.items():
        expected = deploys.site.runner(f"fileserver.{runner}", "saltenv=odd", "backend=roots")
        equal(deploys.site.ask("dev1", f"cp.{function}", "saltenv=odd"), expected, function)


@deploys.scenario()
def stock_runner_makes_a_commit_show(deploys: Deploys) -> None:
    equal(served(deploys, "app/release.txt"), "first")
    deploys.states.commit({"salt/release.txt": "by the runner"})
    deploys.site.runner("fileserver.update")
    equal(served(deploys, "app/release.txt"), "by the runner")


@deploys.scenario(stock_fails="it needs a reaction that runs fileserver.update")
def push_hook_makes_a_commit_show(deploys: Deploys) -> None:
    deploys.states.commit({"salt/release.txt": "by the hook"})
    deploys.site.minions["dev1"].call("event.send", "salt/fileserver/gitfs/update")
    deploys.site.lab.eventually(lambda: equal(served(deploys, "app/release.txt"), "by the hook"))


@deploys.scenario()
def stock_runner_updates_git_pillar(deploys: Deploys) -> None:
    deploys.pillars.commit({"release.sls": "release: second"})
    deploys.site.runner("git_pillar.update")
    equal(deploys.site.ask("dev1", "pillar.items"), {"release": "second"})


@deploys.scenario(stock_fails="it keeps a list for fileserver_list_cache_time")
def swapped_root_is_served_at_once(deploys: Deploys) -> None:
    equal(deploys.site.ask("dev1", "cp.list_master", "prefix=add"), [])
    deploys.current.with_name("next").symlink_to("2")
    deploys.current.with_name("next").replace(deploys.current)
    equal(deploys.site.ask("dev1", "cp.list_master", "prefix=add"), ["added.txt"])
    equal(served(deploys, "version.txt"), "two")


@deploys.scenario(stock_fails="every minion reads every environment")
def minion_reads_only_its_environments(deploys: Deploys) -> None:
    equal(sorted(deploys.site.ask("dev1", "cp.envs")), ["base", "odd"])
    equal(deploys.site.ask("dev1", "cp.list_master", "saltenv=production"), [])


@deploys.scenario(stock_fails="it follows any link")
def link_to_the_keys_serves_nothing(deploys: Deploys) -> None:
    (deploys.current / "keys").symlink_to(deploys.site.master.pki_dir)
    equal(deploys.site.ask("dev1", "cp.cache_file", "salt://keys/master.pem") or None, None)
