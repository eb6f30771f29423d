"""Vault, for templates and for minions."""

from tmaster.commands.runners.vault import VaultRunners
from tmaster.commands.runners.vault_upkeep import VaultUpkeepRunners
from tmaster.content.vault.service import VaultService
from tmaster.runtime.tasks import Chore

from .access import AccessArea
from .base import Area, Base
from .delivery import DeliveryArea
from .keys import KeysArea
from .minions import MinionsArea
from .pillar import PillarArea
from .workers import WorkersArea


def build_vault(
    base: Base,
    keys: KeysArea,
    minions: MinionsArea,
    delivery: DeliveryArea,
    pillar: PillarArea,
    access: AccessArea,
    workers: WorkersArea,
) -> Area:
    vault = VaultService(minions.data, pillar.service, base.reactor, base.sources, base.metrics)
    vault.reconfigure(base.config.vault.vault)
    keys.directory.subscribe(vault.key_changed)
    workers.workers.serve("vault", vault.answer)
    VaultRunners(vault, keys.directory, keys.master_public_pem).register(access.functions)
    VaultUpkeepRunners(vault, keys.directory, delivery.presence, base.sources).register(access.functions)
    return Area(
        services=[vault],
        chores=[Chore("vault-login", 1, vault.keep_alive)],
        reloaders=[lambda new: vault.reconfigure(new.vault.vault)],
    )
