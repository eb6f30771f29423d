"""The built-in REST API over TLS, with pepper, and the console. Set SALTGUI to its `saltgui` folder to try that too."""

import contextlib
import http.client
import json
import os
import shutil
import ssl
from collections.abc import Iterator
from typing import Any

from suites.harness import Group, Lab, Result, Site, Skip, contains, equal, excludes, holds, write_tree
from tests.ports import LOOPBACK, free_port

from .tls import make_authority, make_certificate

PASSWORD = "open-sesame"
SALTGUI = os.environ.get("SALTGUI")
CLIENTS = ["local", "local_async", "local_batch", "runner", "wheel"]


def prepare(lab: Lab) -> Site:
    if not shutil.which("openssl"):
        raise Skip("openssl is not installed")
    make_authority(lab, "ours")
    make_certificate(lab, "web", "ours")
    passwords = write_tree(lab.dir, {"passwords": f"admin:{PASSWORD}\nintern:{PASSWORD}\n"}) / "passwords"
    rights = {"admin": [".*", "@runner", "@wheel", "@jobs"], "intern": [{"web": ["test.*"]}]}
    web = {"port": free_port(), "ssl_crt": lab.dir / "web.crt", "ssl_key": lab.dir / "web.key"}
    if SALTGUI:
        app = write_tree(shutil.copytree(SALTGUI, lab.dir / "saltgui"), {"static/salt-auth.txt": "file\n"})
        web |= {"app": app / "index.html", "static": app / "static"}
    site = Site(
        lab,
        auto_accept=True,
        external_auth={"file": {"^filename": passwords, **rights}},
        netapi_enable_clients=CLIENTS,
        tmaster={"web": web, "limits": {"http_stream_backlog_bytes": 2**20}},
    )
    site.master.start()
    site.enrol(site.minion("web"))
    return site


web = Group("web", prepare)


def port(site: Site) -> int:
    return site.master.config["tmaster"]["web"]["port"]


def request(site: Site, path: str, body: object = None, token: str = "") -> http.client.HTTPResponse:
    context = ssl.create_default_context(cafile=site.lab.dir / "ours.crt")
    connection = http.client.HTTPSConnection(LOOPBACK, port(site), timeout=site.lab.options.patience, context=context)
    headers = {"Content-Type": "application/json", "X-Auth-Token": token, "Connection": "close"}
    connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
    return connection.getresponse()


def log_in(site: Site) -> str:
    return request(site, "/login", {"eauth": "file", "username": "admin", "password": PASSWORD}).headers["X-Auth-Token"]


def pepper(site: Site, user: str, *args: str, password: str = PASSWORD) -> Result:
    login = ("-u", f"https://{LOOPBACK}:{port(site)}", "-a", "file", f"--username={user}", f"--password={password}")
    trust = f"SSL_CERT_FILE={site.lab.dir / 'ours.crt'}"
    return site.lab.run("env", trust, site.lab.stock("pepper", "pepper"), *login, *args)


def answer(result: Result) -> Any:
    return result.expect().json()["return"][0]


@web.scenario()
def pepper_publishes_within_its_acl(site: Site) -> None:
    holds(answer(pepper(site, "intern", "web", "test.echo", "hello"))["web"], {"ret": "hello", "retcode": 0})
    echoed = answer(pepper(site, "intern", "--run-uri", "web", "test.arg", "one", "two=2"))["web"]["ret"]
    equal((echoed["args"], echoed["kwargs"]["two"]), (["one"], 2))
    contains(pepper(site, "intern", "web", "cmd.run", "id").output, "Authentication denied")
    contains(pepper(site, "admin", "web", "test.ping", password="wrong").output, "Authentication denied")


@web.scenario()
def pepper_polls_a_job_and_runs_a_batch(site: Site) -> None:
    contains(pepper(site, "admin", "--fail-if-incomplete", "web", "test.echo", "polled").expect().stdout, "polled")
    equal(answer(pepper(site, "admin", "--client=local_batch", "--batch=1", "*", "test.true"))["web"], True)


@web.scenario()
def pepper_calls_runners_and_the_wheel(site: Site) -> None:
    holds(answer(pepper(site, "admin", "--client=runner", "manage.up"))["data"], {"return": ["web"], "user": "admin"})
    listed = answer(pepper(site, "admin", "--client=wheel", "key.finger", "match=w*"))
    equal(list(listed["data"]["return"]["minions"]), ["web"])
    contains(pepper(site, "intern", "--client=wheel", "key.list_all").output, "Authentication denied")


@web.scenario()
def a_return_comes_down_the_event_stream(site: Site) -> None:
    with request(site, "/events?tag=salt/job/", token=log_in(site)) as stream:
        jid = site.submit("web", "test.echo", "streamed")
        events = (json.loads(line[6:]) for line in stream if line.startswith(b"data: "))
        holds(next(each for each in events if each["tag"] == f"salt/job/{jid}/ret/web")["data"], {"return": "streamed"})


@web.scenario()
def limits_hold_inside_tls(site: Site) -> None:
    token = log_in(site)
    refusal = request(site, "/hook", {"text": "x" * 2**22}, token)
    equal(refusal.status, 413)
    contains(refusal.read().decode(), "http_body_bytes")
    with request(site, "/events", token=token):
        for _ in range(40):
            equal(json.load(request(site, "/hook", {"text": "x" * 400_000}, token)), {"success": True})
        contains(request(site, "/metrics", token=token).read().decode(), "tmaster_http_streams_cut_total 1.0")


@contextlib.contextmanager
def browsing(site: Site, path: str) -> Iterator[Any]:
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise Skip("the extra `browser` is not installed") from None
    if not (program := shutil.which("chromium")):
        raise Skip("chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"
        page = playwright.chromium.launch(executable_path=program, args=[only_loopback]).new_page(
            ignore_https_errors=True
        )
        page.set_default_timeout(site.lab.options.patience * 1000)
        page.goto(f"https://{LOOPBACK}:{port(site)}{path}")
        yield page


@web.scenario()
def the_console_shows_a_real_state_run(site: Site) -> None:
    file = write_tree(site.lab.dir, {"motd": "old\n"}) / "motd"
    states = {"motd": {"file.managed": [{"name": file}, {"contents": "new"}]}, "doomed": "test.fail_without_changes"}
    write_tree(site.master.states, {"motd.sls": states})
    with browsing(site, "/console/#/run?tgt=web&fun=state.apply&args=motd") as page:
        page.get_by_label("User name").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Run on 1 minion").click()
        equal(page.locator(".diff .added").inner_text(), "+new")
        equal(page.locator(".state header b").all_inner_texts(), ["doomed", "motd"])
        equal(page.context.cookies()[0]["secure"], True)


def saltgui_works_unchanged(site: Site) -> None:
    with browsing(site, "/") as page:
        faults: list[str] = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.locator("#username").fill("admin")
        page.locator("#password").fill(PASSWORD)
        page.locator("#page-login select").select_option("file")
        page.locator("#login-button").click()
        page.locator("#page-minions td", has_text=site.ask("web", "test.version")).first.wait_for()
        page.locator("#button-manual-run").click()
        page.locator("#target").fill("web")
        page.locator("#command").fill("test.echo through-the-gui")
        page.locator("#popup-run-command input[type=submit]").click()
        page.locator("#popup-run-command pre", has_text="through-the-gui").wait_for()
        page.keyboard.press("Escape")
        fingerprint = site.ask("web", "key.finger")
        expected = {"keys": fingerprint, "jobs": "test.echo", "grains": " grains", "options": "http_connections"}
        for name, text in expected.items():
            page.evaluate("name => location.hash = name", name)
            page.locator(f"#page-{name} td:visible", has_text=text).first.wait_for()
            excludes(page.locator(f"#page-{name}").inner_text(), "(error)", f"the page {name}")
        page.evaluate("location.hash = 'events'")
        site.submit("web", "test.true")
        page.locator("#page-events td", has_text="missed event").wait_for()  # That page starts paused, and counts.
        equal(faults, [], "errors in the browser")


if SALTGUI:
    web.scenario()(saltgui_works_unchanged)
