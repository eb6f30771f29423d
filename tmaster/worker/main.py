"""The main loop of a worker process."""

import logging
import os
from typing import Any

from tmaster.errors import TmasterError
from tmaster.runtime.channel import Channel, LogForwarder, settle
from tmaster.sansio.wire.codec import pack, unpack

from .context import Context, error_of, kind_of
from .table import TASKS


def main(memory_bytes: int, *more_tasks: str) -> None:
    """Each of `more_tasks` is `name=module:function`."""
    settle(memory_bytes)
    channel = Channel(pack, unpack)
    logging.getLogger().addHandler(LogForwarder(channel))

    def ask(name: str, payload: Any) -> Any:
        kind, *fields = channel.ask(name, payload)
        if kind == "refusal":
            raise error_of(*fields)
        return fields[0]

    context = Context({**TASKS, **dict(task.split("=") for task in more_tasks)}, ask)
    channel.send("ready")
    while True:
        kind, name, value = channel.receive()
        if kind == "call":
            _perform(channel, context, name, value, memory_bytes)
        elif name == "log_level":
            logging.getLogger().setLevel(value)
        else:
            context.configure(name, value)
        del value


def _perform(channel: Channel, context: Context, task: str, payload: Any, memory_bytes: int) -> None:
    try:
        try:
            result = context.run(task, payload)
        finally:
            if not channel.is_ours:
                os._exit(0)  # A custom module forked, and its child came back here.
        channel.conclude(memory_bytes, "result", result)
        return
    except TmasterError as error:
        failure = (kind_of(error), str(error))
    except MemoryError:
        limit = f"{memory_bytes // 2**20} MiB (tmaster.limits.worker_memory_mb)"
        failure = ("LimitExceeded", f"{task} needs more memory than {limit}")
    except (TypeError, ValueError, OverflowError) as error:
        failure = ("", f"the result of {task} cannot be sent: {error}")
    channel.conclude(memory_bytes, "error", *failure)
