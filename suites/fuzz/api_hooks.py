"""Gives most generated bodies a valid login, function and target, so that their other fields are reached."""

import os

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    for chunk in case.body if isinstance(case.body, list) else [case.body]:
        if isinstance(chunk, dict):
            dice = len(str(chunk))
            _shorten_waits(chunk)
            if dice % 8:
                chunk.update(_login(case.path) | _command(str(chunk.get("client")), dice))


def _login(path):
    if path in ("/login", "/token"):
        return {"eauth": "file", "username": "intern", "password": os.environ["PASSWORD"]}
    return {"token": os.environ["TOKEN"]} if path in ("/run", "/keys") else {}


def _command(client, dice):
    if client.startswith(("runner", "wheel")):
        return {"fun": "jobs.list_jobs" if client.startswith("runner") else "key.finger"}
    return {"fun": "test.arg"} | ({"tgt": "web01*", "tgt_type": "glob"} if dice % 2 else {})


def _shorten_waits(chunk):
    """A valid wait may last a day, and a runner that is given too little time rightly gets 504."""
    is_local = "local" in str(chunk.get("client"))
    for name in ("timeout", "gather_job_timeout", "batch_wait"):
        if is_local and chunk.get(name) is None:
            chunk[name] = 0.01
        elif isinstance(chunk.get(name), int | float) and 0 < chunk[name] <= 86_400:
            chunk[name] = 0.01 if is_local else 60
