"""Minions' keys, the master's own, and their rotation."""

from dataclasses import dataclass

from tmaster.app.preparation import Preparation
from tmaster.commands.requests.revoke import key_commands
from tmaster.fleet.keys.autosign import Autosign
from tmaster.fleet.keys.enrolment import Enrolment
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.keys.keeper import LocalSecrets, SecretKeeper
from tmaster.fleet.keys.ring import KeyRing
from tmaster.fleet.keys.rotation import Rotation
from tmaster.fleet.keys.succession import Succession
from tmaster.maintenance import KeyRotationService
from tmaster.runtime.clock import wall_time
from tmaster.runtime.tasks import Chore
from tmaster.runtime.watcher import Watcher
from tmaster.storage.files.secrets import FileSecretStore
from tmaster.storage.files.succession import SuccessionFiles

from .base import Area, Base
from .stores import Stores


@dataclass(kw_only=True)
class KeysArea(Area):
    directory: KeyRing
    succession: Succession
    fleet: FleetKeys
    rotation: Rotation
    enrolment: Enrolment

    def master_public_pem(self) -> str:
        return self.succession.current.public_pem

    def master_fingerprint(self) -> str:
        return self.succession.current.key.public.fingerprint


def build_keys(base: Base, stores: Stores) -> KeysArea:
    config, process, clock = base.config.keys, base.config.process, base.reactor
    succession = Succession(clock, SuccessionFiles(process, config), base.disk)
    watcher = Watcher(base.reactor, "key-watcher")
    ring = KeyRing(clock, stores.keys, watcher, base.disk, base.tasks, base.events, base.metrics)
    autosign = Autosign(config, process.pki_dir)
    fleet = FleetKeys(config.publish_session, stores.accepted_at)
    rotation = Rotation(rotate_aes_key=config.rotate_aes_key)
    return KeysArea(
        directory=ring,
        succession=succession,
        fleet=fleet,
        rotation=rotation,
        enrolment=Enrolment(clock, config, ring, autosign, base.disk, base.metrics),
        services=[Preparation(base.config, succession.load), watcher, ring],
        chores=[*_chores(base, ring, stores, autosign), Chore("rekey", 1, succession.save)],
        minion_commands=key_commands(ring, may_revoke=config.allow_minion_key_revoke),
    )


def build_key_rotation(base: Base, keys: KeysArea, shared: SecretKeeper | None) -> KeyRotationService:
    clock, config, tasks, metrics = base.reactor, base.config, base.tasks, base.metrics
    state = keys.directory, keys.fleet, keys.rotation
    file = FileSecretStore(config.process.cachedir, config.process.state_dir)
    secrets = shared or LocalSecrets(clock, keys.master_fingerprint, *state, file, base.disk, tasks, metrics)
    return KeyRotationService(clock, config.keys, *state, secrets, file.take_dropfile, tasks, base.events, metrics)


def _chores(base: Base, ring: KeyRing, stores: Stores, autosign: Autosign) -> list[Chore]:
    config, interval = base.config.keys, base.config.process.loop_interval
    store, cutoff, lifetime = stores.keys, stores.retention.cutoff, config.pending_key_seconds
    chores = [
        Chore("key-recheck", 1, ring.recheck),
        Chore("key-rescan", interval, ring.rescan),
        Chore("key-expiry", interval, lambda now: base.disk.run(store.prune, cutoff(lifetime) if lifetime else 0)),
        Chore("autosign-expiry", interval, lambda now: base.disk.run(autosign.expire_markers, wall_time(base.reactor))),
    ]
    if config.key_cache:
        chores.append(
            Chore("key-cache", interval, lambda now: base.disk.run(store.write_accepted_list, sorted(ring.accepted())))
        )
    return chores
