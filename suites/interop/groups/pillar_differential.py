"""Generated pillar trees, and generated calls of each native function, give in tmaster what they give in stock Salt.

TMASTER_SEED=N generates others than the usual.
"""

import http.server
import json
import os
import sys
import threading
from pathlib import Path

from suites.harness import Failure, Group, Lab, Skip, write_tree
from suites.harness.stock import LINES
from suites.interop import differential
from suites.interop.differential import calls
from suites.interop.differential.generate import Case
from suites.interop.differential.judging import differences

SEED = int(os.environ.get("TMASTER_SEED", 0))
TREES = 300
SECONDS = 900
SCRIPTS = Path(differential.__file__).parent

group = Group("differential", lambda lab: lab)


def generate(lab: Lab) -> list[Path]:
    home = lab.dir / "gpg"
    home.mkdir(mode=0o700)
    gpg = ("gpg", "--homedir", home, "--batch", "--quiet")
    lab.run(*gpg, "--passphrase=", "--quick-generate-key", "pillar", "future-default", "default", "never").expect()
    plain = write_tree(lab.dir, {"plain": "open sesame\n"}) / "plain"
    sealed = lab.run(*gpg, "--armor", "--output=-", "--recipient=pillar", "--encrypt", plain).expect().stdout
    folders = [lab.dir / "cases" / str(seed) for seed in range(SEED * TREES, (SEED + 1) * TREES)]
    for folder in folders:
        Case(folder, int(folder.name), home, sealed).generate()
    return folders


def first_difference(stock: object, ours: object, where: str = "") -> str | None:
    if isinstance(stock, dict) and isinstance(ours, dict) and list(stock) == list(ours):
        return next(filter(None, (first_difference(stock[key], ours[key], f"{where}[{key}]") for key in stock)), None)
    if isinstance(stock, dict) and isinstance(ours, dict):
        return f"the keys of pillar{where} are {list(ours)}, and in stock {list(stock)}"
    return None if json.dumps(stock) == json.dumps(ours) else f"pillar{where} is {ours}, and in stock {stock}"


def compile_cases(lab: Lab, cases: dict[str, list[Path]]) -> None:
    """One process for each side, which is `ours` or a line of Salt's. Each leaves SIDE.json in the lab."""
    if not lab.options.master_command or lab.line != "3008":
        raise Skip("it runs once, with tmaster and the line 3008")
    running = []
    for side, folders in cases.items():
        python, script = (sys.executable, "ours.py") if side == "ours" else (lab.stock("python", side), "stock.py")
        running.append(lab.spawn([python, SCRIPTS / script, lab.dir / f"{side}.json", *folders]))
    for process in running:
        process.finish(SECONDS).expect()


@group.scenario()
def generated_trees_compile_alike(lab: Lab) -> None:
    compile_cases(lab, dict.fromkeys(("3008", "ours"), generate(lab)))
    stock, ours = (json.loads((lab.dir / f"{side}.json").read_text()) for side in ("3008", "ours"))
    found = [f"seed {seed}: {text}" for seed in stock if (text := first_difference(stock[seed], ours[seed]))]
    if found:
        raise Failure(f"{len(found)} of {TREES} trees differ:\n" + "\n".join(found[:10]))
    whole = sum("'_errors'" not in pillar and len(pillar) > 3 for pillar in stock.values())
    if whole < TREES // 4:
        raise Failure(f"only {whole} trees compile without errors, so the comparison says little")


class Pages(http.server.BaseHTTPRequestHandler):
    """What `http.query` and `cp.get_url` fetch. `/echo` says what it was sent."""

    def do_GET(self) -> None:
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        echo = [self.command, self.path, sent, self.headers["X-Test"], self.headers["Authorization"]]
        status, kind, body = {
            "/echo": (200, "application/json", json.dumps(echo)),
            "/json": (200, "application/json", '{"a": [1, null]}'),
            "/moved": (302, "text/plain", ""),
            "/text": (200, "text/plain", "plain é\n"),
            "/yaml": (200, "application/x-yaml", "a: [on, 0644]"),
        }.get(self.path.partition("?")[0], (404, "text/plain", "no such page"))
        self.send_response_only(status)
        for header in (("Content-Type", kind), ("Content-Length", len(body.encode())), ("Location", "/json")):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_PUT = do_GET


@group.scenario()
def generated_calls_give_salts_results(lab: Lab) -> None:
    generated = calls.generate(SEED)
    folders = {side: lab.new_dir(side) for side in (*LINES, "ours")}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for folder in folders.values():
            calls.write_site(folder, generated, f"http://127.0.0.1:{server.server_port}")
        try:
            compile_cases(lab, {side: [folder] for side, folder in folders.items()})
        finally:
            server.shutdown()
    answers = {}
    for side, folder in folders.items():
        if not (folder / "answers.json").exists():
            raise Failure(f"{side} made no calls: {(lab.dir / f'{side}.json').read_text()}")
        answers[side] = json.loads((folder / "answers.json").read_text())
    if found := list(differences(generated, answers.pop("ours"), answers)):
        raise Failure(f"{len(found)} differences:\n" + "\n".join(found))
