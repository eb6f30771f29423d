"""Targets, resources, native runners and the native wheel, each beside stock Salt's own code."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Any

from suites.harness import Group, Lab, Site, Skip, contains, equal, write_tree

SCRIPTS = Path(__file__).parent.parent / "comparisons"
LOGIN = {"eauth": "file", "username": "admin", "password": "open-sesame"}
CASES = 5000

PILLAR = {
    "top.sls": {"base": {"*": ["zone"], "web": ["devices"]}},
    "zone.sls": "zone: zone-{{ grains['role'] }}",
    "devices.sls": {"resources": {"dummy": {"resource_ids": ["toy1", "toy2"]}}},
}


def prepare(lab: Lab) -> Site:
    passwords = write_tree(lab.dir, {"passwords": "admin:open-sesame\n"}) / "passwords"
    site = Site(
        lab,
        auto_accept=True,
        external_auth={"file": {"^filename": passwords, "admin": [".*", "@runner", "@wheel"]}},
        nodegroups={"back": "G@role:db"},
    )
    write_tree(site.master.states, {"motd.sls": "motd: test.nop", "app/files/é.txt": "café"})
    (site.master.states / "app/empty").mkdir()
    (site.master.states / "app/logo.bin").write_bytes(b"\0\xff")
    (site.master.states / "alias.sls").symlink_to("motd.sls")
    write_tree(site.master.pillars, PILLAR)
    site.master.start()
    mine = {"grains.get": ["role"]}
    site.enrol(
        site.minion("web", "3008", grains={"role": "web"}, mine_functions=mine),
        site.minion("db", "3006", grains={"role": "db"}, mine_functions=mine),
    )
    lab.eventually(lambda: equal(site.ask("db", "mine.get", "*", "grains.get"), {"web": "web", "db": "db"}))
    return site


group = Group("functions", prepare)


def compare(site: Site, line: str, kind: str, *calls: tuple[str, dict[str, Any]]) -> None:
    file, config = site.lab.new_dir("answers") / "pairs", site.master.config_dir / "master"
    script = (site.lab.stock("python", line), "-I", SCRIPTS / "functions.py")
    site.lab.run(*script, config, kind, json.dumps(LOGIN), json.dumps(calls), file).expect()
    for call, (stock, ours) in zip(calls, json.loads(file.read_text()), strict=True):
        equal(ours, stock, f"the master's answer to {call}")


@group.scenario()
def generated_targets_match_alike(site: Site) -> None:
    launcher = site.lab.options.master_command and shutil.which(shlex.split(site.lab.options.master_command)[0])
    if not launcher:
        raise Skip("it compares tmaster with Salt")
    cases = site.lab.dir / "target-cases"
    site.lab.run(site.lab.stock("python"), "-I", SCRIPTS / "targets_stock.py", cases, str(CASES)).expect()
    equal(CASES // 20 < cases.read_text().count(", True)\n") < CASES // 2, True, "whether both verdicts are common")
    ours = site.lab.spawn([Path(launcher).with_name("python"), SCRIPTS / "targets_ours.py", cases], as_caller=True)
    equal(ours.finish(300).expect().stdout, "", "the cases that differ")


@group.scenario()
def resources_are_targets(site: Site) -> None:
    site.lab.eventually(lambda: equal(site.salt("-C", "T@dummy", "test.ping"), {"toy1": True, "toy2": True}))
    equal(site.salt("toy1", "test.ping"), {"toy1": True})
    equal(site.salt("-G", "resource_id:toy2", "test.ping"), {"toy2": True})
    equal(sorted(site.salt("w*", "test.ping")), ["toy1", "toy2", "web"])


@group.scenario()
def runners_answer_as_stock_does(site: Site) -> None:
    jid = site.submit("--metadata={ticket: 7}", "-L", "web,db", "state.single", "test.nop", "x")
    site.lab.eventually(lambda: equal(sorted(site.runner("jobs.exit_success", jid).values()), [True, True]))
    both = {"tgt": ["web", "db"], "tgt_type": "list"}
    compare(
        site,
        "3008",
        "runner",
        *((f"jobs.{name}", {"jid": jid}) for name in ("list_job", "print_job", "lookup_jid", "exit_success")),
        ("jobs.list_job", {"jid": "20200101000000000000"}),
        ("jobs.list_jobs", {"search_function": "state.*,mine.get", "start_time": "Jan 1 2020"}),
        ("jobs.list_jobs", {"search_metadata": {"ticket": 7}, "search_target": "d*"}),
        ("jobs.last_run", {"function": "state.single"}),
        *((f"cache.{name}", both) for name in ("grains", "pillar", "mine")),
        ("cache.pillar", {"tgt": "zone:zone-db", "tgt_type": "pillar"}),
        ("cache.mine", {"tgt": "back", "tgt_type": "nodegroup"}),
        ("mine.get", {"tgt": "role:web", "fun": "grains.get", "tgt_type": "grain"}),
        ("manage.status", both),
        ("salt.execute", {**both, "fun": "test.echo", "kwarg": {"text": "hello"}}),
        *((f"fileserver.{name}", {}) for name in ("envs", "file_list", "symlink_list", "empty_dir_list", "update")),
        ("config.get", {"key": "nodegroups:back"}),
        ("test.metasyntactic", {}),
    )


@group.scenario()
def wheel_answers_as_stock_does(site: Site) -> None:
    write_tree(site.master.pki_dir / "minions_pre", {"newcomer": site.minions["db"].public_key})
    compare(
        site,
        "3006",  # Its fingerprints are those that minions print.
        "wheel",
        ("key.list_all", {}),
        ("key.list", {"match": "unaccepted"}),
        ("key.name_match", {"match": "w*,new*"}),
        ("key.print", {"match": "newcomer"}),
        ("key.finger", {"match": "db,newcomer,master.pub"}),
        ("key.finger_master", {"hash_type": "md5"}),
        ("key.gen_accept", {"id_": "db"}),
        ("file_roots.list_roots", {}),
        ("file_roots.find", {"path": "app/logo.bin"}),
        ("file_roots.read", {"path": "app/files/é.txt"}),
        ("pillar_roots.read", {"path": "zone.sls"}),
        ("pillar_roots.write", {"path": "new/one.sls", "data": "a: 1"}),
    )
    equal(site.api("wheel", fun="key.finger", match="db", **LOGIN), {"minions": {"db": site.ask("db", "key.finger")}})


@group.scenario()
def clearing_by_a_tool_of_any_line_counts(site: Site) -> None:
    for line in ("3006", "3008"):
        site.ask("db", "saltutil.refresh_pillar", "wait=True")
        site.ask("db", "mine.update")
        equal(site.salt("-C", "I@zone:zone-db", "mine.get", "db", "grains.get"), {"db": {"db": "db"}})
        site.lab.run(site.lab.stock("salt-run", line), "-c", site.master.config_dir, "cache.clear_all", "db").expect()
        contains(site.try_salt("-C", "I@zone:zone-db", "test.ping").stdout, "No minions matched")
        equal(site.ask("web", "mine.get", "db", "grains.get"), {}, f"the mine after {line} cleared it")
