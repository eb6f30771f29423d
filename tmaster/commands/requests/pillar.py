"""`_pillar` and `_master_tops`."""

from typing import Any

from tmaster.content.pillar.service import PillarService
from tmaster.errors import BadMessage
from tmaster.sansio.wire.fields import Load, optional, required, unambiguous
from tmaster.worker.render.settings import Subject

from .table import Minion, MinionCommand, MinionCommands, Packed

MAX_ENVIRONMENT_LENGTH = 255


def pillar_commands(service: PillarService) -> MinionCommands:
    async def pillar(caller: Minion, query: tuple[Subject, bool]) -> Packed:
        return Packed(await service.serve(caller, caller.nonce, *query))

    async def tops(caller: Minion, opts: Load) -> Packed:
        grains = opts.pop("grains", None) or {}
        return Packed(await service.tops(caller, Subject(caller.id, grains), opts))

    # Stock refuses with an empty map, which a minion would take for its pillar.
    refusal = {"_errors": ["The master could not compile the pillar. Please see master log for details."]}
    return [
        MinionCommand("_pillar", _parse_pillar, pillar, refusal=refusal, private=True, repeats_nonce=True, slow=True),
        MinionCommand("_master_tops", _parse_tops, tops, refusal={}, slow=True),
    ]


def _parse_pillar(load: Load) -> tuple[Subject, bool]:
    subject = Subject(
        id=required(load, "id", str),
        grains=unambiguous(required(load, "grains", dict)),
        saltenv=_environment(load.get("saltenv", load.get("env"))),
        pillarenv=_environment(load.get("pillarenv")),
        override=_map_or_nothing(load.get("pillar_override")),
        extra_minion_data=_map_or_nothing(load.get("extra_minion_data")),
        on_demand={str(name): arguments for name, arguments in _map_or_nothing(load.get("ext")).items()},
    )
    return subject, bool(load.get("clean_cache"))


def _parse_tops(load: Load) -> Load:
    opts: Load = optional(load, "opts", dict, {})
    unambiguous(optional(opts, "grains", dict, {}))
    return unambiguous(opts)


def _environment(value: object) -> str | None:
    """A minion's YAML makes a number of a name such as 2024."""
    if value is None:
        return None
    if (
        not isinstance(value, str | int | float)
        or len(name := str(value)) > MAX_ENVIRONMENT_LENGTH
        or not name.isprintable()
    ):
        raise BadMessage(f"an environment must be printable text of at most {MAX_ENVIRONMENT_LENGTH} characters")
    return name if value is not False else None


def _map_or_nothing(value: object) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}
