"""The group, and small sites that several of its scenarios need."""

import contextlib
import json
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any

from suites.harness import Group, Lab, Site, equal, running, write_tree
from tests.ports import free_port, listening

parity = Group("parity", lambda lab: lab)

NOTE_RUNNER = """
    import json, os

    def keep(name, value=None):
        path = os.path.join(__opts__["notes_dir"], name)
        with open(path + ".new", "w") as file:
            json.dump(value, file)
        os.rename(path + ".new", path)
        return True
"""


def pillar_with_mine(lab: Lab, name: str, call: str) -> Any:
    """The pillar of `store1`, whose one file gives what `call` returns. Its mine holds an address."""
    with running(lab, name) as site:
        mine = {"address": [{"mine_function": "test.echo"}, "192.0.2.8"]}
        site.enrol(site.minion("store1", grains={"tier": "store"}, mine_functions=mine))
        lab.eventually(lambda: equal(site.ask("store1", "mine.get", "*", "address"), {"store1": "192.0.2.8"}))
        files = {"top.sls": "base: {'*': [peers]}", "peers.sls": "peers: {{ " + call + " | json }}"}
        write_tree(site.master.pillars, files)
        return site.try_salt("store1", "pillar.items").json()["store1"]


def reacting(lab: Lab, tag: str, text: str) -> dict[str, Any]:
    """Options for one reaction, which may call the site's runner `note.keep`."""
    folder = write_tree(lab.new_dir("react"), {"reaction.sls": text, "runners/note.py": NOTE_RUNNER})
    return {"reactor": [{tag: [folder / "reaction.sls"]}], "runner_dirs": [folder / "runners"], "notes_dir": folder}


def noted(site: Site, name: str) -> Any:
    path = site.master.config["notes_dir"] / name
    site.lab.eventually(lambda: equal(path.exists(), True, f"whether the reaction kept {name!r}"), 30)
    return json.loads(path.read_text())


@contextlib.contextmanager
def rest_api(lab: Lab, name: str, *ids: str, **config: Any) -> Iterator[tuple[Site, Callable[..., Any]]]:
    """tmaster's own API, or salt-api beside salt-master. `post` sends text as a form, and anything else as JSON."""
    port = free_port()
    logins = write_tree(lab.new_dir("logins"), {"logins": "robot:let-me-in\n"}) / "logins"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    headers = {"Accept": "application/json"}

    def post(path: str, body: object) -> Any:
        is_form = isinstance(body, str)
        kind = "application/x-www-form-urlencoded" if is_form else "application/json"
        data = (body if is_form else json.dumps(body)).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, {"Content-Type": kind, **headers})
        try:
            return json.load(direct.open(request, timeout=60))
        except urllib.error.HTTPError as error:
            return f"HTTP {error.code}: {error.read()[:200]!r}"

    with running(
        lab,
        name,
        external_auth={"file": {"^filename": logins, "robot": [".*", "@runner"]}},
        netapi_enable_clients=["local", "runner"],
        rest_cherrypy={"host": "127.0.0.1", "port": port, "disable_ssl": True},
        tmaster={"web": {"port": port}},
        **config,
    ) as site:
        is_stock = lab.options.master_command is None
        daemon = lab.spawn([lab.stock("salt-api"), "-c", site.master.config_dir]) if is_stock else None
        try:
            if ids:
                site.enrol(*(site.minion(id) for id in ids))
            lab.eventually(lambda: equal(listening(port), True, "whether the API listens"))
            login = post("/login", {"eauth": "file", "username": "robot", "password": "let-me-in"})
            headers["X-Auth-Token"] = login["return"][0]["token"]
            yield site, post
        finally:
            if daemon:
                daemon.kill()
