"""Targets, resources and the minion data cache, each beside stock Salt's own code."""

import shlex
import shutil
from pathlib import Path

from suites.harness import Group, Lab, Site, Skip, contains, equal, write_tree

SCRIPTS = Path(__file__).parent.parent / "comparisons"
CASES = 5000

PILLAR = {
    "top.sls": {"base": {"*": ["zone"], "web": ["devices"]}},
    "zone.sls": "zone: zone-{{ grains['role'] }}",
    "devices.sls": {"resources": {"dummy": {"resource_ids": ["toy1", "toy2"]}}},
}


def prepare(lab: Lab) -> Site:
    site = Site(lab, auto_accept=True)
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
    tool = (site.lab.stock("salt-run", "3008"), "-c", site.master.config_dir, "--out=json")
    equal(site.lab.run(*tool, "resource.show_grains", "type=dummy", "id=toy2").expect().json()["resource_id"], "toy2")
    preview = ("-c", site.master.config_dir, "--out=json", "--preview-target", "-G", "resource_id:toy2")
    contains(site.lab.run(site.lab.stock("salt", "3008"), *preview).expect().json(), "toy2")


@group.scenario()
def clearing_by_a_tool_of_any_line_counts(site: Site) -> None:
    for line in ("3006", "3008"):
        site.ask("db", "saltutil.refresh_pillar", "wait=True")
        site.ask("db", "mine.update")
        equal(site.salt("-C", "I@zone:zone-db", "mine.get", "db", "grains.get"), {"db": {"db": "db"}})
        site.lab.run(site.lab.stock("salt-run", line), "-c", site.master.config_dir, "cache.clear_all", "db").expect()
        contains(site.try_salt("-C", "I@zone:zone-db", "test.ping").stdout, "No minions matched")
        equal(site.ask("web", "mine.get", "db", "grains.get"), {}, f"the mine after {line} cleared it")
