"""A site's own modules, engines and returners, with and without Salt, and orchestration that the master starts."""

import json
from pathlib import Path
from typing import Any

from suites.harness import Group, Lab, Site, Skip, Tree, contains, equal, holds, state_changes, write_tree

STATES: Tree = {
    "_modules/plain.py": """
        import sys
        def where():
            return {"id": __grains__["id"], "under_salt": "salt" in sys.modules}
    """,
    "_modules/salty.py": """
        import salt.utils.dictupdate
        __virtualname__ = "merging"
        def __virtual__():
            return __virtualname__
        def where():
            return salt.utils.dictupdate.merge({"id": __grains__["id"]}, {"role": __salt__["grains.get"]("role")})
        def fill(given):
            given["calls"].append(__context__.setdefault("calls", 0))
            __context__["calls"] += 1
    """,
    "_pillar/cmdb.py": """
        import salt.utils.data
        def ext_pillar(minion_id, pillar, rack):
            seen = [__salt__["pillar.get"]("login:password"), __salt__["config.get"]("id")]
            del pillar["login"]["password"]
            return {"cmdb": salt.utils.data.decode({"host": minion_id.encode(), "rack": rack, "seen": seen})}
    """,
    "_renderers/shout.py": """
        import salt.utils.stringutils
        def render(data, saltenv="base", sls="", **kwargs):
            return {"shouted": data.read().split()[-1].upper()}
    """,
    "_runners/deploy.py": """
        def plain(size):
            return {"size": size, "up": __salt__["manage.present"](), "jid": len(__jid__)}
        def grains():
            return [__grains__["saltversion"][:4], __grains__["hall"]]
    """,
    "_runners/ask.py": """
        import salt.client
        def grains():
            return [__grains__["saltversion"][:4], __grains__["hall"]]
        def minion(id):
            __jid_event__.fire_event({"message": "asking"}, "progress")
            with salt.client.get_local_client(__opts__["conf_file"]) as client:
                return client.cmd(id, "test.echo", ["hello"], timeout=90)
    """,
    "_engines/beat.py": """
        import os, time
        def start(word):
            while True:
                __runners__["event.send"]("beat/plain", {"word": word, "pid": os.getpid()})
                time.sleep(2)
    """,
    "_engines/relay.py": """
        import salt.utils.event
        def start():
            with salt.utils.event.get_master_event(__opts__, __opts__["sock_dir"], listen=True) as bus:
                for event in bus.iter_events(tag="beat/plain", full=True):
                    bus.fire_event({"word": event["data"]["word"]}, "beat/relayed")
    """,
    "gate.sls": """
        wait:
          cmd.run:
            - name: until [ -e {{ pillar['gate'] }} ]; do sleep 0.2; done
            - timeout: 120
        announce:
          salt.function:
            - tgt: web
            - name: test.echo
            - arg: [through]
            - timeout: 90
            - require: [cmd: wait]
    """,
    "broken.sls": "nope: test.fail_without_changes",
    "react.sls": """
        run:
          runner.state.orchestrate:
            - args:
              - mods: {{ tag.split('/')[-1] }}
              - pillar: {{ data['data'] | json }}
    """,
}
PILLARS: Tree = {
    "top.sls": {"base": {"*": ["calls", "loud", "code"]}},
    "calls.sls": """
        plain: {{ salt['plain.where']() | json }}
        salty: {{ salt['merging.where']() | json }}
        {% set given = {'calls': []} %}{% do salt['merging.fill'](given) %}{% do salt['merging.fill'](given) %}
        filled: {{ given | json }}
        login: {user: app, password: sesame}
        stock: {{ salt['test.fib'](10)[0] }}
        argument: '{{ salt['cmd.run']('umask', python_shell=True, umask='027') }}'
        filters: {{ [{'b': 'c'} | xml | regex_search('<b>c</b>'), ['| k |', '| 1 |'] | mysql_to_dict('k')] | json }}
    """,
    "code.sls": """
        #!py
        from salt.utils.dictupdate import merge
        def run():
            return merge({"code": [sls, __grains__["id"]]}, {})
    """,
    "loud.sls": "#!shout\nquiet\n",
}
# Stock tools load this for themselves, so it stands in `extension_modules`.
RETURNER = """
    import json, os, time
    def _append(name, row):
        with open(os.path.join(__opts__["root_dir"], name), "a") as file:
            file.write(json.dumps(row, default=str) + "\\n")
    def _rows(name):
        path = os.path.join(__opts__["root_dir"], name)
        return [json.loads(line) for line in open(path)] if os.path.exists(path) else []
    def event_return(events):
        for event in events:
            _append("events.jsonl", event)
    def prep_jid(nocache=False, passed_jid=None):
        return passed_jid or str(time.time_ns()).zfill(20)
    def save_load(jid, load, minions=None):
        _append("loads.jsonl", {**load, "jid": jid})
    def get_load(jid):
        return next((row for row in _rows("loads.jsonl") if row["jid"] == jid), {})
    def returner(ret):
        _append("returns.jsonl", ret)
    def get_jid(jid):
        return {row["id"]: row for row in _rows("returns.jsonl") if row["jid"] == jid}
"""
LOGIN = """
    import salt.utils.stringutils
    def auth(username, password):
        return salt.utils.stringutils.to_str(password) == "sesame"
"""


def prepare(lab: Lab) -> Site:
    if lab.options.master_command is None:
        raise Skip("this group needs tmaster")
    site = Site(
        lab,
        auto_accept=True,
        grains={"hall": "east"},
        tmaster={"salt_helper": {"python": lab.stock("python")}, "site_code": {"saltenvs": ["base"]}},
        ext_pillar=[{"cmdb": {"rack": "r7"}}, {"extra_minion_data_in_pillar": {"include": "*"}}],
        peer_run={"web": ["deploy.*", "ask.*"]},
        reactor=[{"orchestrate/*": ["salt://react.sls"]}],
        engines=[{"beat": {"word": "thump"}}, "relay", "reactor"],  # `salt-run reactor.*` looks for the last.
        event_return=["lines", "rawfile_json"],
        external_auth={"door": {"joe": ["test.*"]}},
        event_return_whitelist=["keep/*"],
        master_job_cache="lines",
    )
    write_tree(site.master.states, STATES)
    write_tree(site.master.pillars, PILLARS)
    write_tree(site.master.root / "modules", {"returners/lines.py": RETURNER, "auth/door.py": LOGIN})
    site.master.configure(module_dirs=[site.master.root / "modules"])
    site.master.configure(**{"rawfile_json.filename": site.master.root / "raw.jsonl"})
    site.master.start()
    site.enrol(site.minion("web", grains={"role": "front"}, aisle=4, pass_to_ext_pillars=["aisle"]))
    return site


site_code = Group("site_code", prepare)


def pillar(site: Site) -> Any:
    return site.api("local", tgt="web", fun="pillar.items", kwarg={"unmask": True} if site.lab.line == "3008" else {})[
        "web"
    ]


@site_code.scenario()
def pillar_uses_workers_and_salt_and_sees_edits(site: Site) -> None:
    expected = {
        "plain": {"id": "web", "under_salt": False},
        "salty": {"id": "web", "role": "front"},
        "filled": {"calls": [0, 1]},
        "login": {"user": "app"},
        "stock": 55,
        "argument": "0027",
        "filters": [["<b>c</b>"], {"1": {"k": 1}}],
        "shouted": "QUIET",
        "code": ["code", "web"],
        "cmdb": {"host": "web", "rack": "r7", "seen": ["sesame", "web"]},
        "aisle": 4,
    }
    equal(pillar(site), expected)
    module = site.master.states / "_modules/salty.py"
    module.write_text(module.read_text().replace('{"role"', '{"rank"'))
    holds(pillar(site), {"salty": {"id": "web", "rank": "front"}})


@site_code.scenario()
def runners_run_with_and_without_salt(site: Site) -> None:
    equal(site.ask("web", "publish.runner", "deploy.plain", "arg=3"), {"size": 3, "up": ["web"], "jid": 20})
    for runner in ("deploy.grains", "ask.grains"):
        equal(site.ask("web", "publish.runner", runner), [site.lab.line, "east"], f"the grains of {runner}")
    with site.events() as events:
        equal(site.ask("web", "publish.runner", "ask.minion", "arg=web"), {"web": "hello"})
        events.wait("salt/run/*/progress", message="asking")


@site_code.scenario()
def a_reaction_orchestrates_and_holds_up_no_pillar(site: Site) -> None:
    gate = site.lab.dir / "gate"
    with site.events() as events:
        site.ask("web", "event.send", "orchestrate/gate", json.dumps({"gate": str(gate)}))
        jid = events.wait("salt/run/*/new", fun="runner.state.orchestrate").data["jid"]
        holds(pillar(site), {"stock": 55})
        equal(events.seen(f"salt/run/{jid}/ret"), [])
        gate.touch()
        result = events.wait(f"salt/run/{jid}/ret").data
        holds(result, {"success": True, "user": "Reactor"})
        (states,) = result["return"]["data"].values()
        equal(state_changes(states)["announce"]["ret"], {"web": "through"})
        equal(len(events.seen("salt/run/*", fun="runner.state.orchestrate")), 2, "the number of its events")


@site_code.scenario()
def a_failed_orchestration_is_a_failed_reaction(site: Site) -> None:
    with site.events() as events:
        site.ask("web", "event.send", "orchestrate/broken")
        holds(events.wait("tmaster/reaction/failed").data, {"event": "orchestrate/broken", "action": "run"})


@site_code.scenario()
def engines_run_and_come_back(site: Site) -> None:
    with site.events() as events:
        events.wait("beat/relayed", word="thump")
        first = events.wait("beat/plain").data["pid"]
        site.lab.run("sh", "-c", f"kill -KILL {int(first)}").expect()
        events.wait("beat/plain", lambda data: data["pid"] != first)


@site_code.scenario()
def returners_store_events_and_jobs(site: Site) -> None:
    site.ask("web", "event.send", "keep/this")
    for name in ("events.jsonl", "raw.jsonl"):
        stored = site.master.root / name
        site.lab.eventually(lambda file=stored: contains(file.read_text() if file.exists() else "", "keep/this"))
    jid = site.submit("web", "test.echo", "kept")
    site.lab.eventually(lambda: equal(site.runner("jobs.lookup_jid", jid), {"web": "kept"}))


@site_code.scenario()
def stock_salt_run_manages_reactions(site: Site) -> None:
    def printed(*args: str) -> str:
        """The runner's result comes after the event that it fired."""
        return site.tool("salt-run", "--out=json", *args).expect().stdout

    contains(printed("reactor.add", "more/*", "reactors=/srv/more.sls"), '"status": true')
    contains(printed("reactor.list"), "/srv/more.sls")
    contains(printed("reactor.delete", "more/*"), '"status": true')
    equal(printed("reactor.is_leader").split()[-1], "true")


@site_code.scenario()
def a_login_module_that_needs_salt(site: Site) -> None:
    login = ("--auth=door", "--username=joe")
    equal(site.salt(*login, "--password=sesame", "web", "test.ping"), {"web": True})
    refused = site.try_salt(*login, "--password=wrong", "web", "test.ping")
    contains(refused.stdout + refused.stderr, "Authentication")


@site_code.scenario()
def a_restart_leaves_no_engine_behind(site: Site) -> None:
    with site.events() as events:
        pid = events.wait("beat/plain").data["pid"]
    site.master.restart()
    equal(Path(f"/proc/{pid}").exists(), False, "the old engine runs")
    with site.events() as events:
        events.wait("beat/relayed", word="thump")
