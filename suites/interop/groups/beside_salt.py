"""Salt's own code, in stock tools and in the helper, beside the master: git, back ends, caches, busy helpers."""

from dataclasses import dataclass
from pathlib import Path

from suites.harness import GitRepository, Group, Lab, Minion, Site, contains, equal, excludes, write_script, write_tree

NEVER = 86400
STATE = "say: {test.configurable_test_state: [changes: false, comment: %s]}"
WAITING = "wait: {cmd.run: [name: 'echo >> %s/waiting; until [ -e %s/gate ]; do sleep 0.2; done']}"
REACTION = {f"run{number}": {"runner.state.orchestrate": [{"args": [{"mods": "wait"}]}]} for number in range(4)}

BACKEND = """
    import hashlib, os

    def envs():
        return ["base"]

    def file_list(load):
        return os.listdir(__opts__["shelf_dir"])

    def find_file(path, saltenv="base", **kwargs):
        return {"path": os.path.join(__opts__["shelf_dir"], path) if path in file_list({}) else "", "rel": path}

    def file_hash(load, found):
        return {"hsum": hashlib.md5(open(found["path"], "rb").read()).hexdigest(), "hash_type": "md5"}

    def serve_file(load, found):
        return {"data": open(found["path"], "rb").read()[load["loc"] :][:4], "dest": found["rel"]}
"""


@dataclass
class Repositories:
    site: Site
    states: GitRepository
    pillars: GitRepository
    runs: Path
    web: Minion  # Its `publish.runner` runs in the master or the helper, so that no stock tool fetches.


def prepare(lab: Lab) -> Repositories:
    states, pillars = GitRepository(lab, "states"), GitRepository(lab, "pillars")
    states.commit({"say.sls": STATE % "first", "wait.sls": WAITING % (lab.dir, lab.dir)})
    states.git("branch", "old")
    pillars.commit({"top.sls": "{{ saltenv }}: {'*': [release]}", "release.sls": "release: first"})
    pillars.git("branch", "dev")
    source = write_script(lab.dir / "source", f'echo "$1" >> {lab.dir}/runs; echo {{}}')
    site = Site(
        lab,
        auto_accept=True,
        fileserver_backend=["gitfs", "shelf"],
        fileserver_dirs=[write_tree(lab.dir / "backends", {"shelf.py": BACKEND})],
        shelf_dir=write_tree(lab.dir / "shelf", {"note": "first"}),
        gitfs_remotes=[states.url],
        gitfs_base="main",
        gitfs_update_interval=NEVER,
        ext_pillar=[{"git": [f"__env__ {pillars.url}"]}, {"cmd_json": f"{source} %s"}],
        git_pillar_base="main",
        git_pillar_update_interval=NEVER,
        pillar_cache=True,
        peer_run={"web": [".*"]},
        reactor=[{"orchestrate": [write_tree(lab.dir, {"react.sls": REACTION}) / "react.sls"]}],
        tmaster={"salt_helper": {"python": lab.stock("python")}, "limits": {"salt_helpers": 4}},
    )
    site.master.start()
    return Repositories(site, states, pillars, lab.dir / "runs", site.minion("web", "3006"))


beside_salt = Group("beside_salt", prepare)


@beside_salt.scenario()
def salts_code_sees_new_commits_and_branches(at: Repositories) -> None:
    site, web = at.site, at.web
    contains(str(web.call("publish.runner", "state.orchestrate", "say")), "first")
    at.states.commit({"say.sls": STATE % "second", "_runners/added.py": "def run(): return 1"})
    at.states.git("branch", "--move", "old", "new")
    at.web.call("publish.runner", "fileserver.update")
    contains(str(web.call("publish.runner", "state.orchestrate", "say")), "second")
    equal(site.runner("fileserver.envs"), ["base", "new"])
    equal(site.runner("saltutil.sync_runners"), ["runners.added"])


@beside_salt.scenario()
def salts_code_sees_new_pillar_commits(at: Repositories) -> None:
    equal(at.site.runner("pillar.show_pillar", "db", "pillarenv=dev"), {"release": "first"})
    at.pillars.commit({"release.sls": "release: second"})
    at.pillars.git("branch", "--force", "dev")
    at.web.call("publish.runner", "git_pillar.update")
    for env in ("base", "dev"):
        equal(at.site.runner("pillar.show_pillar", "db", f"pillarenv={env}"), {"release": "second"}, env)


@beside_salt.scenario()
def custom_back_end_serves_minions(at: Repositories) -> None:
    contains(at.web.call("cp.list_master"), "note")
    equal(at.web.call("cp.get_file_str", "salt://note"), "first")
    write_tree(at.site.lab.dir / "shelf", {"note": "the second"})
    equal(at.web.call("cp.get_file_str", "salt://note"), "the second")


@beside_salt.scenario(stock_fails="3008 compiles every pillar anew, and 3006 and 3007 drop the override")
def pillar_cache_spares_the_source_until_it_is_cleared(at: Repositories) -> None:
    cached = at.site.minion("cached", "3007")
    equal(cached.call("pillar.items", "pillar={own: 1}")["own"], 1)
    excludes(cached.call("pillar.items"), "own")
    equal(at.runs.read_text().split().count("cached"), 1, "the runs of the source")
    at.site.tool("salt-run", "pillar.clear_pillar_cache", "cach*").expect()
    cached.call("pillar.items")
    equal(at.runs.read_text().split().count("cached"), 2, "the runs after the clearing")


@beside_salt.scenario()
def peer_run_is_answered_while_orchestrations_wait(at: Repositories) -> None:
    lab, web = at.site.lab, at.web
    try:
        waiting = write_tree(lab.dir, {"waiting": ""}) / "waiting"
        web.call("event.send", "orchestrate")
        lab.eventually(lambda: equal(waiting.read_text().count("\n") >= 2, True, "whether orchestrations wait"))
        contains(str(web.call("publish.runner", "state.orchestrate", "say")), "say")
    finally:
        (lab.dir / "gate").touch()
