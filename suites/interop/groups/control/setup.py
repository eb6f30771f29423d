"""The master and the two minions that the `control` scenarios share."""

from suites.harness import Group, Lab, Site, Tree, write_script, write_tree

STATES: Tree = {
    "top.sls": {"base": {"*": ["from_top_file"]}},
    "from_top_file.sls": "from_top_file: test.succeed_without_changes",
    "from_classifier.sls": "from_classifier: test.succeed_without_changes",
    "schema.sls": """
        schema:
          file.managed:
            - name: {{ opts['root_dir'] }}/schema
            - contents: version {{ pillar['release'] }}
    """,
    "rollout.sls": """
        migrate:
          salt.state:
            - tgt: db
            - sls: [schema]
            - pillar: {release: {{ pillar['release'] }}}
            - timeout: 90
        announce:
          salt.function:
            - tgt: web
            - name: test.echo
            - arg: [released {{ pillar['release'] }}]
            - timeout: 90
            - require: [salt: migrate]
    """,
    "reactor/local.sls": """
        tell_the_database:
          local.test.echo:
            - tgt: db
            - args:
              - text: {{ data['id'] }} deployed {{ data['data']['version'] }}
    """,
    "reactor/runner.sls": """
        raise_the_alarm:
          runner.event.send:
            - args:
              - tag: pager/{{ tag.split('/')[-1] }}
              - data: {source: {{ data['id'] }}}
    """,
}


def prepare(lab: Lab) -> Site:
    passwords = write_tree(lab.dir, {"passwords": "admin:open-sesame\nintern:first-day\n"}) / "passwords"
    classifier = write_script(
        lab.dir / "classifier", """[ "$1" = db ] && echo 'classes: [from_classifier]' || echo 'classes: []'"""
    )
    site = Site(
        lab,
        auto_accept=True,
        loop_interval=3,
        peer={"web": ["test.echo"]},
        peer_run={"web": ["test.arg"]},
        publisher_acl_blacklist={"modules": ["file.touch"]},
        external_auth={
            "file": {"^filename": passwords, "admin": [".*", "@runner", "@wheel"], "intern": [{"web": ["test.*"]}]}
        },
        master_tops={"ext_nodes": str(classifier)},
        presence_events=True,
    )
    write_tree(site.master.states, STATES)
    site.master.configure(
        reactor=[
            {"app/deployed": [site.master.states / "reactor/local.sls"]},
            {"app/alarm/*": ["salt://reactor/runner.sls"]},
        ]
    )
    if lab.options.transport == "tcp":  # With worker pools, a peer publish over tcp stalls salt-master 3008.
        site.master.configure(worker_pools_enabled=False)
    site.master.start()
    site.enrol(
        site.minion("web", grains={"role": "web"}),
        site.minion("db", "3006", grains={"role": "db"}, mine_functions={"grains.get": ["role"]}),
    )
    return site


control = Group("control", prepare)
