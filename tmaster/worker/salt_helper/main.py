"""The helper's loop."""

import gc
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from tmaster.runtime.channel import Channel, LogForwarder, settle

from .calls import Helper, explained
from .installed import Refusal, pack, salt, stop_masking
from .loaders import stay_warm
from .questions import QUESTIONS, answer_once


def main(argument: str) -> None:
    """`argument` names a question, or is the cap on memory."""
    if argument in QUESTIONS:
        answer_once(argument)
    else:
        serve(int(argument))


def serve(memory_bytes: int) -> None:
    settle(memory_bytes)
    for name in ("config", "loader", "utils.event", "utils.state"):
        salt(name)
    stop_masking()
    stay_warm()
    gc.freeze()  # Each call leaves cycles behind, and collecting them need not walk all of Salt.
    channel = Channel(pack, lambda packed: salt("payload").loads(packed, encoding="utf-8"))
    logging.getLogger().handlers[:] = [LogForwarder(channel)]
    channel.send("ready")
    settings: dict[str, Any] = {}
    helpers: list[Helper] = []

    def get_helper() -> Helper:
        helpers[:] = helpers or [Helper(settings)]
        return helpers[0]

    while True:
        kind, name, value = channel.receive()
        if kind == "call":
            perform(channel, get_helper, value, memory_bytes)
        elif name == "log_level":
            logging.getLogger().setLevel(value)
        else:
            settings[name] = value
            helpers.clear()


def perform(channel: Channel, get_helper: Callable[[], Helper], order: Mapping[str, Any], memory_bytes: int) -> None:
    try:
        try:
            result = get_helper().call(order)
        finally:
            if not channel.is_ours:
                os._exit(0)  # Salt forked, and its child came back here.
        channel.conclude(memory_bytes, "result", result)
    except Refusal as refusal:
        channel.conclude(memory_bytes, "error", *refusal.args)
    except (Exception, SystemExit) as error:  # noqa: BLE001 (the master raises it)
        channel.conclude(memory_bytes, "error", "", explained(error, order))
