"""salt-api, with Salt's own runners and wheel functions in the same process. Runs under stock Salt's Python.

Usage: stock_api.py CONFIG PORT SIGNATURES_FILE

A request takes Salt's way through CherryPy, the client and the function. Only the hop to a salt-master is left out:
the function runs here, on the files of the master under test, as it would for `salt-run`. Jobs go to that master.
"""

import inspect
import json
import os
import sys
import types

import cherrypy
import salt.client
import salt.config
import salt.loader
import salt.minion
import salt.netapi.rest_cherrypy.app
import salt.runner
import salt.utils.job
import salt.utils.network
import salt.wheel

CLIENTS = {"local": "cmd", "local_async": "run_job", "local_batch": "cmd_batch", "local_subset": "cmd_subset"}


def once(make):
    """Salt builds its loaders anew for each call, which takes seconds."""
    made = []

    def first(*args, **kwargs):
        made[:] = made or [make(*args, **kwargs)]
        return made[0]

    return first


def run_runner(client, /, fun, kwarg, **credentials):
    job = client._gen_async_pub()
    client.low(fun, dict(kwarg, __jid__=job["jid"], __tag__=job["tag"], __user__="admin"), print_event=False)
    return job


def run_wheel(client, /, fun, **load):
    job = client._gen_async_pub()
    done = client.call_func(fun, **{**load, "full_return": True, "print_event": False, "__jid__": job["jid"]})
    data = {"fun": done["fun"], "user": "admin", "return": done["return"], "success": done["success"]}
    return {"tag": job["tag"], "data": {**job, **data}}


def parameters(function):
    found = inspect.signature(getattr(function, "func", function)).parameters.values()
    return [[each.name, each.kind.name, None if each.default is each.empty else repr(each.default)] for each in found]


def main(config, port, signatures):
    opts = salt.config.client_config(config)
    opts.update(
        config_dir=os.path.dirname(config),
        rest_cherrypy={"host": "127.0.0.1", "port": int(port), "debug": True, "thread_pool": 1},
    )
    for name in ("runner", "wheels", "grains", "auth", "cache", "utils", "returners"):
        setattr(salt.loader, name, once(getattr(salt.loader, name)))
    clients = (salt.runner.RunnerClient, salt.wheel.WheelClient, salt.netapi.NetapiClient)
    for kept in (*clients, salt.minion.MasterMinion, salt.loader.LazyLoader):
        kept.destroy = lambda self: None
    salt.minion.MasterMinion = once(salt.minion.MasterMinion)
    salt.runner.RunnerClient.master_call, salt.wheel.WheelClient.master_call = run_runner, run_wheel
    salt.utils.job.store_job = lambda *args, **kwargs: None  # The two sides must find the same jobs.
    salt.utils.network.ip_addrs = lambda **kwargs: ["127.0.0.1"]  # Or no minion on loopback counts as present.
    runners, wheel = salt.runner.RunnerClient(opts).functions, salt.wheel.WheelClient(opts).functions
    runners["test.stream"].__globals__["time"] = types.SimpleNamespace(sleep=lambda seconds: None)
    found = {f"runner {name}": parameters(runners[name]) for name in list(runners)}
    found.update({f"wheel {name}": parameters(wheel[name]) for name in list(wheel)})
    for name, method in CLIENTS.items():
        found[f"client {name}"] = parameters(getattr(salt.client.LocalClient, method))[1:]
    for name in ("runner", "runner_async", "wheel", "wheel_async"):
        found[f"client {name}"] = parameters(getattr(salt.netapi.NetapiClient, name))[1:]
    salt.netapi.NetapiClient = once(salt.netapi.NetapiClient)
    with open(signatures, "w") as file:
        json.dump(found, file)
    root, _, conf = salt.netapi.rest_cherrypy.app.get_app(opts)
    conf["global"]["engine.autoreload.on"] = False
    cherrypy.quickstart(root, "/", conf)


if __name__ == "__main__":
    main(*sys.argv[1:])
