"""Compiles each case as salt-master's `_pillar` does. Run it with Salt's Python."""

import logging

import salt.config
import salt.pillar
from cases import compile_all


def compile_case(folder, request):
    opts = salt.config.master_config(str(folder / "master"))
    compiler = salt.pillar.Pillar(
        opts,
        {**request["grains"], "id": request["id"]},
        request["id"],
        request["saltenv"],
        pillar_override=request["pillar_override"],
        pillarenv=request["pillarenv"],
    )
    try:
        return compiler.compile_pillar()
    finally:
        compiler.destroy()


logging.disable()
compile_all(compile_case)
