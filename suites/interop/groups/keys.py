"""Who gets in, who stays out, and what changing that does to everybody else."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from suites.harness import Group, Lab, Site, contains, equal, excludes, holds, write_tree

TOKEN = "4f2c9a-build-farm"


def prepare(lab: Lab) -> Site:
    site = Site(lab, loop_interval=1)  # How often salt-master looks for a request to rotate its key.
    etc = site.master.config_dir
    write_tree(
        etc,
        {
            "autosign.conf": "# Signed without asking.\nauto-*\nrack[0-9]+\\.lab\n",
            "autoreject.conf": "auto-banned-*\n",
            "autosign_grains/join_token": f"another-token\n{TOKEN}\n",
        },
    )
    for name in ("autosign.conf", "autoreject.conf"):
        (etc / name).chmod(0o600)  # Salt ignores these files when others may write them.
    site.master.configure(
        autosign_file=etc / "autosign.conf",
        autoreject_file=etc / "autoreject.conf",
        autosign_grains_dir=etc / "autosign_grains",
    )
    site.master.start()
    site.enrol(site.minion("steady", grains={"machine": "original"}), site.minion("veteran", "3006"))
    return site


keys = Group("keys", prepare)


@keys.scenario()
def pending_minion_is_no_target(site: Site) -> None:
    with site.events() as events, site.minion("waiting") as minion:
        event = events.wait("salt/auth", id="waiting")
        holds(event.data, {"act": "pend", "result": True})
        equal(event.data["pub"].strip(), minion.public_key, "the key in the event")
        equal(site.key_states("waiting"), ["pending"])
        contains(site.try_salt("waiting", "test.ping").expect(2).output, "No minions matched the target")


@keys.scenario()
def rejected_minion_is_turned_away(site: Site) -> None:
    with site.events() as events, site.minion("unwanted") as minion:
        site.wait_for_key("unwanted", "pending")
        site.tool("salt-key", "--yes", "--reject", "unwanted").expect()
        minion.wait_for_log("has rejected this minion's public key")
        events.wait("salt/auth", id="unwanted", result=False)
    equal(site.key_states("unwanted"), ["rejected"])


@keys.scenario()
def second_key_for_an_id_is_denied(site: Site) -> None:
    with site.minion("steady", grains={"machine": "clone"}) as clone:
        clone.wait_for_log("has rejected this minion's public key")
    printed = site.tool("salt-key", "--out=json", "--print", "steady").expect().json()
    equal(printed["minions"]["steady"].strip(), site.minions["steady"].public_key, "the accepted key")
    equal(site.key_states("steady"), ["accepted", "denied"])
    equal((site.master.pki_dir / "minions_denied/steady").read_text().strip(), clone.public_key, "the denied key")
    site.wait_for_ping("steady")
    equal(site.ask("steady", "grains.get", "machine"), "original")


@keys.scenario()
def autosign_file_takes_globs_and_patterns(site: Site) -> None:
    for id in ("auto-1", "rack12.lab"):
        equal(site.minion(id).call("test.echo", id), id)
        equal(site.key_states(id), ["accepted"], id)


@keys.scenario()
def autoreject_beats_autosign(site: Site) -> None:
    with site.minion("auto-banned-1") as minion:
        minion.wait_for_log("has rejected this minion's public key")
    equal(site.key_states("auto-banned-1"), ["rejected"])


@keys.scenario()
def autosign_grains_need_the_right_value(site: Site) -> None:
    right = site.minion("builder", autosign_grains=["join_token"], grains={"join_token": TOKEN})
    equal(right.call("test.echo", "in"), "in")
    with site.minion("stranger", autosign_grains=["join_token"], grains={"join_token": "guess"}):
        site.wait_for_key("stranger", "pending")
    equal((site.key_states("builder"), site.key_states("stranger")), (["accepted"], ["pending"]))


@keys.scenario()
def deleting_a_key_shuts_out_that_minion_alone(site: Site) -> None:
    with site.minion("retired") as retired:
        site.wait_for_key("retired", "pending")
        site.accept("retired")
        site.wait_until_ready(retired)
        with site.events() as events:
            site.delete("retired")
            events.wait("key", rotate_aes_key=True)
        site.wait_for_ping("steady", "veteran")
        marks = write_tree(site.lab.dir / "marks", {})
        touch = f"touch {marks}/{{{{ grains.id }}}}"
        answers = site.salt("--pcre", "steady|veteran|retired", "cmd.run", touch, "template=jinja")
        equal(answers, {"steady": "", "veteran": ""})
        site.wait_for_ping("steady", "veteran")  # Time enough for the third to run the job, had it been able to.
        equal(sorted(path.name for path in marks.iterdir()), ["steady", "veteran"], "the minions that ran the job")
    with retired:
        site.wait_for_key("retired", "pending")


@keys.scenario()
def hosts_are_reprovisioned_concurrently(site: Site) -> None:
    """Each host's old key is deleted, which rotates the session key, while the others are joining."""
    hosts = [site.minion(f"host-{line}", line) for line in ("3006", "3007", "3008")]
    write_tree(site.master.pki_dir / "minions", {host.id: site.minions["veteran"].public_key for host in hosts})

    def reprovision(place: int) -> None:
        host = hosts[place]
        site.delete(host.id)
        host.start()
        site.wait_for_key(host.id, "pending")
        site.accept(host.id)
        site.wait_until_ready(host)

    try:
        with ThreadPoolExecutor(len(hosts)) as pool:
            list(pool.map(reprovision, range(len(hosts))))
        everybody = ["steady", "veteran", *(host.id for host in hosts)]
        site.wait_for_ping(*everybody)
        equal(site.salt("--list", ",".join(everybody), "pillar.items"), {id: {} for id in everybody})
    finally:
        for host in hosts:
            host.stop()


@keys.scenario(stock_fails="each line keeps the pair under one name, where the others' tools may not find it")
def tools_of_every_line_find_the_masters_key(site: Site) -> None:
    pki_dir, config = site.master.pki_dir, site.master.config_dir
    before = {file.name: file.read_bytes() for file in pki_dir.glob("*.p??")}
    script = (
        "import sys, salt.config, salt.wheel; opts = salt.config.master_config(sys.argv[1]);"
        "print(*salt.wheel.WheelClient(opts).functions['key.master_key_str']()['local'].values())"
    )
    printed = site.lab.run(site.lab.stock("python", "3008"), "-c", script, config / "master").expect().stdout
    equal(printed.strip(), before["master.pub"].decode().strip(), "3008's key.master_key_str")
    for line in ("3006", "3008"):
        finger = site.lab.run(site.lab.stock("salt-key", line), "-c", config, "--out=json", "-f", "master.pub")
        equal(list(finger.expect().json()["local"]), ["master.pub"], f"the salt-key of {line}")
    equal({file.name: file.read_bytes() for file in pki_dir.glob("*.p??")}, before, "the master's key files")


@keys.scenario()
def corrupt_key_is_reported_as_not_answering(site: Site) -> None:
    write_tree(site.master.pki_dir / "minions", {"steady-but-corrupt": "not a key"})
    try:
        equal(site.silent_minions("steady*"), (["steady"], ["steady-but-corrupt"]))
    finally:
        (site.master.pki_dir / "minions/steady-but-corrupt").unlink()


@keys.scenario()
def minion_revokes_its_own_key(site: Site) -> None:
    leaving = site.minion("leaving")
    shutil.copytree(site.minions["steady"].pki_dir, leaving.pki_dir)
    write_tree(site.master.pki_dir / "minions", {"leaving": leaving.public_key})
    equal(site.key_states("leaving"), ["accepted"])
    leaving.salt_call("saltutil.revoke_auth")  # Its status says nothing: the return of this job is refused.
    excludes(site.key_states("leaving"), "accepted")


@keys.scenario(stock_fails="over tcp it sends no glob, list or pcre job to a minion that came back with the old key")
def minions_outlive_a_master_restart(site: Site) -> None:
    public_key, listed = (site.master.pki_dir / "master.pub").read_text(), site.keys()
    site.master.restart()
    site.wait_for_ping("steady", "veteran")
    equal((site.master.pki_dir / "master.pub").read_text(), public_key, "master.pub")
    equal(site.keys(), listed, "salt-key -L")
