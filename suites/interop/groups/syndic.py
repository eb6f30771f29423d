"""Two masters joined by a stock salt-syndic. The master under test is first the top one, then the lower one."""

from dataclasses import dataclass
from functools import partial

from suites.harness import Group, Lab, Site, contains, equal, holds, state_changes, write_tree


@dataclass
class Hierarchy:
    top: Site
    lower: Site


def prepare(lab: Lab, tested: str) -> Hierarchy:
    # `salt` always waits this long for lower masters to say which of their minions match.
    top = Site(lab, "top", auto_accept=True, order_masters=True, syndic_wait=3, tmaster={"syndics": ["relay"]})
    passwords = write_tree(lab.dir, {"passwords": "intern:first-day\n"}) / "passwords"
    top.master.configure(external_auth={"file": {"^filename": passwords, "intern": ["test.*"]}})
    top.master.start(stock=tested != "top")
    lower = Site(lab, "lower", auto_accept=True)
    lower.master.configure(syndic_master="127.0.0.1", syndic_master_port=top.master.config["ret_port"])
    write_tree(lower.master.states, {"branch.sls": "{{ pillar['office'] }}: test.succeed_without_changes"})
    write_tree(lower.master.pillars, {"top.sls": {"base": {"*": ["office"]}}, "office.sls": "office: lima"})
    lower.master.start(stock=tested != "lower")

    # The syndic authenticates to the top master as the minion whose config lies beside the lower master's.
    write_tree(lower.master.config_dir, {"minion": top.minion("relay").config | {"root_dir": lower.master.root}})
    # The salt-syndic of 3008 hangs at its second request, which it never sends, so no master can serve it.
    lab.spawn([lab.stock("salt-syndic", min(lab.line, "3007")), "-c", lower.master.config_dir])
    top.enrol(top.minion("direct", grains={"office": "oslo"}))
    lower.enrol(lower.minion("leaf", grains={"office": "lima"}))
    top.wait_for_key("relay", "accepted")
    top.wait_for_ping("leaf")
    return Hierarchy(top, lower)


def expect_from_top(tree: Hierarchy, expected: dict[str, object], *args: str) -> None:
    """Asks again when `salt` stopped waiting before a busy syndic had reported."""
    tree.top.lab.eventually(lambda: equal(tree.top.try_salt(*args, timeout=10).json(), expected, " ".join(args)))


def job_reaches_both_levels(tree: Hierarchy) -> None:
    expect_from_top(tree, {"direct": "heard", "leaf": "heard"}, "--pcre", "direct|leaf", "test.echo", "heard")
    equal(tree.top.keys()["accepted"], ["direct", "relay"], "the top master's keys")


def grain_target_is_matched_below(tree: Hierarchy) -> None:
    expect_from_top(tree, {"leaf": "lima"}, "--grain", "office:lima", "grains.get", "office")


def both_job_caches_keep_the_return(tree: Hierarchy) -> None:
    jid = tree.top.submit("leaf", "test.echo", "kept twice")
    for site in (tree.lower, tree.top):
        site.lab.eventually(partial(expect_job, site, jid, {"leaf": "kept twice"}))


def expect_job(site: Site, jid: str, returns: dict[str, str]) -> None:
    equal(site.runner("jobs.lookup_jid", jid), returns, f"the job on the {site.master.root.name} master")


def states_come_from_the_lower_master(tree: Hierarchy) -> None:
    with tree.top.events() as events:
        jid = tree.top.submit("leaf", "state.apply", "branch")
        contains(state_changes(events.wait(f"salt/job/{jid}/ret/leaf").data["return"]), "lima")


def failure_travels_up(tree: Hierarchy) -> None:
    with tree.top.events() as events:
        jid = tree.top.submit("leaf", "cmd.run", "echo broken; exit 4")
        holds(events.wait(f"salt/job/{jid}/ret/leaf").data, {"id": "leaf", "return": "broken", "retcode": 4})


def limited_user_asks_after_a_job_below(tree: Hierarchy) -> None:
    """Both masters must take the job for that user's own."""
    intern = ("--auth=file", "--username=intern", "--password=first-day")
    with tree.top.events() as events:
        jid = tree.top.submit(*intern, "leaf", "test.sleep", "30")
        events.wait(f"syndic/relay/*{jid}*")
        poll = tree.top.submit(*intern, "leaf", "saltutil.find_job", jid)
        holds(events.wait(f"salt/job/{poll}/ret/leaf").data["return"], {"fun": "test.sleep", "jid": jid})


def arrangement(tested: str) -> Group[Hierarchy]:
    group = Group("syndic", partial(prepare, tested=tested))
    for play in (
        job_reaches_both_levels,
        grain_target_is_matched_below,
        both_job_caches_keep_the_return,
        states_come_from_the_lower_master,
        failure_travels_up,
        limited_user_asks_after_a_job_below,
    ):
        group.scenario(prefix=f"as_{tested}_")(play)
    return group


as_top = arrangement("top")
as_lower = arrangement("lower")
