"""A day's work on a fleet with one minion of each release line."""

import json

from suites.harness import Group, Lab, Site, Tree, contains, equal, holds, state_changes, write_tree

FLEET = ["db-3008", "web-3006", "web-3007"]

STATES: Tree = {
    "top.sls": """
        base:
          '*': [motd]
          'role:db':
            - match: grain
            - database
    """,
    "motd/init.sls": """
        motd:
          file.managed:
            - name: {{ opts['root_dir'] }}/motd
            - source: salt://motd/motd.j2
            - template: jinja
    """,
    "motd/motd.j2": "{{ pillar['greeting'] }}, from {{ grains['site'] }}\n",
    "database.sls": "database: test.succeed_without_changes",
}
PILLARS: Tree = {
    "top.sls": {"base": {"*": ["greeting"]}},
    "greeting.sls": "greeting: Welcome to {{ grains['id'] | upper }}",
}


def prepare(lab: Lab) -> Site:
    site = Site(lab, nodegroups={"edge": "L@web-3006,db-3008", "oslo_edge": "N@edge and G@site:oslo"})
    write_tree(site.master.states, STATES)
    write_tree(site.master.pillars, PILLARS)
    site.master.start()
    site.launch(
        site.minion("web-3006", "3006", grains={"role": "web", "site": "oslo"}),
        site.minion("web-3007", "3007", grains={"role": "web", "site": "lima"}),
        site.minion("db-3008", "3008", grains={"role": "db", "site": "lima"}),
    )
    return site


fleet = Group("fleet", prepare)


def expect_targeted(site: Site, target: list[str], expected: list[str]) -> None:
    """Minions match a target themselves, so this also checks whom the master expected to answer."""
    with site.events() as events:
        equal(site.salt(*target, "test.ping"), dict.fromkeys(expected, True), " ".join(target))
        announced = events.wait("salt/job/*/new", fun="test.ping")
    equal(sorted(announced.data["minions"]), expected, "the minions that the master expected")


@fleet.scenario(step=True)
def new_keys_wait_as_pending(site: Site) -> None:
    for id in FLEET:
        site.wait_for_key(id, "pending")
    equal(site.keys(), {"accepted": [], "pending": FLEET, "rejected": [], "denied": []}, "salt-key -L")
    printed = site.tool("salt-key", "--out=json", "--print-all").expect().json()["minions_pre"]
    equal({id: key.strip() for id, key in printed.items()}, {id: site.minions[id].public_key for id in FLEET})


@fleet.scenario(step=True)
def accepted_minions_answer(site: Site) -> None:
    site.tool("salt-key", "--yes", "--accept-all").expect()
    equal(site.keys(), {"accepted": FLEET, "pending": [], "rejected": [], "denied": []}, "salt-key -L")
    site.wait_until_ready(*site.minions.values())
    lines = {id: version.split(".")[0] for id, version in site.salt("*", "test.version").items()}
    equal(lines, {"db-3008": "3008", "web-3006": "3006", "web-3007": "3007"})


@fleet.scenario()
def cmd_run(site: Site) -> None:
    equal(site.salt("*", "cmd.run", "echo $WORD $((6 * 7))", "env={WORD: total}"), dict.fromkeys(FLEET, "total 42"))


@fleet.scenario()
def failing_command_fails_salt(site: Site) -> None:
    answers = site.try_salt("*", "cmd.run_all", "echo out; echo err >&2; exit 3").expect(1).json()
    for id in FLEET:
        holds(answers[id], {"retcode": 3, "stdout": "out", "stderr": "err"}, id)


@fleet.scenario()
def glob_target(site: Site) -> None:
    expect_targeted(site, ["web-*"], ["web-3006", "web-3007"])


@fleet.scenario()
def list_target(site: Site) -> None:
    expect_targeted(site, ["--list", "web-3007,db-3008"], ["db-3008", "web-3007"])


@fleet.scenario()
def pcre_target(site: Site) -> None:
    expect_targeted(site, ["--pcre", r"\w+-300[68]$"], ["db-3008", "web-3006"])


@fleet.scenario()
def grain_target(site: Site) -> None:
    expect_targeted(site, ["--grain", "site:li*"], ["db-3008", "web-3007"])


@fleet.scenario()
def compound_target(site: Site) -> None:
    expect_targeted(site, ["--compound", "( G@role:web and not G@site:oslo ) or E@db-.*"], ["db-3008", "web-3007"])


@fleet.scenario()
def nodegroup_target(site: Site) -> None:
    expect_targeted(site, ["--nodegroup", "oslo_edge"], ["web-3006"])


@fleet.scenario()
def target_that_matches_nothing(site: Site) -> None:
    contains(site.try_salt("mail-*", "test.ping").expect(2).output, "No minions matched the target")


@fleet.scenario()
def salt_call_reaches_the_master(site: Site) -> None:
    for id in FLEET:
        equal(site.minions[id].call("pillar.items"), {"greeting": f"Welcome to {id.upper()}"})
    jobs = site.runner("jobs.list_jobs", "search_function=pillar.items")
    equal(sorted(job["Target"] for job in jobs.values()), FLEET, "the salt-call jobs in the job cache")


@fleet.scenario()
def job_cache_keeps_the_returns(site: Site) -> None:
    jid = site.submit("web-*", "test.echo", "for the record")
    expected = {"web-3006": "for the record", "web-3007": "for the record"}
    site.lab.eventually(lambda: equal(site.runner("jobs.lookup_jid", jid), expected, "jobs.lookup_jid"))
    job = site.runner("jobs.list_job", jid)
    holds(job, {"Function": "test.echo", "Arguments": ["for the record"], "Target": "web-*", "Target-type": "glob"})
    equal(sorted(job["Minions"]), ["web-3006", "web-3007"], "the job's minions")


@fleet.scenario()
def job_events_on_the_bus(site: Site) -> None:
    with site.events() as events:
        jid = site.submit("*", "test.echo", "overheard")
        new = events.wait(f"salt/job/{jid}/new")
        holds(new.data, {"jid": jid, "fun": "test.echo", "arg": ["overheard"], "tgt": "*", "tgt_type": "glob"})
        contains(new.data, "_stamp")
        for id in FLEET:
            returned = events.wait(f"salt/job/{jid}/ret/{id}")
            holds(returned.data, {"id": id, "jid": jid, "return": "overheard", "retcode": 0, "success": True})


@fleet.scenario()
def minion_event_seen_by_salt_run(site: Site) -> None:
    lab = site.lab
    watcher = lab.spawn([lab.stock("salt-run"), "-c", site.master.config_dir, "state.event", "deploy/*", "count=1"])

    def send_until_heard() -> None:  # Nothing tells when the watcher has subscribed.
        equal(site.ask("web-3006", "event.send", "deploy/done", "{release: 12}"), True)
        equal(watcher.status, 0, "the exit status of state.event")

    lab.eventually(send_until_heard)
    tag, data = watcher.finish(1).stdout.splitlines()[0].split("\t")
    equal(tag, "deploy/done")
    holds(json.loads(data), {"id": "web-3006"})
    holds(json.loads(data)["data"], {"release": 12})


@fleet.scenario()
def highstate_with_pillar_and_template(site: Site) -> None:
    applied = {id: sorted(state_changes(states)) for id, states in site.salt("*", "state.apply").items()}
    equal(applied, {"db-3008": ["database", "motd"], "web-3006": ["motd"], "web-3007": ["motd"]})
    for id, minion in site.minions.items():
        place = minion.config["grains"]["site"]
        equal((minion.root / "motd").read_text(), f"Welcome to {id.upper()}, from {place}\n")
    equal(state_changes(site.ask("web-3007", "state.apply")), {"motd": {}}, "the changes of a second run")


@fleet.scenario()
def slow_job_outlasts_the_timeout(site: Site) -> None:
    job = ("web-3006", "cmd.run", "sleep 4; echo done")
    # A busy machine may miss gather_job_timeout, which is how long `salt` waits to hear that the job still runs.
    site.lab.eventually(lambda: equal(site.try_salt(*job, timeout=1).expect().json(), {"web-3006": "done"}))


@fleet.scenario()
def minion_that_is_down_is_reported(site: Site) -> None:
    minion = site.minions["web-3007"]
    minion.stop()
    site.lab.eventually(lambda: equal(site.silent_minions("*"), (["db-3008", "web-3006"], ["web-3007"])))
    with site.events() as events:
        minion.start()
        holds(events.wait("salt/minion/web-3007/start").data, {"id": "web-3007"})
    site.wait_for_ping(*FLEET)
