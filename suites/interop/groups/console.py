"""The console in Chromium as a large site would have it: stock minions on TCP, two masters on PostgreSQL, logins from
LDAP, and HAProxy in front, with TLS on both sides, under a path, taking turns.
"""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator
from typing import Any

from suites.cluster import postgres
from suites.harness import Failure, Group, Lab, Site, Skip, contains, equal, write_tree
from tests.access.test_ldap import BASE, OWN_DN, PASSWORD, write_directory
from tests.ports import LOOPBACK, free_port, listening

from .cluster import PROGRAM, Cluster
from .tls import make_authority, make_certificate

ODD = "a,b"
RIGHTS = {"ops%": [".*", "@runner", "@wheel", "@jobs"], "bob": [{"web": ["test.*"]}]}
PROXY = """
defaults
  mode http
  timeout connect 2s
  timeout client 1m
  timeout server 1m
  retries 3
  option redispatch 1
listen console
  bind {host}:{port} ssl crt {folder}/both.pem
  balance roundrobin
  option forwardfor
  http-request deny unless {{ path_beg /salt/ }}
  http-request replace-path /salt(/.*) \\1
  default-server ssl ca-file {folder}/ours.crt
  server a {host}:{a[tmaster][web][port]}
  server b {host}:{b[tmaster][web][port]}
"""
STATES = """
fine: test.succeed_without_changes
drifting: test.succeed_with_changes
{% if grains.id == 'web' %}broken: test.fail_without_changes{% endif %}
"""


def prepare(lab: Lab) -> tuple[Cluster, str]:
    slapd, haproxy = (shutil.which(name, path=f"{os.defpath}:/usr/sbin") for name in ("slapd", "haproxy"))
    if lab.options.master_command is None or not (slapd and haproxy and postgres.programs()):
        raise Skip("this group needs tmaster, slapd, HAProxy and PostgreSQL")
    make_authority(lab, "ours")
    make_certificate(lab, "web", "ours")
    (lab.dir / "both.pem").write_text("".join((lab.dir / name).read_text() for name in ("web.crt", "web.key")))
    ldap_port, port = free_port(), free_port()
    lab.spawn(
        [slapd, "-d", "0", "-f", write_directory(slapd, lab.new_dir("ldap")), "-h", f"ldap://{LOOPBACK}:{ldap_port}"]
    )
    ldap = {"server": LOOPBACK, "port": ldap_port, "basedn": BASE, "binddn": OWN_DN}
    database = postgres.Postgres(settings={"shared_buffers": "16MB"}).start()
    web = {"ssl_crt": lab.dir / "web.crt", "ssl_key": lab.dir / "web.key", "trusted_proxies": [LOOPBACK]}
    common = {"transport": "tcp", "auto_accept": True, "external_auth": {"ldap": RIGHTS}}
    common |= {"netapi_enable_clients": ["local_async", "wheel"]} | {f"auth.ldap.{name}": ldap[name] for name in ldap}
    a, b = (
        Site(lab, name, id=name, **common, tmaster={"database": database.url(), "web": {"port": free_port(), **web}})
        for name in "ab"
    )
    for site in (a, b):
        write_tree(site.master.states, {"top.sls": "base: {'*': [site]}", "site.sls": STATES})
        site.master.start()
    config = PROXY.format(host=LOOPBACK, port=port, folder=lab.dir, a=a.master.config, b=b.master.config)
    lab.spawn([haproxy, "-db", "-f", write_tree(lab.dir, {"haproxy.cfg": config}) / "haproxy.cfg"])
    b.launch(b.minion(ODD, "3006"))
    a.enrol(a.minion("web"))
    lab.eventually(lambda: equal(a.try_salt(ODD, "test.ping", timeout=5).json(), {ODD: True}))
    lab.eventually(lambda: equal(listening(port), True, "whether HAProxy listens"))
    return Cluster(lab, database, a, b, b), f"https://{LOOPBACK}:{port}/salt/"


group = Group("console", prepare)


@contextlib.contextmanager
def browsing(url: str, user: str) -> Iterator[Any]:
    from playwright.sync_api import Error

    from suites.browser.driving import chromium, log_in

    with chromium() as browser:
        page = browser.new_page(ignore_https_errors=True)
        try:
            log_in(page, url, user, PASSWORD)
            yield page
        except (AssertionError, Error) as error:
            raise Failure(str(error)) from None


@group.scenario()
def arguments_reach_a_minion_as_those_of_salt_do(state: tuple[Cluster, str]) -> None:
    from suites.browser.driving import run_job

    (cluster, url), line = (
        state,
        r"""007 "'007'" 1e3 no '{a: [1, b]}' 'a: b' 'x y' "it's" n=1.10 text='a=b' 2024-01-02""",
    )
    with browsing(url, "ada") as page:
        for fun, args in (("test.arg_clean", line), ("test.echo,test.arg_clean", "one , 2 n=3")):
            run_job(page, "web", fun, args)
            page.get_by_text("1 of 1 returned").wait_for()
            ours = cluster.b.runner("jobs.lookup_jid", page.url.rpartition("=")[2])
            equal(ours, cluster.a.salt("web", fun, *shlex.split(args)), "what the minion got")


@group.scenario()
def a_group_gives_its_rights_to_its_members_only(state: tuple[Cluster, str]) -> None:
    from playwright.sync_api import expect

    from suites.browser.driving import go, prepare_job

    with browsing(state[1], "bob") as page:
        go(page, "Fleet")
        expect(page.locator("tbody a")).to_have_text(["web"])
        prepare_job(page, "web", "cmd.run", "id")
        expect(page.locator(".targets")).to_contain_text("the ACL does not allow")
        equal([cookie["secure"] for cookie in page.context.cookies()], [True], "whether the cookie needs TLS")


@group.scenario()
def the_daily_questions_are_answered_after_a_kill(state: tuple[Cluster, str]) -> None:
    from playwright.sync_api import expect

    cluster, url = state
    cluster.a.try_salt("*", "state.apply", "test=True")
    cluster.a.minions["web"].salt_call("state.apply")
    cluster.a.master.kill()
    cluster.a.master.start()

    def ask(*words: str) -> str:
        return cluster.lab.run(PROGRAM, "-c", cluster.a.master.config_dir, *words).expect().stdout

    contains(ask("minions", "--failed"), "highstate: 1 failed, 1 changed")
    contains(ask("minions", "--drifted"), ODD)
    contains(ask("jobs", "--minion", ODD, "--since", "1h"), "would change  state.apply test=true")
    contains(ask("states", "--failed"), "test.fail_without_changes  broken")
    with browsing(url, "ada") as page:
        page.locator(".tile", has_text="Drifted").click()
        page.get_by_role("link", name=ODD).click()
        expect(page.locator(".last-runs")).to_contain_text("drifting")
        page.get_by_role("link", name="Ping", exact=True).click()
        expect(page.locator(".chip")).to_have_text([ODD])
