"""The commands with which minions use the mine and announce their resources."""

from dataclasses import dataclass
from typing import Any

from tmaster.errors import BadMessage
from tmaster.fleet.events import EventBus
from tmaster.fleet.minions.mine import Mine
from tmaster.fleet.minions.resources import Resources
from tmaster.sansio.targeting import Target
from tmaster.sansio.wire.fields import Load, optional, required
from tmaster.sansio.wire.names import is_minion_id

from .table import Minion, MinionCommand, MinionCommands, Packed

_MAX_FUNCTION_CHARACTERS = 1024


@dataclass(frozen=True, slots=True)
class MineUpdate:
    values: dict[str, Any]
    clear: bool

    @classmethod
    def parse(cls, load: Load) -> "MineUpdate":
        return cls(required(load, "data", dict), bool(load.get("clear")))


@dataclass(frozen=True, slots=True)
class MineQuery:
    target: Target
    functions: list[str]
    by_function: bool  # The answer has a level for the function.

    @classmethod
    def parse(cls, load: Load) -> "MineQuery":
        kind = optional(load, "tgt_type", str, None) or optional(load, "expr_form", str, "glob")
        asked = load.get("fun")
        functions = asked.split(",", 1000) if isinstance(asked, str) else required(load, "fun", list)
        if not all(isinstance(name, str) and len(name) <= _MAX_FUNCTION_CHARACTERS for name in functions):
            raise BadMessage("field 'fun' must hold names of functions")
        functions = list(dict.fromkeys(functions))
        return cls(Target(load.get("tgt"), kind.lower()), functions, isinstance(asked, list) or len(functions) > 1)


@dataclass(frozen=True, slots=True)
class Registration:
    by_type: dict[str, list[str]]
    grains: dict[str, Any]

    @classmethod
    def parse(cls, load: Load) -> "Registration":
        given = required(load, "resources", dict)
        by_type = {kind: list(optional(given, kind, list, [])) for kind in given}
        if not all(is_minion_id(kind) and all(map(is_minion_id, names)) for kind, names in by_type.items()):
            raise BadMessage("the types and ids of resources must be valid as minion ids")
        return cls(by_type, optional(load, "resource_grains", dict, {}))


def mine_commands(mine: Mine) -> MinionCommands:
    async def update(caller: Minion, query: MineUpdate) -> bool:
        await mine.update(caller.id, query.values, clear=query.clear)
        return True

    async def get(caller: Minion, query: MineQuery) -> Packed:
        return Packed(await mine.get(caller.id, query.target, query.functions, by_function=query.by_function))

    async def delete(caller: Minion, function: str) -> bool:
        await mine.delete(caller.id, function)
        return True

    async def flush(caller: Minion, query: None) -> bool:
        await mine.flush(caller.id)
        return True

    return [
        MinionCommand("_mine", MineUpdate.parse, update, refusal={}),
        MinionCommand("_mine_get", MineQuery.parse, get, refusal={}),
        MinionCommand("_mine_delete", lambda load: required(load, "fun", str), delete, refusal=False),
        MinionCommand("_mine_flush", lambda load: None, flush, refusal={}),
    ]


def resource_commands(resources: Resources, events: EventBus | None) -> MinionCommands:
    """Without `events`, registrations are not announced."""

    async def register(caller: Minion, query: Registration) -> bool:
        await resources.register(caller.id, caller.fingerprint, query.by_type, query.grains)
        if events:
            events.fire(f"resource/refresh/{caller.id}", {"Resource cache refresh": caller.id})
        return True

    return [MinionCommand("_register_resources", Registration.parse, register, refusal={})]
