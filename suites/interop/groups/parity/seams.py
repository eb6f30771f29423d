"""Where Salt's own code runs beside the master, and minions of other kinds."""

from suites.harness import GitRepository, Lab, contains, equal, running, write_tree

from .setup import parity

NEEDS_SALT = """
    import salt.utils.data

    def ext_pillar(minion_id, pillar):
        pillar.pop("keys_of_all_hosts", None)
        return {"dsn": "pg://app:%s@db" % __salt__["pillar.get"]("db:password")}
"""


def pillar_through_salt(lab: Lab, name: str) -> dict[str, object]:
    modules = write_tree(lab.new_dir("modules"), {"own.py": NEEDS_SALT})
    with running(lab, name, pillar_dirs=[modules], ext_pillar=[{"own": {}}]) as site:
        data = {"db": {"password": "plain-text"}, "keys_of_all_hosts": "not for minions"}
        write_tree(site.master.pillars, {"top.sls": "base: {'*': [data]}", "data.sls": data})
        return site.minion("one", "3006").call("pillar.items")


@parity.scenario()
def module_that_imports_salt_reads_the_pillar_unmasked(lab: Lab) -> None:
    equal(pillar_through_salt(lab, "masked")["dsn"], "pg://app:plain-text@db")


@parity.scenario()
def module_that_imports_salt_can_remove_a_key(lab: Lab) -> None:
    equal(sorted(pillar_through_salt(lab, "removed")), ["db", "dsn"], "the keys")


@parity.scenario()
def stock_runner_sees_the_latest_commit(lab: Lab) -> None:
    repository = GitRepository(lab, "states")
    state = "say: {test.configurable_test_state: [changes: false, comment: %s]}"
    repository.commit({"say.sls": state % "first-commit"})
    git = {"gitfs_remotes": [repository.url], "gitfs_base": "main", "gitfs_update_interval": 2}
    with running(lab, "git", fileserver_backend=["gitfs"], **git) as site:

        def says(text: str) -> None:
            contains(site.tool("salt-run", "state.orchestrate", "say").output, text)

        lab.eventually(lambda: says("first-commit"))
        repository.commit({"say.sls": state % "second-commit"})
        lab.eventually(lambda: says("second-commit"))


@parity.scenario()
def state_with_a_name_of_two_lines_fires_its_event(lab: Lab) -> None:
    with running(lab, "event") as site, site.events() as events:
        state = {"cmd.run": [{"name": "true\ntrue"}, {"fire_event": True}]}
        write_tree(site.master.states, {"two.sls": {"two": state}})
        site.minion("one", "3007").call("state.apply", "two")
        lab.eventually(lambda: equal(len(events.seen("salt/state_result/*")), 1, "the events"), 15)


@parity.scenario()
def jobs_reach_the_devices_of_a_deltaproxy(lab: Lab) -> None:
    with running(lab, "proxy", transport="tcp") as site:
        pillars = {
            "top.sls": {"base": {"control": ["control"], "switch*": ["switch"]}},
            "control.sls": {"proxy": {"proxytype": "deltaproxy", "ids": ["switch1", "switch2"]}},
            "switch.sls": {"proxy": {"proxytype": "dummy"}, "role": "switch"},
        }
        write_tree(site.master.pillars, pillars)
        control = site.minion("control", "3007", metaproxy="deltaproxy")
        write_tree(control.config_dir, {"proxy": control.config})
        program = lab.stock("salt-proxy", "3007")
        proxy = lab.spawn([program, "-c", control.config_dir, "--proxyid=control", "--disable-keepalive"])
        try:
            lab.eventually(lambda: contains(proxy.output, "ready to receive", "the proxy's log"), 150)
            both = {"switch1": True, "switch2": True}
            lab.eventually(lambda: equal(site.try_salt("-I", "role:switch", "test.ping", timeout=10).json(), both))
        finally:
            proxy.kill()
