"""Operators who are not root: local accounts with user keys, sudo, and stock salt-api with pepper."""

import getpass
import json
import os
import urllib.request
from pathlib import Path

from suites.harness import Group, Lab, Result, Site, Skip, contains, equal, excludes, holds, write_tree
from tests.ports import LOOPBACK, free_port, listening

ACCOUNT = "nobody"
PASSWORD = "open-sesame"


def prepare(lab: Lab) -> Site:
    passwords = write_tree(lab.dir, {"passwords": f"admin:{PASSWORD}\nintern:{PASSWORD}\n"}) / "passwords"
    rights = {"admin": [".*", "@runner", "@wheel"], "intern": [{"web": ["test.*"]}]}
    site = Site(
        lab,
        auto_accept=True,
        publisher_acl={ACCOUNT: [{"web": ["test.*"]}], "joe": ["test.echo"]},
        sudo_acl=True,
        external_auth={"file": {"^filename": passwords, **rights}},
        netapi_enable_clients=["local", "local_async", "runner", "wheel"],
        rest_cherrypy={"host": LOOPBACK, "port": free_port(), "disable_ssl": True},
    )
    site.master.start()
    site.enrol(site.minion("web"))
    write_tree(site.master.pki_dir / "minions", {"db": site.minions["web"].public_key})
    return site


access = Group("access", prepare)


def as_account(site: Site, *argv: str | Path) -> Result:
    return site.lab.run("setpriv", f"--reuid={ACCOUNT}", "--regid=65534", "--clear-groups", *argv)


def stock_salt_for_account(site: Site) -> list[str | Path]:
    """Stock Salt, or its Python, may lie in a home folder that is closed to others. Hard links lead around that."""
    lab, folder = site.lab, site.lab.new_dir("salt")
    facts = "import sys, sysconfig; print(sys.base_prefix, sysconfig.get_path('purelib'), sep='\\n')"
    prefix, packages = map(Path, lab.run(lab.stock("python"), "-c", facts).expect().stdout.splitlines())
    python = Path(lab.stock("python")).resolve()

    def within_reach(source: Path, name: str) -> Path:
        if as_account(site, "test", "-r", source).status == 0:
            return source
        if lab.run("cp", "-al", source, folder / name).status != 0:
            lab.run("cp", "-aT", "--remove-destination", source, folder / name).expect()
        return folder / name

    home = within_reach(prefix, "python")
    settings = {
        "PYTHONHOME": home,
        "LD_LIBRARY_PATH": home / "lib",
        "PYTHONPATH": within_reach(packages, packages.name),
    }
    program = "import sys, salt.scripts; sys.argv[0] = 'salt'; salt.scripts.salt_main()"
    return [
        "env",
        *(f"{name}={value}" for name, value in settings.items()),
        home / python.relative_to(prefix),
        "-c",
        program,
    ]


@access.scenario()
def local_account_publishes_within_its_acl(site: Site) -> None:
    if os.geteuid() != 0:
        raise Skip("only root can act as another account")
    # As Salt's manual has it: the account must reach the configuration, the job cache and the event socket.
    site.lab.dir.chmod(0o755)
    next(site.master.root.rglob("master_event_pub.ipc")).chmod(0o666)
    salt = [
        *stock_salt_for_account(site),
        "-c",
        site.master.config_dir,
        "--log-file=/dev/null",
        "--out=json",
        "-t",
        "60",
    ]
    with site.events() as events:
        equal(as_account(site, *salt, "web", "test.echo", "mine").expect().json(), {"web": "mine"})
        equal(events.wait("salt/job/*/new", fun="test.echo").data["user"], ACCOUNT)
    contains(as_account(site, *salt, "*", "test.ping").output, "Authorization error")
    contains(as_account(site, *salt, "web", "cmd.run", "id").output, "Authorization error")
    equal(as_account(site, "test", "-r", site.master.cache_dir / ".root_key").status, 1, "reading root's key")


@access.scenario()
def sudo_is_held_to_the_callers_acl(site: Site) -> None:
    if getpass.getuser() != "root":
        raise Skip("only root's tools tell who came through sudo")

    def sudo(user: str, *args: str) -> Result:
        salt = (site.lab.stock("salt"), "-c", site.master.config_dir, "--out=json", "--timeout=60")
        return site.lab.run("env", f"SUDO_USER={user}", *salt, *args)

    equal(sudo("joe", "web", "test.echo", "mine").expect().json(), {"web": "mine"})
    contains(sudo("joe", "web", "test.true").output, "Authorization error")
    contains(sudo("eve", "web", "test.echo", "mine").output, "Authentication error")


@access.scenario(stock_fails="saltutil.find_job shows any job to anybody who may publish")
def limited_user_asks_after_own_jobs_only(site: Site) -> None:
    intern = ("--auth=file", "--username=intern", f"--password={PASSWORD}")
    jid = site.submit("web", "cmd.run", "sleep 20 # for-root-alone")
    contains(site.try_salt(*intern, "web", "saltutil.find_job", jid).output, "Authorization error")
    for batch in ((), ("--batch=1",)):
        with site.events() as events:
            printed = site.try_salt(*intern, *batch, "web", "test.sleep", "3", timeout=1).expect().stdout
            contains(printed, '"web": true')
            events.wait("salt/job/*/ret/web", fun="saltutil.find_job")
    site.ask("web", "saltutil.kill_job", jid)


def api_url(site: Site) -> str:
    return f"http://{LOOPBACK}:{site.master.config['rest_cherrypy']['port']}"


def pepper(site: Site, user: str, *args: str, password: str = PASSWORD) -> Result:
    login = ("-u", api_url(site), "-a", "file", f"--username={user}", f"--password={password}")
    return site.lab.run(site.lab.stock("pepper", "pepper"), *login, *args)


def answer(result: Result) -> object:
    return result.expect().json()["return"][0]


@access.scenario(step=True)
def salt_api_starts(site: Site) -> None:
    site.lab.spawn([site.lab.stock("salt-api"), "-c", site.master.config_dir])
    site.lab.eventually(lambda: equal(listening(site.master.config["rest_cherrypy"]["port"]), True, "salt-api listens"))


@access.scenario()
def pepper_publishes_within_its_acl(site: Site) -> None:
    holds(answer(pepper(site, "intern", "web", "test.echo", "hello"))["web"], {"ret": "hello", "retcode": 0})
    contains(pepper(site, "intern", "web", "cmd.run", "id").output, "Authentication denied")
    contains(pepper(site, "admin", "web", "test.ping", password="wrong").output, "Authentication denied")


@access.scenario()
def pepper_calls_runners_and_the_wheel(site: Site) -> None:
    ran = answer(pepper(site, "admin", "--client=runner", "test.arg", "one", "two=2"))
    holds(ran["data"], {"return": {"args": ["one"], "kwargs": {"two": 2}}, "user": "admin"})
    listed = answer(pepper(site, "admin", "--client=wheel", "key.finger", "match=w*"))
    equal(list(listed["data"]["return"]["minions"]), ["web"])
    contains(pepper(site, "intern", "--client=wheel", "key.list_all").output, "Authentication denied")


@access.scenario()
def pepper_polls_a_job(site: Site) -> None:
    contains(pepper(site, "admin", "--fail-if-incomplete", "web", "test.echo", "polled").expect().stdout, "polled")


@access.scenario()
def pepper_gets_a_token_for_the_run_route(site: Site) -> None:
    holds(answer(pepper(site, "admin", "--run-uri", "web", "test.true"))["web"], {"ret": True})


@access.scenario()
def logout_ends_the_token(site: Site) -> None:
    def post(path: str, body: object, session: str = "") -> dict:
        headers = {"Content-Type": "application/json", **({"X-Auth-Token": session} if session else {})}
        request = urllib.request.Request(api_url(site) + path, json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)

    def tokens() -> set[str]:
        return {path.stem for path in (site.master.cache_dir / "tokens").iterdir()}

    before = tokens()
    [login] = post("/login", {"eauth": "file", "username": "intern", "password": PASSWORD})["return"]
    equal(login["perms"], [{"web": ["test.*"]}])
    [token] = tokens() - before
    equal(site.api("local", tgt="web", fun="test.true", token=token), {"web": True})
    post("/logout", {}, login["token"])
    contains(site.try_api("local", tgt="web", fun="test.true", token=token).output, "Authentication error")


@access.scenario(stock_fails="salt-master keeps passwords in its job cache")
def passwords_are_kept_nowhere(site: Site) -> None:
    equal(site.ask("web", "--auth=file", "--username=admin", f"--password={PASSWORD}", "test.true"), True)
    for path in (site.master.root / "var").rglob("*"):
        if path.is_file():
            excludes(path.read_bytes(), PASSWORD.encode(), str(path))
