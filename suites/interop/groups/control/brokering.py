"""Minions that learn of each other through the master: the mine and peer publishing."""

from suites.harness import Site, equal, holds

from .setup import control


@control.scenario()
def mine_functions_fill_the_mine(site: Site) -> None:
    site.lab.eventually(lambda: equal(site.ask("web", "mine.get", "*", "grains.get"), {"db": "db"}))


@control.scenario()
def mine_send_get_delete(site: Site) -> None:
    for id in ("web", "db"):
        equal(site.ask(id, "mine.send", "address", "mine_function=test.echo", f"text={id}.internal"), True)
    equal(site.ask("db", "mine.get", "*", "address"), {"web": "web.internal", "db": "db.internal"})
    equal(site.ask("db", "mine.get", "role:web", "address", "tgt_type=grain"), {"web": "web.internal"})
    equal(site.ask("web", "mine.delete", "address"), True)
    equal(site.runner("mine.get", "*", "address"), {"db": "db.internal"})


@control.scenario()
def mine_entry_for_some_minions_only(site: Site) -> None:
    equal(site.ask("db", "mine.send", "dsn", "mine_function=test.echo", "text=secret", "allow_tgt=web"), True)
    equal(site.salt("*", "mine.get", "db", "dsn"), {"web": {"db": "secret"}, "db": {}})


@control.scenario()
def peer_publish_is_allowed(site: Site) -> None:
    equal(site.ask("web", "publish.publish", "db", "test.echo", "hello", "timeout=60"), {"db": "hello"})


@control.scenario()
def peer_publish_is_refused(site: Site) -> None:
    with site.events() as events:
        equal(site.ask("web", "publish.publish", "db", "test.true"), {}, "a function that is not listed")
        equal(site.ask("db", "publish.publish", "web", "test.echo", "hello"), {}, "a minion that is not listed")
        events.wait("salt/job/*/ret/db", fun="publish.publish")
        equal({event.data["fun"] for event in events.seen("salt/job/*/new")}, {"publish.publish"}, "the jobs published")


@control.scenario()
def peer_run_is_allowed_and_refused(site: Site) -> None:
    answers = site.salt("*", "publish.runner", "test.arg", "arg=hello")
    holds(answers["web"], {"args": ["hello"]}, "the minion that is listed")
    equal(answers["db"], {}, "the minion that is not listed")
    equal(site.ask("web", "publish.runner", "jobs.list_jobs"), {}, "a runner that is not listed")
