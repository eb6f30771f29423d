"""Tasks that the tests' workers run."""

import logging
import os
import subprocess

from tmaster.errors import LimitExceeded


def echo(context, payload):
    return payload


def pid(context, payload):
    return os.getpid()


def ask(context, payload):
    return context.ask(*payload)


def setting(context, payload):
    return [context.settings[payload], context.kept(_token)]


def _token(context):
    return os.urandom(8).hex()


def refuse(context, payload):
    raise LimitExceeded("too much")


def crash(context, payload):
    raise KeyError(payload)


def unsendable(context, payload):
    return object()


def die(context, payload):
    os._exit(7)


def hoard(context, payload):
    return len(bytearray(payload))


def leak(context, payload):
    context.settings[len(context.settings)] = bytes(payload)
    return os.getpid()


def log(context, payload):
    logging.getLogger("site").warning(payload)


def cat(context, payload):
    return subprocess.run(["cat"], check=False).returncode


def open_files(context, payload):
    paths = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    return [os.readlink(path) for path in paths if os.path.exists(path)]


def hang(context, payload):
    child = subprocess.Popen(["sleep", "600"])
    context.ask("started", child.pid)
    child.wait()


NAMES = "echo pid ask setting refuse crash unsendable die hoard leak log cat open_files hang"
TASKS = {name: f"{__name__}:{name}" for name in NAMES.split()}
