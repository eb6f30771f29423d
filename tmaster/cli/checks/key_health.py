"""The keys in `pki_dir`, and the lists that admit. The master's own pair is a matter for the pre-flight checks."""

import os
from collections import Counter

from tmaster.access.auth.backends import BackendError
from tmaster.access.auth.password_file import read_password_file
from tmaster.config.model import Config
from tmaster.errors import ConfigError
from tmaster.fleet.keys.autosign import Autosign, AutosignError
from tmaster.sansio.crypto.rsa import BadKey, PublicKey
from tmaster.storage.files.key_files import FileKeyStore
from tmaster.storage.files.master_keys import master_key_name
from tmaster.storage.key_store import KeyState

from .report import CheckReport, Severity


def check_keys(config: Config, report: CheckReport) -> None:
    process = config.process
    store = FileKeyStore(process.pki_dir, process.state_dir)
    try:
        pair = process.pki_dir / f"{master_key_name(process)}.pem"
        records = store.records()
    except OSError as error:
        report.add(Severity.WARNING, f"cannot read {error.filename}: {error.strerror}")
        return
    except ConfigError:  # The checks of a start have reported it.
        return
    counts = Counter(record.state for record in records)
    if os.path.lexists(pair):
        report.add(Severity.OK, f"the master's key is {pair}")
    elif config.cluster.database:
        report.add(Severity.OK, "the master's key will be taken from the database, if that has one")
    elif not counts[KeyState.ACCEPTED]:
        report.add(Severity.OK, f"a new key will be made in {process.pki_dir}")
    report.add(Severity.OK, ", ".join(f"{counts[state]} {state.name.lower()}" for state in KeyState))

    rejected = {record.minion for record in records if record.state is KeyState.REJECTED}
    for record in (record for record in records if record.state is KeyState.ACCEPTED):
        try:
            PublicKey.from_pem(record.pem.encode())
        except BadKey as error:
            report.add(Severity.BROKEN, f"an accepted key is unusable: {error}", record.minion)
        if record.minion in rejected:
            report.add(Severity.WARNING, "accepted and also rejected, which wins", record.minion)


def check_lists(config: Config, report: CheckReport) -> None:
    """The files that say whose key is signed or rejected, and who may log in."""
    keys = config.keys
    autosign = Autosign(keys, config.process.pki_dir)
    files = [file for file in (keys.autosign_file, keys.autoreject_file) if file]
    if keys.autosign_grains_dir:
        files += sorted(file for file in keys.autosign_grains_dir.glob("*") if not file.is_dir())
    for file in files:
        try:
            if not autosign.entries(file) and not file.exists():
                report.add(Severity.WARNING, f"{file} does not exist, so it lists no minion")
        except AutosignError as error:
            report.add(Severity.BROKEN, str(error))
    for realm in config.access.external_auth.values():
        try:
            if realm.password_file:
                read_password_file(realm.password_file)
        except BackendError as error:
            report.add(Severity.BROKEN, str(error))
