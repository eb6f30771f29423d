"""Options: workers and custom modules."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .schema import flag, integer, list_of, map_of, maybe, number, option, path, text


def _folders(what: str) -> tuple[Path, ...]:
    return option([], list_of(path), f"More folders of {what}.")


@dataclass(frozen=True)
class WorkersConfig:
    """Workers and custom modules"""

    cores: int = option(
        0, integer(), "How many renders compute at once. 0 is one for each core.", name="tmaster.workers.cores"
    )
    idle_seconds: float = option(
        60, number(1), "Seconds after which an idle worker leaves.", name="tmaster.workers.idle_seconds"
    )
    most: int = option(
        0,
        integer(),
        "The most worker processes. 0 is `cores` and one for each 128 MiB of memory, from 40 to 256.",
        name="tmaster.limits.workers",
    )
    waiting: int = option(
        20_000,
        integer(1),
        "Calls of one kind that may wait for a worker. More are refused, unless a minion waits for them.",
        name="tmaster.limits.worker_queue",
    )
    deadline: float = option(
        120,
        number(0.1),
        "Seconds that a render, a returner or a login module may take.",
        name="tmaster.limits.render_seconds",
    )
    runner_seconds: float = option(
        86_400,
        number(0.1),
        "Seconds that a runner of the site's or of Salt's may take, an orchestration included.",
        name="tmaster.limits.runner_seconds",
    )
    memory_mb: int = option(
        1024,
        integer(),
        "MiB that a worker, and each command that it runs, may take. A Salt helper gets four times that. 0: no limit.",
        name="tmaster.limits.worker_memory_mb",
    )

    salt_helper: bool = option(
        True, flag, "Run what only Salt can run under an installed Salt.", name="tmaster.salt_helper.enabled"
    )
    salt_python: str | None = option(
        None,
        maybe(text),
        "Salt's interpreter. The default is that of `salt-call` or `salt-master`, or the one in `/opt/saltstack/salt`.",
        name="tmaster.salt_helper.python",
    )
    most_helpers: int = option(
        0,
        integer(),
        "The most Salt helper processes. 0 is one for each 400 MiB of memory, from 20 to 128.",
        name="tmaster.limits.salt_helpers",
    )

    saltenvs: tuple[str, ...] = option(
        [],
        list_of(text),
        "Environments whose `_modules`, `_runners` and so on the master loads with no sync. The last one wins.",
        name="tmaster.site_code.saltenvs",
    )
    extmod_whitelist: Mapping[str, tuple[str, ...]] = option(
        {}, map_of(list_of(text)), "For each kind of module, the only names to take from the file server."
    )
    extmod_blacklist: Mapping[str, tuple[str, ...]] = option(
        {}, map_of(list_of(text)), "For each kind of module, names not to take from the file server."
    )
    clean_dynamic_modules: bool = option(
        True, flag, "`saltutil.sync_*` removes from `extension_modules` what the file server does not have."
    )
    extension_modules: Path = option(
        "/var/cache/salt/master/extmods", path, "Holds the site's `modules`, `pillar`, `runners` and so on."
    )
    module_dirs: tuple[Path, ...] = option(
        [], list_of(path), "More folders like `extension_modules`, searched before it, the last one first."
    )
    auth_dirs: tuple[Path, ...] = _folders("login modules")
    engines_dirs: tuple[Path, ...] = _folders("engines")
    log_handlers_dirs: tuple[Path, ...] = _folders("log handlers")
    pillar_dirs: tuple[Path, ...] = _folders("external pillars")
    render_dirs: tuple[Path, ...] = _folders("renderers")
    returner_dirs: tuple[Path, ...] = _folders("returners")
    runner_dirs: tuple[Path, ...] = _folders("runners")
    top_dirs: tuple[Path, ...] = _folders("master tops")
    utils_dirs: tuple[Path, ...] = _folders("utility modules")
    wheel_dirs: tuple[Path, ...] = _folders("wheel modules")
