"""Every transport at once, and the options that change what is on the wire."""

from suites.harness import Group, Lab, Site, Skip, equal, state_changes, write_tree
from tests.ports import free_port

MINIONS = {
    "filtered-3006": ("3006", "zeromq"),
    "filtered-3008": ("3008", "zeromq"),
    "tcp-3007": ("3007", "tcp"),
    "ws-3007": ("3007", "ws"),
    "ws-3008": ("3008", "ws"),
}
SHA224 = {"encryption_algorithm": "OAEP-SHA224", "signing_algorithm": "PKCS1v15-SHA224"}


def prepare(lab: Lab) -> Site:
    if lab.options.master_command is None:
        raise Skip("salt-master needs more ports of its own for each transport")
    ports = {name: {"ret_port": free_port(), "publish_port": free_port()} for name in ("tcp", "ws")}
    site = Site(
        lab,
        transport="zeromq",
        transport_opts=ports,
        auto_accept=True,
        zmq_filtering=True,
        presence_events=True,
        loop_interval=2,
        request_server_ttl=120,
        publish_signing_algorithm="PKCS1v15-SHA224",
    )
    write_tree(site.master.states, {"hello.sls": "{{ pillar['word'] }}: test.succeed_without_changes"})
    write_tree(site.master.pillars, {"top.sls": {"base": {"*": ["word"]}}, "word.sls": "word: carried"})
    site.master.start()
    minions = []
    for id, (line, transport) in MINIONS.items():
        own = ports.get(transport, site.master.config)
        settings = {"master_port": own["ret_port"], "publish_port": own["publish_port"], **SHA224}
        minions.append(
            site.minion(id, line, transport=transport, zmq_filtering=True, sign_pub_messages=True, **settings)
        )
    site.enrol(*minions)
    return site


transports = Group("transports", prepare)


@transports.scenario()
def one_job_reaches_them_all(site: Site) -> None:
    applied = {id: list(state_changes(states)) for id, states in site.salt("*", "state.apply", "hello").items()}
    equal(applied, {id: ["carried"] for id in MINIONS})
    equal(site.salt("--grain", "id:*-3008", "test.ping"), {"filtered-3008": True, "ws-3008": True})


@transports.scenario()
def all_follow_a_rotation(site: Site) -> None:
    with site.events() as events:
        (site.master.cache_dir / ".dfn").touch()
        events.wait("key", rotate_aes_key=True)
    equal(site.salt("*", "test.ping"), dict.fromkeys(MINIONS, True))


@transports.scenario()
def presence_tells_them_apart(site: Site) -> None:
    with site.events() as events:
        events.wait("salt/presence/present", present=sorted(MINIONS))
        site.minions["ws-3007"].stop()
        site.minions["filtered-3006"].stop()
        events.wait("salt/presence/present", present=["filtered-3008", "tcp-3007", "ws-3008"])
