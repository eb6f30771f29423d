"""Vault: a real server, stock minions with saltext.vault, and Salt 3006's own module. No Salt helper is at hand."""

import json
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from suites.harness import Group, Lab, Minion, Site, Skip, contains, equal, excludes, holds, running, write_tree
from suites.harness.vault import ROOT_TOKEN, WITH_EXTENSION, Vault

SECRETS = ("for-web", "for-db", "for-all", "in-version-1", "next-word")
PEER_RUN = {".*": [r"vault\.(get_config|generate_new_token|generate_token|generate_secret_id)"]}
TEMPLATE = """
    shared: {{ salt['vault.read_secret']('secret/shared', 'word') }}
    old: {{ salt['vault.read_secret']('old/shared') | json }}
    names: {{ salt['vault.list_secrets']('secret/roles', keys_only=True) | json }}
    absent: {{ salt['vault.read_secret']('secret/roles/none', default='fallback') }}
    denied: {{ salt['vault.read_secret']('secret/minions/db1', 'word', default='denied') }}
    by_sdb: {{ salt['sdb.get']('sdb://store/secret/shared/word') }}
"""
WEB_PILLAR = {
    "role": ["front", "cache"],
    "shared": "for-all",
    "old": {"word": "in-version-1"},
    "names": ["cache", "front"],
    "absent": "fallback",
    "denied": "denied",
    "by_sdb": "for-all",
    "own": {"word": "for-web"},
    "front": 1,
    "cache": 2,
}


class Secrets:
    def __init__(self, lab: Lab) -> None:
        if lab.options.master_command is None:
            raise Skip("it starts salt-master itself, for comparison")
        self.lab, self.vault = lab, Vault(lab.spawn)
        vault = self.vault
        vault.ask("POST", "sys/mounts/old", type="kv")
        vault.ask("POST", "old/shared", word="in-version-1")
        vault.ask("POST", "sys/auth/salt-minions", type="approle")
        vault.put("shared", word="for-all")
        vault.put("roles/front", front=1)
        vault.put("roles/cache", cache=2)
        vault.allow("saltstack/minions", "secret/data/shared", "old/*", "secret/+/roles/*", "secret/metadata/roles")
        for minion, word in (("web1", "for-web"), ("db1", "for-db")):
            vault.put(f"minions/{minion}", word=word)
            vault.allow(f"saltstack/{minion}", f"secret/data/minions/{minion}")

    @contextmanager
    def site(self, name: str, **vault: Any) -> Iterator[Site]:
        sources = [{"vault": {"path": "secret/minions/{minion}", "nesting_key": "own"}}]
        sources += [{"vault": {"path": path}} for path in ("secret/roles/{pillar[role]}", "secret/minions/db1")]
        options = {"vault": self.vault.option(**vault), "ext_pillar": sources, "store": {"driver": "vault"}}
        no_helper = {"salt_helper": {"enabled": False}}
        with running(self.lab, name, peer_run=PEER_RUN, log_level="debug", tmaster=no_helper, **options) as site:
            files = {"top.sls": {"base": {"*": ["role", "read"]}}, "role.sls": "role: [front, cache]"}
            write_tree(site.master.pillars, {**files, "read.sls": TEMPLATE})
            yield site


group = Group("vault", Secrets)


def own_secret(minion: Minion, of: str) -> Any:
    return minion.call("vault.read_secret", f"secret/minions/{of}", "word", "default=denied")


def wrote_no_secret(site: Site) -> None:
    """Salt's minion data cache holds each pillar, and its job cache what a minion returns."""
    root = site.master.root / "var"
    files = [
        path
        for path in root.rglob("*")
        if path.is_file() and not {"minions", "pillar", "jobs", "journal"} & set(path.parts)
    ]
    written = b"".join(path.read_bytes() for path in files).decode(errors="replace")
    equal([word for word in (*SECRETS, ROOT_TOKEN) if word in written], [], "the secrets in the master's files")
    equal(re.findall(r"hv[sb]\.[\w-]{20,}", written), [], "the tokens in the master's files")


@group.scenario()
def a_pillar_is_what_the_extension_gives_and_never_stale(secrets: Secrets) -> None:
    with secrets.site("pillar") as site:
        web = site.minion("web1", "3006")
        equal(web.call("pillar.items"), WEB_PILLAR)
        holds(site.minion("db1", "3006").call("pillar.items"), {"own": {"word": "for-db"}, "word": "for-db"})
        secrets.vault.put("minions/web1", word="next-word")
        equal(web.call("pillar.items")["own"], {"word": "next-word"})
        secrets.vault.allow("saltstack/web1", "nothing")
        equal(web.call("pillar.items")["own"], {}, "what is left once the policy is withdrawn")
        secrets.vault.allow("saltstack/web1", "secret/data/minions/web1")
        secrets.vault.put("minions/web1", word="for-web")
        shown = secrets.lab.run("tmaster", "-c", site.master.config_dir, "pillar", "show", "web1").expect().stdout
        equal([word for word in SECRETS if word in shown], [], "the secrets that `pillar show` prints")
        wrote_no_secret(site)

        site.master.stop()
        site.master.configure(tmaster={"salt_helper": {"python": secrets.lab.stock("python", WITH_EXTENSION)}})
        compared = secrets.lab.run("tmaster", "-c", site.master.config_dir, "check", "--compare", "--strict")
        contains(compared.expect().stdout, "Equal for 2 minions.")


@group.scenario()
def minions_get_tokens_with_their_own_policies(secrets: Secrets) -> None:
    with secrets.site("tokens") as site:
        for line in (WITH_EXTENSION, "3006"):
            web = site.minion("web1", line)
            equal((own_secret(web, "web1"), own_secret(web, "db1")), ("for-web", "denied"), f"what {line} reads")
            forged = web.salt_call("publish.runner", "vault.generate_token", "arg=[db1, AAAA]")
            excludes(forged.output, "hvs.")
            site.delete("web1")
        wrote_no_secret(site)


@group.scenario()
def minions_get_approles_and_templated_policies(secrets: Secrets) -> None:
    vault = secrets.vault
    vault.put("tiers/front", word="for-front")
    vault.allow("tier-front", "secret/data/tiers/front")
    policies = {"assign": ["saltstack/minions", "saltstack/{minion}", "tier-{pillar[role]}"]}
    with secrets.site("approles", issue={"type": "approle"}, policies=policies) as site:
        web = site.minion("web1", WITH_EXTENSION)
        equal(web.call("pillar.items"), WEB_PILLAR)
        equal((own_secret(web, "web1"), own_secret(web, "db1")), ("for-web", "denied"))
        equal(web.call("vault.read_secret", "secret/tiers/front", "word"), "for-front")

        def runner(*words: str) -> Any:
            command = ("tmaster", "-c", site.master.config_dir, "runner", "--out=json", *words)
            return secrets.lab.run(*command).expect().json()

        expected = ["saltstack/minions", "saltstack/web1", "tier-cache", "tier-front"]
        equal(sorted(runner("vault.show_policies", "web1")), expected)
        equal(runner("vault.show_entity", "web1"), {"minion-id": "web1"})
        equal([runner(f"vault.sync_{kind}") for kind in ("approles", "entities")], [True, True])
        site.delete("web1")
        removed = {"deleted": {"approles": ["web1"], "entities": ["web1"]}}
        equal(runner("vault.cleanup_auth"), removed)
        equal((runner("vault.list_approles"), runner("vault.list_entities")), ([], []))
        wrote_no_secret(site)


@group.scenario()
def the_master_logs_in_with_an_approle_renews_and_logs_in_again(secrets: Secrets) -> None:
    vault, lab = secrets.vault, secrets.lab
    vault.ask("POST", "sys/auth/approle", type="approle")
    vault.allow("issuing", "auth/token/create/minions", rights=("create", "update"))
    vault.ask("POST", "auth/token/roles/minions", allowed_policies_glob=["saltstack/*"], orphan=True)
    vault.ask("POST", "auth/approle/role/master", token_policies=["issuing"], token_period=4)
    login = {
        "method": "approle",
        "role_id": vault.ask("GET", "auth/approle/role/master/role-id")["data"]["role_id"],
        "secret_id": vault.ask("POST", "auth/approle/role/master/secret-id", ttl=600)["data"]["secret_id"],
    }

    def renewed_token() -> str:
        accessors = vault.ask("LIST", "auth/token/accessors")["data"]["keys"]
        found = [vault.ask("POST", "auth/token/lookup-accessor", accessor=each)["data"] for each in accessors]
        renewed = [each["accessor"] for each in found if "issuing" in each["policies"] and each.get("last_renewal")]
        equal(len(renewed), 1, "the number of the master's renewed tokens")
        return str(renewed[0])

    with secrets.site("login", auth=login, issue={"token": {"role_name": "minions"}}) as site:
        vault.ask("POST", "auth/token/revoke-accessor", accessor=lab.eventually(renewed_token))
        equal(site.minion("web1", "3006").call("pillar.items"), WEB_PILLAR)


@group.scenario()
def a_silent_or_sealed_vault_gives_only_errors(secrets: Secrets) -> None:
    vault = secrets.vault
    with secrets.site("outage", client={"read_timeout": 1, "max_retries": 1}) as site:
        web = site.minion("web1", "3006")
        equal(web.call("pillar.items"), WEB_PILLAR)

        def has_only_errors(cause: str) -> None:
            pillar = json.loads(web.salt_call("pillar.items").stdout)["local"]
            equal(list(pillar), ["_errors"])
            contains(pillar["_errors"][0], cause)

        vault.process.send(signal.SIGSTOP)
        try:
            has_only_errors("does not answer")
        finally:
            vault.process.send(signal.SIGCONT)
        equal(web.call("pillar.items"), WEB_PILLAR)
        vault.ask("PUT", "sys/seal")
        has_only_errors("sealed")
