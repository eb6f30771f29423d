"""The access check, and everything that goes through it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tmaster.access import Operations
from tmaster.access.audit import AuditFile, AuditLog
from tmaster.access.auth.backends import AuthBackend, CallableBackend, check_shared_secret
from tmaster.access.auth.custom import CustomBackend
from tmaster.access.auth.logins import Logins
from tmaster.access.auth.origins import Origins
from tmaster.access.auth.pam import check_pam
from tmaster.access.auth.password_file import check_password_file
from tmaster.access.auth.user_keys import UserKeys
from tmaster.access.calling import Caller
from tmaster.access.functions import Functions
from tmaster.access.gathering import Gatherer
from tmaster.access.publishing import JobSubmitter
from tmaster.commands.requests.local import OperatorCommands
from tmaster.commands.requests.peer import PeerCommands
from tmaster.config.access import BESIDE_THE_LOG
from tmaster.config.model import Config
from tmaster.content.module_sync import module_folders
from tmaster.content.pool.site import Site
from tmaster.runtime.tasks import Chore
from tmaster.runtime.threads import Threads

from .base import Area, Base
from .delivery import DeliveryArea
from .jobs import JobsArea
from .minions import MinionsArea
from .stores import Stores
from .workers import WorkersArea


@dataclass(kw_only=True)
class AccessArea(Area):
    operations: Operations
    functions: Functions
    logins: Logins
    audit: AuditLog
    operators: OperatorCommands


def build_access(
    base: Base,
    stores: Stores,
    minions: MinionsArea,
    jobs: JobsArea,
    delivery: DeliveryArea,
    workers: WorkersArea,
) -> AccessArea:
    config, process, clock = base.config.access, base.config.process, base.reactor
    order_masters = base.config.jobs.order_masters
    former = process.state_dir / "audit.jsonl" if config.audit_file == BESIDE_THE_LOG else None
    audit_file = AuditFile(path, config.audit_bytes, former) if (path := base.config.audit_path) else None
    audit = AuditLog(audit_file, clock, base.disk, base.tasks, base.metrics)
    user_keys = UserKeys(config, process.cachedir, process.user, base.slow)
    origins = Origins(config)
    logins = Logins(
        config,
        user_keys=user_keys,
        backend_for=partial(_backend, base.config, workers.site, base.slow),
        tokens=stores.tokens,
        hash_type=process.hash_type,
        audit=audit,
        clock=clock,
        disk=base.disk,
        slow=base.slow,
    )
    submitter = JobSubmitter(
        config,
        order_masters=order_masters,
        ext_job_cache=base.config.automation.ext_job_cache or "",
        resolver=minions.resolver,
        resources=minions.resources,
        cache=jobs.cache,
        delivery=delivery.dispatcher,
        events=base.events,
        audit=audit,
    )
    gatherer = Gatherer(config, submitter, base.events, jobs.waiter, jobs.cache.new_jid, order_masters, clock)
    functions = Functions(base.slow)
    caller = Caller(config, functions, jobs.cache, base.events, clock, base.metrics)
    operations = Operations(
        logins=logins,
        submitter=submitter,
        gatherer=gatherer,
        functions=functions,
        caller=caller,
        cache=jobs.cache,
        events=base.events,
        audit=audit,
    )
    peer_commands = PeerCommands(base.config, operations, jobs.cache, stores.peers, stores.retention.cutoff, base.disk)
    operators = OperatorCommands(operations, logins, origins, base.events)
    return AccessArea(
        operators=operators,
        operations=operations,
        functions=functions,
        logins=logins,
        audit=audit,
        services=[audit, user_keys, origins, logins, caller],
        chores=[
            Chore("expire-tokens", process.loop_interval, logins.expire_tokens, once_per_cluster=True),
            Chore("expire-peer-records", process.loop_interval, peer_commands.expire_records, once_per_cluster=True),
            Chore("own-addresses", process.loop_interval, lambda _: base.disk.run(origins.scan)),
        ],
        minion_commands=peer_commands.commands(),
        local_commands=operators.commands(),
        reloaders=[
            lambda new: operations.reconfigure(new.access),
            lambda new: origins.reconfigure(new.access),
            lambda new: logins.reconfigure(new.access, partial(_backend, new, workers.site, base.slow)),
            lambda new: base.tasks.spawn("user keys", user_keys.reconfigure(new.access)),
            peer_commands.reconfigure,
        ],
    )


def _backend(whole: Config, site: Site, threads: Threads, name: str) -> AuthBackend:
    config = whole.access
    if name == "ldap":
        from tmaster.access.auth.ldap import LdapBackend  # ldap3 is slow to import, and optional.

        return LdapBackend(config, threads)
    if name == "pam":
        return CallableBackend(partial(check_pam, config.pam_service), threads)
    if name == "sharedsecret":
        return CallableBackend(partial(check_shared_secret, config.sharedsecret), threads)
    if name in config.external_auth and (file := config.external_auth[name].password_file):
        return CallableBackend(partial(check_password_file, file), threads)
    folders = module_folders(whole.workers, whole.process.state_dir)["auth"]
    if not any(Path(folder, f"{name}.py").exists() for folder in folders):  # Sites patch these two with a copy.
        if name == "auto":
            return CallableBackend(lambda username, password: True, threads)
        if name == "rest" and name in config.external_auth:
            from tmaster.access.auth.rest import RestBackend  # urllib3 is slow to import.

            return RestBackend(config.external_auth[name], whole.opts, threads)
    return CustomBackend(name, site, whole.site_opts(), must_have_acl=name == config.eauth_acl_module)
