"""Work that nobody types minion by minion: batches, reactions, orchestration and master tops."""

from suites.harness import Site, equal, holds, state_changes

from .setup import control


@control.scenario()
def batch_runs_one_minion_at_a_time(site: Site) -> None:
    trace = site.lab.dir / "batch-trace"
    command = f"echo start >> {trace}; sleep 1; echo end >> {trace}; echo done"
    answers = site.salt("--batch-size=1", "--static", "*", "cmd.run", command)
    holds(answers, {"web": "done", "db": "done"})
    equal(trace.read_text().split(), ["start", "end", "start", "end"])


@control.scenario()
def reactor_publishes_a_job(site: Site) -> None:
    with site.events() as events:
        equal(site.ask("web", "event.send", "app/deployed", "{version: v12}"), True)
        equal(events.wait("salt/job/*/ret/db", fun="test.echo").data["return"], "web deployed v12")


@control.scenario()
def reactor_starts_a_runner(site: Site) -> None:
    with site.events() as events:
        equal(site.ask("db", "event.send", "app/alarm/disk"), True)
        holds(events.wait("pager/disk").data, {"source": "db"})


@control.scenario()
def orchestration_spans_minions(site: Site) -> None:
    (returned,) = site.runner("state.orchestrate", "rollout", "pillar={release: 42}")["data"].values()
    changes = state_changes(returned)
    equal(list(state_changes(changes["migrate"]["ret"]["db"])), ["schema"])
    equal(changes["announce"]["ret"], {"web": "released 42"})
    equal((site.minions["db"].root / "schema").read_text(), "version 42\n")


@control.scenario()
def master_tops_add_to_the_top_file(site: Site) -> None:
    applied = {id: sorted(state_changes(states)) for id, states in site.salt("*", "state.apply").items()}
    equal(applied, {"web": ["from_top_file"], "db": ["from_classifier", "from_top_file"]})
