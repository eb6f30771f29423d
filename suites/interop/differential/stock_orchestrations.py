"""Run under Salt's interpreter: CONFIG JOBS OUT. Runs each orchestration as `salt-run` does, in one process."""

import json
import sys

import salt.config
import salt.runner

config, jobs, out = sys.argv[1:]
opts, results = salt.config.master_config(config), []
with open(jobs) as file:
    for function, args, kwargs in json.load(file):
        client = salt.runner.RunnerClient(dict(opts))
        results.append(client.cmd(function, args, kwarg=kwargs, print_event=False))
with open(out, "w") as file:
    json.dump(results, file, default=str)
