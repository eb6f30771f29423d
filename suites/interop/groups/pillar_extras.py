"""What tmaster adds to pillar, and what the `pillar` group leaves out: sizes, hung renders, tops, pins, `show`."""

from suites.harness import Group, Lab, Site, Skip, contains, equal, excludes, holds, write_script, write_tree

from .command import PROGRAM, tmaster

PILLARS = {
    "top.sls": "base: {'*': [common], 'G@role:db': [db], 'G@role:web': [web], big: [big], stuck: [stuck]}",
    "common.sls": "app: {port: 80, password: hunter2}",
    "web.sls": "app: {port: 443}\nweb_ids: {{ salt.saltutil.runner('mine.get', tgt='web', fun='grains.get') | json }}",
    "db.sls": "db_only: true",
    "big.sls": "{% for n in range(10000) %}k{{ n }}: {{ grains.id * 350 }}\n{% endfor %}",
    "stuck.sls": "a: {{ salt.cmd.run('sleep 600') }}",
}


def prepare(lab: Lab) -> Site:
    if lab.options.master_command is None or not PROGRAM:
        raise Skip("this group needs tmaster")
    ours = {"salt_helper": {"enabled": False}, "limits": {"render_seconds": 10}, "pillar": {"pinned_grains": ["role"]}}
    classifier = write_script(lab.dir / "classifier", 'echo "classes: [for_$1]"')
    site = Site(lab, auto_accept=True, master_tops={"ext_nodes": str(classifier)}, tmaster=ours)
    write_tree(site.master.pillars, PILLARS)
    write_tree(site.master.states, {"for_web.sls": "classified: test.succeed_without_changes"})
    site.master.start()
    site.enrol(site.minion("web", grains={"role": "web"}, mine_functions={"grains.get": ["id"]}))
    return site


extras = Group("pillar_extras", prepare)


@extras.scenario()
def a_template_reads_the_mine(site: Site) -> None:
    site.ask("web", "mine.update")
    site.lab.eventually(lambda: holds(site.ask("web", "pillar.items"), {"web_ids": {"web": "web"}}))


@extras.scenario()
def master_tops_assign_states(site: Site) -> None:
    equal([state["__id__"] for state in site.ask("web", "state.apply").values()], ["classified"])


@extras.scenario()
def show_and_explain(site: Site) -> None:
    shown = tmaster(site, "pillar", "show", "web").expect().stdout
    contains(shown, "443")
    excludes(shown, "hunter2", "the shown pillar")
    explained = tmaster(site, "pillar", "show", "web", "--explain", "app:port").expect().stdout
    contains(explained, f"overrode  {site.master.pillars}/web.sls: 443")
    contains(explained, "'G@role:web'")
    contains(tmaster(site, "pillar", "show", "nobody").expect(1).output, "no grains of 'nobody'")


@extras.scenario()
def a_pinned_grain_keeps_its_pillar(site: Site) -> None:
    equal(site.ask("web", "grains.setval", "role", "db"), {"role": "db"})
    equal("db_only" in site.ask("web", "pillar.items"), False, "it got the other role's pillar")


@extras.scenario()
def ten_megabytes(site: Site) -> None:
    equal(len(site.minion("big").call("pillar.ls")), 10001)


@extras.scenario()
def a_hung_render_is_an_error_and_holds_up_nobody(site: Site) -> None:
    stuck = site.minion("stuck")
    call = site.lab.spawn([site.lab.stock("salt-call"), "-c", stuck.config_dir, "--out=json", "state.apply"])
    site.wait_for_key("stuck", "accepted")
    equal(site.ask("web", "pillar.items")["app"]["port"], 443)
    contains(call.finish(120).output, "The master could not compile the pillar")
