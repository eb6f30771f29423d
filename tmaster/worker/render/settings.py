"""What the master tells its workers about rendering, and what it asks them for."""

import dataclasses
import fnmatch
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tmaster.config.pillar import PillarConfig

if TYPE_CHECKING:  # It would cost each worker a quarter of its start.
    from tmaster.config.model import Config


@dataclass(frozen=True)
class RenderSettings:
    """Crosses to a worker as plain data, so its tuples arrive as lists."""

    pillar: PillarConfig
    gpg_keydir: str
    nodegroups: dict[str, Any]
    env_order: list[str]
    ignored_globs: list[str]
    ignored_patterns: list[str]
    git_includes: bool
    downloads: str  # Where `cp.get_url` keeps its copies.
    has_vault: bool

    @classmethod
    def of(cls, config: "Config") -> "RenderSettings":
        config_dir = config.opts.get("config_dir") or os.path.dirname(
            config.opts.get("conf_file") or "/etc/salt/master"
        )
        return cls(
            pillar=config.pillar,
            gpg_keydir=config.pillar.gpg_keydir or os.path.join(config_dir, "gpgkeys"),
            nodegroups=dict(config.minions.nodegroups),
            env_order=list(config.files.env_order),
            ignored_globs=list(config.files.file_ignore_glob),
            ignored_patterns=[expression.pattern for expression in config.files.file_ignore_regex],
            git_includes=config.git.git_pillar_includes,
            downloads=str(config.process.state_dir / "downloads"),
            has_vault=config.vault.vault is not None,
        )

    def to_wire(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_wire(cls, values: dict[str, Any]) -> "RenderSettings":
        return cls(**{**values, "pillar": PillarConfig(**values["pillar"])})


@dataclass(frozen=True)
class Subject:
    """Whom a render is for. The master has settled the id and the grains; the rest is the minion's choice."""

    id: str
    grains: dict[Any, Any]
    saltenv: str | None = None
    pillarenv: str | None = None
    override: dict[Any, Any] = field(default_factory=dict)
    extra_minion_data: dict[Any, Any] = field(default_factory=dict)
    on_demand: dict[str, Any] = field(default_factory=dict)  # One more entry for `ext_pillar`.
    environments: tuple[str, ...] | None = None  # Globs of those that it may read; None for all.
    without_vault: bool = False  # Its Vault policies are being made from this render.

    def may_read(self, env: str) -> bool:
        return self.environments is None or any(fnmatch.fnmatchcase(env, glob) for glob in self.environments)
