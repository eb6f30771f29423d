"""Who may do what: the blacklist, external authentication, tokens, and runners and wheels by login."""

from suites.harness import Result, Site, contains, equal, holds, write_tree

from .setup import control

ADMIN = ("--auth=file", "--username=admin", "--password=open-sesame")
INTERN = ("--auth=file", "--username=intern", "--password=first-day")
NOT_PERMITTED = 'failure of type "eauth" occurred for user intern'


def expect_refused(result: Result, message: str) -> None:
    """Only the message tells: `salt` exits with 0 when the master refuses it."""
    contains(result.output, message, result.command)


@control.scenario()
def blacklisted_function_is_refused(site: Site) -> None:
    mark = site.lab.dir / "touched"
    expect_refused(site.try_salt("web", "file.touch", str(mark)), "Authorization error")
    equal(site.ask("web", "file.file_exists", str(mark)), False)


@control.scenario()
def login_publishes_as_that_user(site: Site) -> None:
    with site.events() as events:
        equal(site.salt(*ADMIN, "*", "cmd.run", "echo in"), {"web": "in", "db": "in"})
        equal(events.wait("salt/job/*/new", fun="cmd.run").data["user"], "admin")


@control.scenario()
def wrong_password_is_refused(site: Site) -> None:
    expect_refused(site.try_salt(*ADMIN[:2], "--password=first-day", "web", "test.ping"), "Authentication error")


@control.scenario()
def acl_limits_targets_and_functions(site: Site) -> None:
    equal(site.salt(*INTERN, "web", "test.echo", "allowed"), {"web": "allowed"})
    expect_refused(site.try_salt(*INTERN, "web", "cmd.run", "true"), "Authorization error")
    expect_refused(site.try_salt(*INTERN, "*", "test.ping"), "Authorization error")


@control.scenario()
def token_stands_for_the_login(site: Site) -> None:
    token = site.make_token(*INTERN)
    equal(site.api("local", tgt="web", fun="test.echo", arg=["no password"], token=token), {"web": "no password"})
    expect_refused(site.try_api("local", tgt="db", fun="test.ping", token=token), "Authorization error")
    expect_refused(site.try_api("local", tgt="web", fun="test.ping", token="0" * len(token)), "Authentication error")


@control.scenario()
def runner_runs_in_the_master_for_a_login(site: Site) -> None:
    equal(site.runner(*ADMIN, "test.arg", "one", "two=2"), {"args": ["one"], "kwargs": {"two": 2}})
    expect_refused(site.tool("salt-run", *INTERN, "test.arg", "one"), NOT_PERMITTED)


@control.scenario()
def wheel_manages_keys_for_a_login(site: Site) -> None:
    admin = {"eauth": "file", "username": "admin", "password": "open-sesame"}
    intern = {"eauth": "file", "username": "intern", "password": "first-day"}
    write_tree(site.master.pki_dir / "minions_pre", {"newcomer": site.minions["db"].public_key})
    try:
        expect_refused(site.try_api("wheel", fun="key.accept", match="newcomer", **intern), NOT_PERMITTED)
        holds(site.api("wheel", fun="key.list_all", **admin), {"minions": ["db", "web"], "minions_pre": ["newcomer"]})
        equal(site.api("wheel", fun="key.accept", match="newcomer", **admin), {"minions": ["newcomer"]})
        equal(site.key_states("newcomer"), ["accepted"])
    finally:
        (site.master.pki_dir / "minions/newcomer").unlink(missing_ok=True)
