"""Calls functions with stock Salt's own code, and then in the master. Runs under stock Salt's Python.

Usage: functions.py CONFIG runner|wheel LOGIN_AS_JSON CALLS_AS_JSON FILE
The file gets a pair of answers for each call, as JSON.
"""

import json
import sys
from pathlib import Path

import salt.config  # type: ignore[import-not-found]
import salt.runner  # type: ignore[import-not-found]
import salt.wheel  # type: ignore[import-not-found]


def main(config: str, kind: str, login: str, calls: str, file: str) -> None:
    opts = salt.config.client_config(config)
    client = salt.runner.RunnerClient(opts) if kind == "runner" else salt.wheel.WheelClient(opts)
    pairs = []
    for fun, keywords in json.loads(calls):
        stock = client.functions[fun](**keywords)
        arguments = {"kwarg": keywords} if kind == "runner" else keywords
        ours = client.cmd_sync({"fun": fun, **arguments, **json.loads(login)}, timeout=60)
        pairs.append((stock, ours if kind == "runner" else ours["data"]["return"]))
    Path(file).write_text(json.dumps(pairs))


if __name__ == "__main__":
    main(*sys.argv[1:])
