"""A minion's command on its own key."""

from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.sansio.wire.fields import Load

from .table import Minion, MinionCommand, MinionCommands


def key_commands(keys: KeyDirectory, *, may_revoke: bool) -> MinionCommands:
    async def revoke_auth(caller: Minion, load: Load) -> object:
        if not may_revoke:
            return load
        await keys.delete(caller.id)
        return True

    return [MinionCommand("revoke_auth", lambda load: load, revoke_auth, refusal=False)]
