"""The whole configuration, checked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from tmaster.errors import Problem

from .access import BESIDE_THE_LOG, AccessConfig
from .automation import AutomationConfig
from .bus import BusConfig
from .cluster import ClusterConfig
from .files import FilesConfig
from .git import GitConfig
from .jobs import JobsConfig
from .logs import LogConfig
from .minions import MinionsConfig
from .network import NetworkConfig
from .pillar import PillarConfig
from .pki import KeysConfig
from .process import ProcessConfig
from .record import RecordConfig
from .schema import Option, options_of
from .vault.options import VaultConfig
from .web import WebConfig
from .workers import WorkersConfig


@dataclass(frozen=True)
class Config:
    process: ProcessConfig
    logs: LogConfig
    network: NetworkConfig
    keys: KeysConfig
    bus: BusConfig
    jobs: JobsConfig
    record: RecordConfig
    minions: MinionsConfig
    access: AccessConfig
    files: FilesConfig
    git: GitConfig
    pillar: PillarConfig
    vault: VaultConfig
    workers: WorkersConfig
    automation: AutomationConfig
    web: WebConfig
    cluster: ClusterConfig

    # Every key with the defaults filled in, as Salt would hold it. For custom modules and `config.get` only.
    opts: Mapping[str, Any] = field(repr=False)
    source: Path | None  # The main file; None for a configuration given as a mapping.
    files_read: tuple[Path, ...]  # The main file and its includes.
    warnings: tuple[Problem, ...]
    notes: tuple[Problem, ...]  # Options that are set, and that make no difference under tmaster.

    @property
    def audit_path(self) -> Path | None:
        if (given := self.access.audit_file) != BESIDE_THE_LOG:
            return given and self.process.state_dir / given
        log = self.logs.log_file
        if not isinstance(log, Path) or log.parts[1:2] in (("dev",), ("proc",)):
            log = Path(self.opts["root_dir"], "var/log/salt/master")
        if log.is_relative_to("/var/log/salt") and not self.process.pki_dir.is_relative_to("/etc/salt"):
            # A master with folders of its own, such as an embedded one, may have no rights in the system's.
            return self.process.pki_dir / ".tmaster-audit/audit.jsonl"
        return log.with_name(f"{log.stem}-audit") / "audit.jsonl"

    def site_opts(self) -> dict[str, Any]:
        """`opts` for templates and custom modules: without the database's, which let their holder act as the master."""
        opts = dict(self.opts)
        if isinstance(ours := opts.get("tmaster"), Mapping):
            hidden = ("database", "database_passphrase")
            opts["tmaster"] = {name: value for name, value in ours.items() if name not in hidden}
        return opts


def sections() -> Iterator[tuple[str, type[Any]]]:
    """The name and class of each section."""
    for section in fields(Config):
        if isinstance(section.type, type) and is_dataclass(section.type):
            yield section.name, section.type


def declared_options() -> dict[tuple[str, ...], Option]:
    """By path, such as `("tmaster", "web", "port")`."""
    return {option.path: option for _, section in sections() for _, option in options_of(section)}
