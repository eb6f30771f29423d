"""The second half of `keys`: a master that signs its public key, and minions that sign their messages."""

from typing import Any

from suites.harness import Group, Lab, Minion, Site, equal, write_tree


def prepare(lab: Lab) -> Site:
    site = Site(lab, auto_accept=True, master_sign_pubkey=True)
    site.master.start()
    return site


keys = Group("keys", prepare)


def verifying_minion(site: Site, id: str, line: str | None = None, **config: Any) -> Minion:
    """A minion that does not verify would refuse a master that signs."""
    minion = site.minion(id, line, verify_master_pubkey_sign=True, always_verify_signature=True, **config)
    write_tree(minion.pki_dir, {"master_sign.pub": (site.master.pki_dir / "master_sign.pub").read_text()})
    return minion


@keys.scenario()
def minions_verify_the_signed_master_key(site: Site) -> None:
    with verifying_minion(site, "careful") as new, verifying_minion(site, "careful-3006", "3006") as old:
        site.wait_until_ready(new, old)
        for minion in (new, old):
            minion.wait_for_log("Received signed and verified master pubkey")


@keys.scenario()
def minion_with_another_signing_key_stays_away(site: Site) -> None:
    minion = verifying_minion(site, "doubtful")
    write_tree(minion.pki_dir, {"master_sign.pub": (site.master.pki_dir / "master.pub").read_text()})
    with minion:
        minion.wait_for_log("signature verification failed")
    equal((minion.pki_dir / "minion_master.pub").exists(), False, "it cached the master's key")


@keys.scenario(stock_fails="it has no default for signing_algorithm, and loses each signed return to a KeyError")
def signed_return_arrives(site: Site) -> None:
    with site.events() as events:
        equal(verifying_minion(site, "signer", minion_sign_messages=True).call("test.echo", "signed"), "signed")
        equal(events.wait("salt/job/*/ret/signer", seconds=10).data["return"], "signed")


@keys.scenario()
def only_signed_returns_arrive_when_required(site: Site) -> None:
    site.master.configure(
        require_minion_sign_messages=True, drop_messages_signature_fail=True, signing_algorithm="PKCS1v15-SHA1"
    )
    site.master.restart()
    with site.events() as events:
        # salt-call hands its return to the master before it exits, so the unsigned one is there first.
        equal(verifying_minion(site, "careless").call("test.echo", "unsigned"), "unsigned")
        with (
            verifying_minion(site, "signer-3006", "3006", minion_sign_messages=True) as old,
            verifying_minion(site, "signer-3008", "3008", minion_sign_messages=True) as new,
        ):
            site.wait_until_ready(old, new)
        events.wait("salt/job/*/ret/signer-3006", fun="test.ping")
        equal(events.seen("salt/job/*/ret/careless"), [], "the unsigned returns on the bus")
