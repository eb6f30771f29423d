"""Compiles each case with a tmaster in memory. Run it with tmaster's Python."""

import json
import logging

from cases import compile_all

from tmaster.testing import MemoryMaster, key_for


def compile_case(folder, request):
    master = MemoryMaster(folder, json.loads((folder / "master").read_text()) | {"open_mode": True}).start()
    fields = {name: value for name, value in request.items() if name != "id"}
    others = {**fields, "grains": {**request["grains"], "role": "other", "num_cpus": 99}}
    minion, other = (master.minion(id, key=key_for("any")) for id in (request["id"], "other9"))

    # Cold, and then from caches that another minion has used in between.
    turns = [(minion, fields), (other, others)] * 2 + [(minion, fields)]
    cold, *_, warm = (master.wait(who.request("_pillar", ver="2", **load)) for who, load in turns)
    master.close()
    return cold if repr(cold) == repr(warm) else {"cold": cold, "warm": warm}


logging.disable()
compile_all(compile_case)
