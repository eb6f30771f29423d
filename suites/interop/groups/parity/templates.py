"""What pillar files and reactions may write."""

from suites.harness import Lab, equal, running, write_tree

from .setup import noted, parity, pillar_with_mine, reacting


@parity.scenario()
def runner_in_a_template_reads_name_value_words(lab: Lab) -> None:
    found = pillar_with_mine(lab, "words", "salt['saltutil.runner']('mine.get', ['tgt=store*', 'fun=address'])")
    equal(found, {"peers": {"store1": "192.0.2.8"}}, "the pillar")


@parity.scenario()
def pillar_name_may_start_with_a_slash(lab: Lab) -> None:
    """The names stay inside the root. Salt 3006 does not find them either."""
    with running(lab, "slash") as site:
        files = {
            "top.sls": "base: {'*': [entry, /shared/listed]}",
            "entry.sls": "include: [/shared/included]",
            "shared/included.sls": "included: true",
            "shared/listed.sls": "listed: true",
        }
        write_tree(site.master.pillars, files)
        equal(site.minion("one").call("pillar.items"), {"included": True, "listed": True}, "the pillar")


@parity.scenario()
def reaction_sees_the_masters_grains(lab: Lab) -> None:
    text = """
        record:
          runner.note.keep:
            - args:
              - name: absent
              - value: {{ ['fqdn', 'os_family', 'ipv4'] | reject('in', salt['grains.ls']()) | list | json }}
    """
    with running(lab, "grains", **reacting(lab, "shop/look", text)) as site:
        site.minion("one").call("event.send", "shop/look")
        equal(noted(site, "absent"), [], "the grains that a reaction lacks")


@parity.scenario()
def cmd_safe_off_gives_a_shell(lab: Lab) -> None:
    with running(lab, "shell", cmd_safe=False) as site:
        piped = "loud: {{ salt['cmd.run']('echo abc | tr a-z A-Z') | json }}"
        write_tree(site.master.pillars, {"top.sls": "base: {'*': [piped]}", "piped.sls": piped})
        equal(site.minion("one").call("pillar.items"), {"loud": "ABC"}, "the pillar")
