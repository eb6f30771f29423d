"""Generated orchestrations give in tmaster what they give in Salt 3008. TMASTER_RUNS and TMASTER_SEED choose others."""

import json
import os
import random
import re
import shutil
from pathlib import Path
from typing import Any

from suites.harness import Failure, Group, Lab, Site, Skip, contains, equal, write_tree
from suites.interop.differential import orchestrations
from tests.ports import LOOPBACK, free_port
from tmaster.client import CallFailed, Client

RUNS, SEED = int(os.environ.get("TMASTER_RUNS", "30")), os.environ.get("TMASTER_SEED", "")
UNSTEADY = ("start_time", "duration", "pid", "__parallel__")

Call = tuple[str, list[Any], dict[str, Any]]


def prepare(lab: Lab) -> Site:
    if lab.options.master_command is None:
        raise Skip("it compares tmaster with Salt")
    ours = {"salt_helper": {"python": lab.stock("python", "3008")}, "web": {"port": free_port()}}
    site = Site(lab, auto_accept=True, tmaster=ours, timeout=30, pillar_mask_output=False)
    write_tree(site.master.states, orchestrations.FILES)
    write_tree(site.master.pillars, {"top.sls": {"base": {"*": ["p"]}}, "p.sls": "{word: own, plan: {release: 1}}"})
    site.master.start()
    site.enrol(site.minion("web", "3006", grains={"role": "web"}), site.minion("db", "3006"))
    return site


group = Group("orchestration", prepare)


def steady(value: Any) -> Any:
    """Without times and ids, and with the names in order that Salt lists in the order of a set or of their returns."""
    if isinstance(value, dict):
        return {
            key: "a jid" if key == "__jid__" else steady(item) for key, item in value.items() if key not in UNSTEADY
        }
    if isinstance(value, list):
        return list(map(steady, value))
    names = r"(?<=requisite failed: ).*|(?<=changes made to ).*(?=\.)"
    return (
        re.sub(names, lambda found: ", ".join(sorted(found[0].split(", "))), value) if isinstance(value, str) else value
    )


def differences(ours: Any, salts: Any, where: str) -> list[str]:
    if isinstance(ours, dict) and isinstance(salts, dict):
        keys = salts if "/no_|-" in where else {**ours, **salts}  # Salt's result of an unknown state lacks fields.
        return [
            one
            for key in keys
            for one in differences(ours.get(key, "absent"), salts.get(key, "absent"), f"{where}/{key}")
        ]
    return [] if ours == salts else [f"{where}: {ours!r:.300}, and in Salt {salts!r:.300}"]


def compare(site: Site, files: dict[str, str], calls: list[Call]) -> None:
    lab, scratch = site.lab, site.lab.dir / "scratch"
    url = f"http://{LOOPBACK}:{site.master.config['tmaster']['web']['port']}/healthz"
    write_tree(
        site.master.states,
        {
            name: text.replace("SCRATCH", f"{scratch}/{name.partition('/')[0]}").replace("URL", url)
            for name, text in files.items()
        },
    )

    def clear_scratch() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        for name in files:
            (scratch / name.partition("/")[0]).mkdir(parents=True, exist_ok=True)

    clear_scratch()
    jobs, out = lab.dir / "jobs.json", lab.dir / "out.json"
    jobs.write_text(json.dumps(calls))
    script = Path(orchestrations.__file__).with_name("stock_orchestrations.py")
    lab.spawn([lab.stock("python", "3008"), "-I", script, site.master.config_dir / "master", jobs, out]).finish(
        1500
    ).expect()
    clear_scratch()
    client, found = Client(site.master.config_dir), []
    for (function, args, kwargs), salts in zip(calls, json.loads(out.read_text()), strict=True):
        try:
            ours = client.runner(function, *args, **kwargs)
        except CallFailed as error:
            ours = error.value
        found += differences(steady(json.loads(json.dumps(ours, default=str))), steady(salts), f"{args[0]} {kwargs}")
    if found:
        raise Failure("\n".join([f"{len(found)} differences", *found[:40]]))


@group.scenario()
def generated_orchestrations_give_salts_results(site: Site) -> None:
    chance, files, calls = random.Random(f"orchestrations{SEED}"), {}, list[Call]()
    pool = [*orchestrations.ON_THE_MASTER, *orchestrations.ON_MINIONS]
    for number in range(RUNS):
        steps = [
            *(pool[(2 * number + step) % len(pool)] for step in range(2)),
            *chance.sample(orchestrations.ON_THE_MASTER[9:18], 2),
        ]
        files |= orchestrations.generated(f"g{number}", chance, steps)
        calls += [("state.orchestrate", [f"g{number}"], {"test": True})] * (chance.random() < 0.3)
        calls.append(("state.orchestrate", [f"g{number}"], {}))
    compare(site, files, calls)


@group.scenario()
def mistakes_and_the_other_entry_points(site: Site) -> None:
    files = {f"m{number}/init.sls": text for number, text in enumerate(orchestrations.MISTAKES)}
    calls: list[Call] = [("state.orch", [name.partition("/")[0]], {}) for name in (*files, "absent")]
    files |= orchestrations.generated("shown", random.Random(2), [])
    files["whole/init.sls"] = "a: test.succeed_with_changes\nb: {test.nop: [prereq: [a]]}"
    high = {
        "b": {"test": ["nop"], "__sls__": "x", "__env__": "base"},
        "a": {"test": ["nop"], "__sls__": "x", "__env__": "base"},
    }
    calls += [
        ("state.sls", ["quiet,broken"], {"exclude": "broken"}),
        ("state.orchestrate", ["whole"], {}),
        ("state.orchestrate_show_sls", ["shown"], {}),
        ("state.orchestrate_single", ["test.succeed_with_changes", "x"], {"comment": "given"}),
        ("state.orchestrate_high", [high], {}),
    ]
    compare(site, files, calls)


@group.scenario()
def a_broken_pillar_of_the_master_stops_it(site: Site) -> None:
    top = (site.master.pillars / "top.sls").read_text()
    write_tree(site.master.pillars, {"top.sls": {"base": {"*_master": ["absent"]}}})
    try:
        compare(site, {}, [("state.orch", ["quiet"], {}), ("state.orch", ["quiet"], {"pillar": {"a": 1}})])
    finally:
        write_tree(site.master.pillars, {"top.sls": top})


@group.scenario()
def a_killed_master_goes_on_with_a_stock_minion(site: Site) -> None:
    trace, gate, client = site.lab.dir / "trace", site.lab.dir / "gate", Client(site.master.config_dir)
    commands = {"one": f"echo one >> {trace}; until [ -e {gate} ]; do sleep 0.2; done", "two": f"echo two >> {trace}"}
    steps = {
        id: {"salt.function": [{"name": "cmd.shell"}, {"tgt": "web"}, {"arg": [line]}]} for id, line in commands.items()
    }
    write_tree(site.master.states, {"crash.sls": steps})
    trace.touch()
    jid = client.start_runner("state.orchestrate", "crash")
    site.lab.eventually(lambda: contains(trace.read_text(), "one"))
    site.master.kill()
    site.master.start()
    site.wait_for_ping("web")
    gate.touch()
    site.lab.run("tmaster", "-c", site.master.config_dir, "jobs", "show", jid, "--follow").expect()
    equal(trace.read_text().split(), ["one", "two"])
    equal(site.runner("jobs.lookup_jid", jid)[next(iter(client.plan(jid)["result"]["data"]))]["success"], True)


@group.scenario()
def a_cancelled_job_is_killed_on_a_stock_minion(site: Site) -> None:
    client = Client(site.master.config_dir)
    jid = site.submit("web", "test.sleep", "600")
    site.lab.eventually(lambda: equal(bool(site.ask("web", "saltutil.find_job", jid)), True))
    equal(client.steer(jid, "cancel")["killed"], ["web"])
    equal(site.ask("web", "saltutil.running"), [])
    contains(site.runner("jobs.lookup_jid", jid)["web"], "Cancelled by")
