"""What the master tells its workers about rendering, and what it asks them for."""

import dataclasses
import fnmatch
import os
from dataclasses import dataclass, field
from pathlib import Path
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
    # For `pillar.diff`: a folder and the one that stands in for it, and by environment the ref of git pillar.
    moved: tuple[str, str] | None = None
    git_refs: dict[str, str] = field(default_factory=dict)

    def with_moved(self, value: Any) -> Any:
        """Roots, or an external pillar's arguments, with each path in the `moved` folder leading to its stand-in."""
        if self.moved is None:
            return value
        if isinstance(value, dict):
            return {key: self.with_moved(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.with_moved(item) for item in value]
        old, new = self.moved
        if isinstance(value, str) and os.sep in value and Path(path := os.path.abspath(value)).is_relative_to(old):
            return str(new / Path(path).relative_to(old))
        return value

    def may_read(self, env: str) -> bool:
        return self.environments is None or any(fnmatch.fnmatchcase(env, glob) for glob in self.environments)
