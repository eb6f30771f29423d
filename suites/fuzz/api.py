"""Fuzzes the REST API with schemathesis, against a master that this starts on loopback.

    python -m suites.fuzz.api [EXAMPLES [SEED]]

It fails on a status 5xx, a reply that breaks /openapi.json, or a failure in the master's log.
"""

import json
import sys
import tempfile
import urllib.request
from pathlib import Path

from suites.browser.site import PASSWORD, running_site
from suites.harness.process import run

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def log_in(url):
    body = json.dumps({"eauth": "file", "username": "fuzzer", "password": PASSWORD}).encode()
    request = urllib.request.Request(f"{url}/login", body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)["return"][0]["token"]


def main(examples="50", seed="1"):
    with running_site(size=0) as (url, _), tempfile.TemporaryDirectory() as folder:
        token = log_in(url)
        hooks = str(Path(__file__).resolve().with_name("api_hooks.py"))
        env = {"SCHEMATHESIS_HOOKS": hooks, "TOKEN": token, "PASSWORD": PASSWORD, "NO_PROXY": "127.0.0.1"}
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", f"--url={url}"]
        command += [f"--header=X-Auth-Token: {token}", f"--checks={CHECKS}", "--mode=all", "--phases=examples,fuzzing"]
        command += [f"--max-examples={examples}", f"--seed={seed}", "--request-timeout=60", "--max-redirects=0"]
        # One never ends, and the other would end the session.
        command += ["--exclude-path=/events", "--exclude-path=/logout", "--suppress-health-check=all"]
        done = run(*command, seconds=24 * 3600, env=env, cwd=Path(folder))
        print(done.output)
        return done.status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
