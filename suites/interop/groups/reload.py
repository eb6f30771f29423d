"""A changed configuration, by SIGHUP and by `tmaster reload`, under stock minions that never authenticate again."""

import json
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suites.harness import (
    EventLog,
    GitRepository,
    Group,
    Lab,
    Result,
    Site,
    Skip,
    contains,
    equal,
    excludes,
    write_tree,
)
from tests.ports import free_port, listening

PROGRAM = Path(sys.executable).with_name("tmaster")
APPLIED = "reloaded; applied"
LOGIN = ("--auth=file", "--username=intern", "--password=first-day")
REACTION = "answer: {runner.event.send: [{args: [{tag: reacted/%s}, {data: {}}]}]}"


@dataclass
class Running:
    site: Site
    events: EventLog
    passwords: Path

    @property
    def log(self) -> str:
        return (self.site.master.root / "var/log/salt/master").read_text()

    def tmaster(self, *words: str) -> Result:
        lab, command = self.site.lab, PROGRAM if PROGRAM.exists() else "tmaster"
        argv = [command, "-c", self.site.master.config_dir, *words]
        return lab.spawn(argv, as_caller=True).finish(2 * lab.options.patience)

    def hang_up(self, then_logs: str = APPLIED) -> None:
        before = self.log.count(then_logs)
        os.kill(int((self.site.master.root / "var/run/salt-master.pid").read_text()), signal.SIGHUP)
        self.site.lab.eventually(lambda: equal(self.log.count(then_logs), before + 1, f"lines with {then_logs!r}"))

    def ask(self, *words: str) -> dict[str, Any]:
        """Each minion's answer."""
        answers: dict[str, Any] = self.tmaster("run", "--out=json", *words).expect().json()
        return answers


def prepare(lab: Lab) -> Running:
    if lab.options.master_command is None:
        raise Skip("salt-master cannot reload")
    passwords = write_tree(lab.dir, {"passwords": "intern:first-day\n"}) / "passwords"
    site = Site(lab, auto_accept=True, external_auth={"file": {"^filename": passwords, "intern": ["test.ping"]}})
    site.master.start()
    site.enrol(site.minion("web"), site.minion("db", "3006"))
    return Running(site, site.events(), passwords)


reload = Group("reload", prepare)


def change_everything(running: Running, word: str, chosen: str, apply: Callable[[], object]) -> None:
    """Gives each thing a value that holds `word`, and the node group and the ACL the one minion."""
    site, lab = running.site, running.site.lab
    files = {"states/from-roots": word, "pillar/top.sls": {"base": {"*": ["data"]}}, "pillar/data.sls": {"roots": word}}
    tree = write_tree(lab.new_dir(word), {**files, "reaction.sls": REACTION % word})
    remote = GitRepository(lab, f"git-{word}")
    remote.commit({"from-git": word, "top.sls": {"base": {"*": ["in_git"]}}, "in_git.sls": {"git": word}})
    site.master.configure(
        file_roots={"base": [tree / "states"]},
        pillar_roots={"base": [tree / "pillar"]},
        fileserver_backend=["roots", "gitfs"],
        gitfs_base="main",
        gitfs_remotes=[remote.url],
        ext_pillar=[{"git": [{f"main {remote.url}": [{"env": "base"}]}]}],
        external_auth={"file": {"^filename": running.passwords, "intern": [{chosen: ["test.echo"]}]}},
        nodegroups={"chosen": f"L@{chosen}"},
        reactor=[{"app/poke": [tree / "reaction.sls"]}],
        schedule={word: {"function": "event.send", "args": [f"tick/{word}", {}], "seconds": 1}},
    )
    apply()

    def both_answer(expected: object, *call: str) -> None:
        equal(running.ask("*", *call), {"web": expected, "db": expected}, " ".join(call))

    both_answer(word, "cp.get_file_str", "salt://from-roots")
    lab.eventually(lambda: both_answer(word, "cp.get_file_str", "salt://from-git"))  # It has to be fetched first.
    lab.eventually(lambda: both_answer({"roots": word, "git": word}, "pillar.items"))
    equal(running.ask("-N", "chosen", "test.ping"), {chosen: True}, "the node group")
    equal(running.ask(*LOGIN, chosen, "test.echo", word), {chosen: word}, "what the ACL allows")
    contains(running.tmaster("run", *LOGIN, "*", "test.ping").output, "not permitted")
    running.ask(chosen, "event.send", "app/poke")
    running.events.wait(f"reacted/{word}")
    running.events.wait(f"tick/{word}")


@reload.scenario(step=True)
def sighup_applies_every_kind_of_change(running: Running) -> None:
    change_everything(running, "first", "web", running.hang_up)


@reload.scenario(step=True)
def the_command_replaces_them(running: Running) -> None:
    def apply() -> None:
        outcome = running.tmaster("reload", "--out=json").expect().json()
        changed = "ext_pillar external_auth file_roots gitfs_remotes nodegroups pillar_roots reactor schedule"
        equal(outcome, {"applied": changed.split(), "needs_restart": []})

    change_everything(running, "second", "db", apply)
    tags = [event.tag for event in running.events.seen()]
    excludes(tags[tags.index("tick/second") :], "tick/first", "events since the new schedule began")
    equal(tags.count("reacted/first"), 1, "reactions of the old rule")


@reload.scenario()
def the_log_level_changes(running: Running) -> None:
    before = running.log.count(APPLIED)
    running.site.master.configure(log_level="error")
    contains(running.tmaster("reload").expect().stdout, "log_level")
    running.tmaster("reload").expect()
    running.site.master.configure(log_level="info")
    running.hang_up()
    equal(running.log.count(APPLIED), before + 1, "the reloads that were logged")


@reload.scenario()
def a_broken_configuration_is_refused_whole(running: Running) -> None:
    master = running.site.master
    sound = {**master.config, "nodegroups": {"chosen": "L@web"}}
    broken = {
        "timeout": {"timeout": "soon"},
        "contains itself": {"nodegroups": {"chosen": "L@web", "loop": "N@loop"}},
        "absent.yaml": {"reactor": master.root / "absent.yaml"},
        "minion_data_cache": {"minion_data_cache": False, "tmaster": {"pillar": {"pinned_grains": ["role"]}}},
    }
    files = {named: json.dumps(sound | fault, indent=1, default=str) for named, fault in broken.items()}
    for named, text in {**files, f"{master.config_dir}/master:": "nodegroups: {chosen: L@web\n"}.items():
        write_tree(master.config_dir, {"master": text})
        refusal = running.tmaster("reload").expect(78)
        contains(refusal.stderr, named)
        contains(refusal.stderr, "keeps its old configuration")
        running.hang_up("the old one stays")
    master.configure()
    equal(running.ask("-N", "chosen", "test.ping"), {"db": True}, "the node group")


@reload.scenario()
def a_setting_that_needs_a_restart_is_named_and_left_alone(running: Running) -> None:
    master, port = running.site.master, free_port()
    write_tree(master.config_dir, {"master": {**master.config, "publish_port": port, "hash_type": "md5", "timeout": 9}})
    outcome = running.tmaster("reload", "--out=json").expect().json()
    equal(outcome, {"applied": ["timeout"], "needs_restart": ["hash_type", "publish_port"]})
    running.hang_up("these settings need a restart: hash_type, publish_port")
    equal(listening(port), False, "listening on the new port")
    equal(running.tmaster("runner", "--out=json", "config.get", "hash_type").expect().json(), "sha256")
    equal(running.ask("db", "cp.hash_file", "salt://from-roots")["db"]["hash_type"], "sha256")
    write_tree(master.config_dir, {"master": {**master.config, "ret_port": port}})
    contains(running.tmaster("reload").expect(69).stderr, "`ret_port` has changed, that needs a restart")
    running.hang_up("these settings need a restart: ret_port")
    master.configure()


@reload.scenario()
def no_minion_signed_in_again(running: Running) -> None:
    equal(running.ask("*", "test.ping"), {"web": True, "db": True})
    equal(running.events.seen("salt/auth"), [], "sign-ins since the first reload")
    running.site.minion("late").call("test.ping")
    running.events.wait("salt/auth", id="late")  # So one would have been heard.
