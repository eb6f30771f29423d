"""Minions of all three lines go through a restart, a drain, a restore and a rekey. No job is missed or run twice."""

import json
import shutil

from suites.harness import READY, Group, Lab, Site, Skip, contains, equal, write_tree
from suites.harness.stock import LINES
from tests.ports import LOOPBACK
from tmaster.sansio.crypto.fingerprints import fingerprint

from .command import PROGRAM, data, tmaster, wait_until_away

FLEET = [f"m{line}" for line in LINES]


def prepare(lab: Lab) -> Site:
    if lab.options.master_command is None or not PROGRAM:
        raise Skip("this group needs tmaster")
    site = Site(lab, auto_accept=True)
    write_tree(site.master.pillars, {"top.sls": {"base": {"*": ["own"]}}, "own.sls": "own: {{ grains.id }}"})
    site.master.start()
    site.enrol(*(site.minion(f"m{line}", line, sign_pub_messages=line != "3007") for line in LINES))
    return site


operations = Group("operations", prepare)


def mark(site: Site, word: str, seconds: int = 0) -> str:
    """A job that leaves a line each time that it runs."""
    command = f"sleep {seconds}; echo {word} >> {site.lab.dir}/marks-{{{{ grains.id }}}}"
    return site.submit("--list", ",".join(FLEET), "cmd.run", command, "template=jinja", "python_shell=True")


def expect_once(site: Site, word: str, jid: str) -> None:
    site.lab.eventually(lambda: equal(sorted(data(site, "runner", "jobs.lookup_jid", jid)), FLEET, "the returns"))
    equal([(site.lab.dir / f"marks-{id}").read_text().split().count(word) for id in FLEET], [1] * len(FLEET), word)


def expect_served(site: Site, word: str) -> None:
    expect_once(site, word, mark(site, word))
    equal(site.salt("--list", ",".join(FLEET), "pillar.items"), {id: {"own": id} for id in FLEET})


def trusted(site: Site) -> dict[str, str]:
    return {
        id: fingerprint((minion.pki_dir / "minion_master.pub").read_text(), "sha256")
        for id, minion in site.minions.items()
    }


@operations.scenario()
def a_job_right_after_a_restart_reaches_all(site: Site) -> None:
    site.master.restart()
    expect_once(site, "early", mark(site, "early"))


@operations.scenario()
def a_drain_loses_no_return_and_keeps_new_jobs(site: Site) -> None:
    running = mark(site, "slow", seconds=6)
    tmaster(site, "drain", "--deadline=1s").expect(1)
    kept = mark(site, "kept")
    equal(json.loads(tmaster(site, "drain", "--out=json").expect().stdout)["lost"], {})
    equal(data(site, "runner", "master.silent", kept), dict.fromkeys(FLEET, "held"))
    site.master.restart()
    expect_once(site, "slow", running)
    expect_once(site, "kept", kept)


@operations.scenario()
def minions_carry_on_with_a_restored_master(site: Site) -> None:
    expect_once(site, "before", before := mark(site, "before"))
    archive = str(site.lab.dir / "backup.tar.gz")
    tmaster(site, "backup", archive).expect()
    contains(tmaster(site, "restore", archive).expect(1).stderr, "stop it first")
    site.master.stop()
    for folder in (site.master.pki_dir, site.master.root / "var"):
        shutil.rmtree(folder)
    tmaster(site, "restore", archive).expect()
    site.master.start()
    expect_served(site, "restored")
    expect_once(site, "before", before)


@operations.scenario()
def a_rekey_is_abandoned_half_way(site: Site) -> None:
    before, new = trusted(site), data(site, "rekey", "begin")["next"]
    equal(data(site, "rekey", "move", FLEET[0], FLEET[2])["new"], [FLEET[0], FLEET[2]])
    equal(trusted(site), before | {FLEET[0]: new, FLEET[2]: new})
    expect_served(site, "mixed")
    equal(data(site, "rekey", "abandon")["next"], None)
    equal(trusted(site), before)


@operations.scenario()
def a_rekey_waits_for_a_minion_that_is_away_or_pinned(site: Site) -> None:
    old = data(site, "rekey")["fingerprint"]
    pinned, away = site.minion("pinned", master_finger=old), site.minions[FLEET[1]]
    site.enrol(pinned)
    away.stop()
    wait_until_away(site, away.id)
    new = data(site, "rekey", "begin")["next"]
    equal(sorted(data(site, "rekey", "move", status=1)["left"]), [away.id, "pinned"])
    contains(tmaster(site, "rekey", "finish").expect(1).stderr, "would be shut out")
    site.master.restart()
    away.start()
    away.wait_for_log(READY)
    site.wait_for_ping(*site.minions)
    asked = site.lab.dir / "restart-asked"
    tmaster(site, "rekey", "move", "--restart", f"touch {asked}").expect()
    site.lab.eventually(lambda: equal(asked.exists(), True))
    pinned.stop()
    pinned.start()
    site.lab.eventually(lambda: equal(data(site, "rekey")["new"], sorted(site.minions)))
    tmaster(site, "rekey", "finish").expect()
    equal(trusted(site), dict.fromkeys(site.minions, new))
    expect_served(site, "rekeyed")
    site.master.restart()
    expect_served(site, "restarted")
    site.wait_for_ping("pinned")


@operations.scenario()
def a_minion_of_two_masters_serves_both_and_is_not_moved(site: Site) -> None:
    other = Site(site.lab, "other", auto_accept=True)
    write_tree(
        other.master.pki_dir, {name: (site.master.pki_dir / name).read_text() for name in ("master.pem", "master.pub")}
    )
    other.master.start()
    masters = [f"{LOOPBACK}:{each.master.config['ret_port']}" for each in (site, other)]
    with site.minion("shared", master=masters, publish_port=4506):  # With 4506, it takes the port that it is told.
        for each in (site, other):
            each.wait_for_key("shared", "accepted")
            each.wait_for_ping("shared")
        data(site, "rekey", "begin")
        contains(data(site, "rekey", "move", "shared", status=1)["left"]["shared"], "several masters")
        data(site, "rekey", "abandon")
    other.master.stop()
