"""The `tmaster` command and the blocking client, with stock minions and beside the stock tools."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from suites.harness import READY, Group, Lab, Result, Site, Skip, contains, equal, excludes, holds, write_tree

STATES = {
    "mixed.sls": """
        good: test.succeed_with_changes
        bad: test.fail_without_changes
    """,
}
SCRIPT = """
import sys
from tmaster.client import Client
print(Client(sys.argv[1]).run("web", "test.arg", 1, word="x")["web"].value["args"], "twisted" in sys.modules)
"""
ARGUMENTS = ("1", "007", "1_0", "a: b", "{a: [1, no]}", "#x", "None", "key=[1, 2]", "text='1'", "a==b")
PROGRAM = shutil.which("tmaster", path=Path(sys.executable).parent) or shutil.which("tmaster") or ""


def prepare(lab: Lab) -> Site:
    if lab.options.master_command is None or not PROGRAM:
        raise Skip("this group needs tmaster")
    passwords = write_tree(lab.dir, {"passwords": "intern:first-day\n"}) / "passwords"
    site = Site(
        lab,
        external_auth={"file": {"^filename": passwords, "intern": [{"web": ["test.*"]}]}},
        token_file=lab.dir / "token",
    )
    write_tree(site.master.states, STATES)
    site.master.start()
    site.launch(
        site.minion("web", grains={"role": "web"}),
        # A return crosses the minion's own event bus first, and would be trimmed there.
        site.minion("db", "3006", grains={"role": "db"}, max_event_size=10_000_000),
    )
    return site


command = Group("command", prepare)


def tmaster(site: Site, *words: str) -> Result:
    argv = [PROGRAM, "-c", site.master.config_dir, *words]
    return site.lab.spawn(argv, as_caller=True).finish(2 * site.lab.options.patience)


def data(site: Site, *words: str, status: int = 0) -> Any:
    return tmaster(site, *words, "--out=json").expect(status).json()


def wait_until_away(site: Site, *ids: str) -> None:
    site.lab.eventually(lambda: equal(list(data(site, "minions", "--away")), list(ids), "the minions that are away"))


@command.scenario(step=True)
def keys_are_accepted_by_fingerprint(site: Site) -> None:
    for id in site.minions:
        site.wait_for_key(id, "pending")
    own = site.minions["db"].call("--local", "key.finger")
    holds(data(site, "key", "list", "db")[0], {"state": "pending", "fingerprint": own, "address": "127.0.0.1"})
    tmaster(site, "key", "accept", "web", "--fingerprint", own).expect(1)
    tmaster(site, "key", "accept", "db", "--fingerprint", own).expect()
    tmaster(site, "key", "accept", "--all", "--yes").expect()
    for minion in site.minions.values():
        minion.wait_for_log(READY)
    site.lab.eventually(lambda: equal(data(site, "run", "*", "test.ping"), {"web": True, "db": True}))


@command.scenario()
def arguments_and_output_are_those_of_salt(site: Site) -> None:
    for call in (("test.arg_clean", *ARGUMENTS), ("test.echo,test.arg_clean", "one,2")):
        ours = tmaster(site, "run", "-G", "role:web", *call).expect().stdout
        equal(ours, site.tool("salt", "--timeout=60", "-G", "role:web", *call).expect().stdout)


@command.scenario()
def failed_states_fail_the_command(site: Site) -> None:
    result = tmaster(site, "run", "*", "state.apply", "mixed", "--group").expect(1)
    contains(result.stdout, "Summary for db, web (2 minions)\n------------\nSucceeded: 1 (changed=1)\nFailed:    1")
    equal(tmaster(site, "jobs", "show", "--group").expect(1).stdout, result.stdout, "the same job from the cache")


@command.scenario()
def each_of_several_functions_counts(site: Site) -> None:
    data(site, "run", "*", "test.ping,test.true", "-b", "1", "--failhard")
    contains(tmaster(site, "run", "*", "test.ping,no.such").expect(1).stderr, "2 failed")


@command.scenario()
def orchestration_of_salt_run_is_shown_as_it_runs_and_fails(site: Site) -> None:
    gate = site.lab.dir / "gate"
    wait = f"for i in $(seq 600); do test -e {gate} && break; sleep 0.1; done; false"
    write_tree(site.master.states, {"gated.sls": f"wait: {{cmd.run: [name: '{wait}']}}"})
    salt_run = site.lab.spawn([site.lab.stock("salt-run"), "-c", site.master.config_dir, "state.orchestrate", "gated"])
    running = ("jobs", "--all", "--function", "runner.state.*")
    site.lab.eventually(lambda: equal(len(data(site, *running)), 1, "the orchestrations in the job cache"))
    jid = data(site, *running)[0]["JID"]
    contains(tmaster(site, "jobs", "show", jid).expect(1).stderr, "1 no result")
    gate.touch()
    salt_run.finish(site.lab.options.patience).expect(1)
    shown = tmaster(site, "jobs", "show", jid).expect(1)
    contains(shown.stdout, "Failed:    1")
    equal(shown.stderr.split("\n")[2:], [f"  1 failed  {next(iter(data(site, 'jobs', 'show', jid, status=1)))}", ""])


@command.scenario()
def long_and_large_returns_arrive_whole(site: Site) -> None:
    answers = data(site, "run", "db", "cmd.run", "sleep 3; head -c 2000000 /dev/zero | tr '\\0' x", "-t", "1")
    equal(len(answers["db"]), 2_000_000, "the length of the return")


@command.scenario()
def batch_stops_at_the_threshold(site: Site) -> None:
    answers = data(site, "run", "*", "cmd.run", "exit 1", "-b", "1", "--failhard", status=1)
    equal(answers["db"], "")
    contains(answers["web"], "Skipped")


@command.scenario()
def logins_are_held_to_their_acl(site: Site) -> None:
    login = ("-a", "file", "--username", "intern")
    tmaster(site, "run", *login, "--password", "wrong", "web", "test.ping").expect(77)
    equal(data(site, "run", *login, "--password", "first-day", "-T", "web", "test.ping"), {"web": True})
    equal(data(site, "run", *login, "web", "test.ping"), {"web": True}, "with the saved token")
    tmaster(site, "run", *login, "db", "test.ping").expect(77)
    tmaster(site, "key", *login, "delete", "db", "--yes").expect(77)
    (site.lab.dir / "token").unlink()


@command.scenario()
def returns_arrive_without_the_event_socket(site: Site) -> None:
    elsewhere = write_tree(site.lab.dir / "no-bus", {"master": {**site.master.config, "sock_dir": "/nowhere"}})
    equal(data(site, "run", "-c", str(elsewhere), "*", "test.ping"), {"web": True, "db": True})


@command.scenario()
def events_are_followed(site: Site) -> None:
    argv = [PROGRAM, "events", "-c", site.master.config_dir, "app/*", "-n", "1", "--out=json"]
    listener = site.lab.spawn(argv, as_caller=True)
    site.lab.eventually(lambda: contains(listener.output, "Listening"))
    tmaster(site, "run", "web", "event.send", "app/deployed", "{version: 2}").expect()
    event = json.loads(listener.finish(site.lab.options.patience).expect().stdout)
    equal((event["tag"], event["data"]["data"]["version"]), ("app/deployed", 2))


@command.scenario()
def reload_applies_a_new_node_group(site: Site) -> None:
    site.master.configure(nodegroups={"storage": "G@role:db"})
    contains(data(site, "reload")["applied"], "nodegroups")
    equal(data(site, "run", "-N", "storage", "--preview"), ["db"])
    equal(data(site, "run", "-N", "storage", "test.ping"), {"db": True})
    site.master.configure(keep_jobs_seconds="for ever")
    contains(tmaster(site, "reload").expect(78).stderr, "keep_jobs_seconds")
    site.master.configure(keep_jobs_seconds=86400)
    contains(tmaster(site, "status").expect().stdout, str(site.master.config["ret_port"]))


@command.scenario()
def scripts_use_the_blocking_client(site: Site) -> None:
    script = site.lab.spawn([sys.executable, "-c", SCRIPT, site.master.config_dir], as_caller=True)
    equal(script.finish(site.lab.options.patience).expect().stdout, "[1] False\n")


@command.scenario()
def jobs_are_held_for_a_minion_that_is_away(site: Site) -> None:
    site.minions["db"].stop()
    wait_until_away(site, "db")
    # Were the timeout waited out, this would outlast the suite's patience.
    contains(data(site, "run", "*", "test.ping", "-t", "1d", status=1)["db"], "[Not connected]")
    kept, dropped = (data(site, "run", "db", "test.echo", word, "--hold", "1h", "--async")["jid"] for word in "ab")
    tmaster(site, "jobs", "cancel", dropped).expect()
    equal([(job["jid"], job["minions"]) for job in data(site, "jobs", "held")], [(kept, ["db"])])
    site.minions["db"].start()
    site.lab.eventually(lambda: equal(data(site, "jobs", "show", kept), {"db": "a"}))
    equal(data(site, "jobs", "show", dropped, status=1), {}, "the cancelled job")


@command.scenario()
def keys_change_while_the_master_is_down(site: Site) -> None:
    listed = data(site, "key", "list")
    site.master.stop()
    equal(data(site, "key", "list"), listed, "the keys in the files")
    tmaster(site, "run", "*", "test.ping").expect(69)
    tmaster(site, "key", "delete", "db", "--yes").expect()
    site.master.start()
    excludes(data(site, "minions"), "db")
    equal(site.keys()["accepted"], ["web"], "what salt-key lists")


@command.scenario()
def return_of_a_minion_named_jid_is_kept_and_harms_no_stock_tool(site: Site) -> None:
    site.master.configure(auto_accept=True)
    site.master.restart()
    site.minion("jid").call("test.echo", "kept")
    (job,) = (job for job in data(site, "jobs") if job["Target"] == "jid")
    equal(data(site, "jobs", "show", job["JID"]), {"jid": "kept"})
    holds(site.runner("jobs.list_job", job["JID"]), {"Function": "test.echo"})
