"""Options of keys, authenticating and delivery."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .schema import BadValue, Network, flag, integer, ip_network, list_of, maybe, number, one_of, option, path, text

DAY = 86400


def _file_name(value: Any) -> str:
    if "/" in (name := text(value)) or not name:
        raise BadValue("expected the name of a file in pki_dir")
    return name


@dataclass(frozen=True)
class KeysConfig:
    """Keys and delivery"""

    auto_accept: bool = option(False, flag, "Accept every new key.")
    open_mode: bool = option(False, flag, "Accept every key, even in place of an accepted or rejected one.")
    autosign_file: Path | None = option(None, maybe(path), "Ids to accept: a name, glob or regex on each line.")
    autoreject_file: Path | None = option(None, maybe(path), "Ids to reject. It wins over every way to accept.")
    autosign_grains_dir: Path | None = option(None, maybe(path), "A file for each grain, with the values to accept.")
    autosign_timeout: float = option(120, number(), "Minutes for which a file in `minions_autosign` counts.")
    autosign_from: tuple[Network, ...] = option(
        [],
        list_of(ip_network),
        "If set, keys are accepted automatically only from these address ranges.",
        name="tmaster.keys.autosign_from",
    )
    permissive_pki_access: bool = option(False, flag, "Trust autosign files that the master's groups may write.")
    max_minions: int = option(0, integer(), "The most minions that may be connected; 0 for no limit.")
    con_cache: bool = option(False, flag, "The list of connected minions is always kept, whatever this says.")
    allow_minion_key_revoke: bool = option(True, flag, "A minion may delete its own key.")
    auth_events: bool = option(True, flag, "Fire `salt/auth` for each authentication.")
    auth_events_autosign_grains: tuple[str, ...] = option(
        [],
        list_of(one_of("accept", "pend", "reject", "denied", "full", "error")),
        "The values of `act` for which `salt/auth` also carries the `autosign_grains` that the minion sent.",
    )
    presence_events: bool = option(False, flag, "Fire `salt/presence/change` and `salt/presence/present`.")
    key_cache: str | None = option("", maybe(one_of("sched")), "`sched` keeps `minions/.key_cache` for older tools.")
    keysize: int = option(2048, integer(2048, 8192), "Bits of a newly made key.")
    key_pass: str | None = option(None, maybe(text), "The passphrase of the master's key.", secret=True)
    master_sign_pubkey: bool = option(False, flag, "Send a signature of the master's key with each authentication.")
    master_sign_key_name: str = option("master_sign", _file_name, "The key pair that makes that signature.")
    signing_key_pass: str | None = option(None, maybe(text), "The passphrase of that key.", secret=True)
    master_use_pubkey_signature: bool = option(False, flag, "Take the signature from a file, and need no signing key.")
    master_pubkey_signature: str | None = option(
        None, maybe(_file_name), "That file. The default is `<id>_pubkey_signature` or `master_pubkey_signature`."
    )
    sign_pub_messages: bool = option(True, flag, "Sign publishes.")
    publish_signing_algorithm: str = option(
        "PKCS1v15-SHA1", one_of("PKCS1v15-SHA1", "PKCS1v15-SHA224"), "How publishes are signed."
    )
    require_minion_sign_messages: bool = option(False, flag, "Refuse a return that has no signature.")
    drop_messages_signature_fail: bool = option(False, flag, "Refuse a return whose signature is wrong.")
    minimum_auth_version: int = option(3, integer(0, 3), "The oldest protocol version that is answered.")
    request_server_ttl: float = option(0, number(), "Refuse a request older than this many seconds; 0 for no limit.")
    rotate_aes_key: bool = option(True, flag, "Replace the AES key when a minion's key goes.")
    publish_session: float = option(DAY, number(), "Seconds after which the publish and session keys are replaced.")
    ping_on_rotate: bool = option(False, flag, "Ping every minion after a rotation, so that all authenticate at once.")
    pending_keys: int = option(
        20_000,
        integer(1),
        "Pending keys, and apart from them denied or automatically rejected ones.",
        name="tmaster.limits.pending_keys",
    )
    pending_keys_per_address: int = option(
        5000,
        integer(1),
        "New keys left unaccepted by one address in an hour.",
        name="tmaster.limits.pending_keys_per_address",
    )
    pending_key_seconds: float = option(
        0,
        number(),
        "Delete pending and denied keys older than this; 0 keeps them.",
        name="tmaster.keys.pending_seconds",
    )
    sign_in_queue: int = option(
        20_000, integer(1), "Sign-ins that wait for their answer.", name="tmaster.limits.sign_in_queue"
    )
    held_jobs: int = option(1000, integer(), "Jobs that are held at once.", name="tmaster.limits.held_jobs")
    hold_seconds: float = option(30 * DAY, number(), "The longest hold.", name="tmaster.limits.hold_seconds")
