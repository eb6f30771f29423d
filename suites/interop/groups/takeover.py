"""salt-master hands its folders to the master under test, which hands them back. The minions keep running."""

from dataclasses import dataclass, field

from suites.harness import Group, Lab, Site, contains, equal, write_tree

RUNNING = ("app", "legacy")


@dataclass
class History:
    """The site, and what the previous master left in it."""

    site: Site
    jobs: dict[str, str] = field(default_factory=dict)  # What each job echoed, by job ID.
    keys: dict[str, list[str]] = field(default_factory=dict)
    master_key: str = ""
    token: str = ""


def prepare(lab: Lab) -> History:
    passwords = write_tree(lab.dir, {"passwords": "ada:lovelace\n"}) / "passwords"
    site = Site(lab, external_auth={"file": {"^filename": passwords, "ada": ["test.*"]}})
    write_tree(site.master.pillars, {"top.sls": {"base": {"*": ["zone"]}}, "zone.sls": "zone: zone-{{ grains.id }}"})
    site.master.start(stock=True)
    site.enrol(site.minion("app"), site.minion("legacy", "3006"))
    for id in ("waiting", "unwanted"):
        with site.minion(id):
            site.wait_for_key(id, "pending")
    site.tool("salt-key", "--yes", "--reject", "unwanted").expect()
    history = History(site, master_key=(site.master.pki_dir / "master.pub").read_text())
    leave_traces(history, "before")
    return history


takeover = Group("takeover", prepare)


def leave_traces(history: History, era: str) -> None:
    """A job, a login token, and a minion named `era` that is seen once and then stays down."""
    site = history.site
    with site.minion(era, grains={"era": era}) as visitor:
        site.wait_for_key(era, "pending")
        site.accept(era)
        site.wait_until_ready(visitor)
        equal(site.ask(era, "mine.send", "motto", "mine_function=test.echo", f"text=mined {era}"), True)
    text = f"said {era}"
    jid = site.submit("--list", ",".join(RUNNING), "test.echo", text)
    site.lab.eventually(lambda: equal(site.runner("jobs.lookup_jid", jid), dict.fromkeys(RUNNING, text)))
    history.jobs[jid] = text
    history.token = site.make_token("--auth=file", "--username=ada", "--password=lovelace")
    history.keys = site.keys()


def hand_over(site: Site, *, stock: bool) -> None:
    site.master.restart(stock=stock)
    if stock and site.lab.options.transport == "tcp":  # See keys.minions_outlive_a_master_restart.
        for minion in site.minions.values():
            minion.stop()
            minion.start()
    site.wait_for_ping(*RUNNING)


def expect_same_keys(history: History) -> None:
    equal((history.site.master.pki_dir / "master.pub").read_text(), history.master_key, "master.pub")
    equal(history.site.keys(), history.keys, "salt-key -L")


def expect_jobs(history: History) -> None:
    listed = history.site.runner("jobs.list_jobs", "search_function=test.echo")
    equal({jid: job["Arguments"][0] for jid, job in listed.items()}, history.jobs, "jobs.list_jobs")
    for jid, text in history.jobs.items():
        equal(history.site.runner("jobs.lookup_jid", jid), dict.fromkeys(RUNNING, text), f"job {jid}")


def expect_mine(site: Site, *eras: str) -> None:
    equal(site.ask("legacy", "mine.get", "*", "motto"), {era: f"mined {era}" for era in eras})


def expect_cached_data(site: Site, era: str) -> None:
    """The minion is down, so only the cache can say that it, and no other silent minion, matches."""
    site.lab.eventually(lambda: equal(site.silent_minions("--grain", f"era:{era}"), ([], [era])))
    equal(site.ask("app", "mine.get", f"era:{era}", "motto", "tgt_type=grain"), {era: f"mined {era}"})
    equal(site.runner("cache.pillar", era), {era: {"zone": f"zone-{era}"}})


def expect_token_to_work(history: History) -> None:
    with history.site.events() as events:
        equal(history.site.api("local", tgt="app", fun="test.true", token=history.token), {"app": True})
        equal(events.wait("salt/job/*/new", fun="test.true").data["user"], "ada")


@takeover.scenario(step=True)
def running_minions_follow_the_new_master(history: History) -> None:
    hand_over(history.site, stock=history.site.lab.options.master_command is None)


@takeover.scenario()
def keys_are_inherited(history: History) -> None:
    expected = {"accepted": ["app", "before", "legacy"], "pending": ["waiting"], "rejected": ["unwanted"], "denied": []}
    equal(history.keys, expected, "salt-key -L")
    expect_same_keys(history)


@takeover.scenario()
def jobs_are_inherited(history: History) -> None:
    expect_jobs(history)


@takeover.scenario()
def mine_is_inherited(history: History) -> None:
    expect_mine(history.site, "before")


@takeover.scenario()
def cached_grains_and_pillar_are_inherited(history: History) -> None:
    expect_cached_data(history.site, "before")


@takeover.scenario()
def login_token_is_inherited(history: History) -> None:
    expect_token_to_work(history)


@takeover.scenario(step=True)
def running_minions_follow_salt_master_back(history: History) -> None:
    leave_traces(history, "between")
    hand_over(history.site, stock=True)


@takeover.scenario()
def keys_are_handed_back(history: History) -> None:
    contains(history.keys["accepted"], "between")
    expect_same_keys(history)


@takeover.scenario()
def jobs_are_handed_back(history: History) -> None:
    equal(sorted(history.jobs.values()), ["said before", "said between"])
    expect_jobs(history)


@takeover.scenario()
def mine_is_handed_back(history: History) -> None:
    expect_mine(history.site, "before", "between")


@takeover.scenario()
def cached_grains_and_pillar_are_handed_back(history: History) -> None:
    expect_cached_data(history.site, "between")


@takeover.scenario()
def login_token_is_handed_back(history: History) -> None:
    expect_token_to_work(history)
