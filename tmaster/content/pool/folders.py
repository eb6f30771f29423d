"""Where a site's modules are looked for."""

from pathlib import Path

from tmaster.config.workers import WorkersConfig

from .mirror import MIRRORED


def site_folders(config: WorkersConfig, mirror: Path) -> dict[str, list[str]]:
    """For each kind, in Salt's order. The mirror comes before `extension_modules`, which may hold an older copy."""
    kinds = {
        "module": ("modules", config.module_dirs),
        "pillar": ("pillar", config.pillar_dirs),
        "top": ("tops", config.top_dirs),
        "renderer": ("renderers", config.render_dirs),
        "runner": ("runners", config.runner_dirs),
        "wheel": ("wheel", config.wheel_dirs),
        "returner": ("returners", config.returner_dirs),
        "engine": ("engines", config.engines_dirs),
        "auth": ("auth", config.auth_dirs),
        "log_handler": ("log_handlers", config.log_handlers_dirs),
        "utils": ("utils", config.utils_dirs),
    }
    return {
        kind: [
            str(folder.absolute())
            for folder in (
                *(parent / entry for parent in reversed(config.module_dirs) for entry in (name, f"_{name}")),
                *([mirror / name] if name in MIRRORED else []),
                config.extension_modules / name,
                *more,
            )
        ]
        for kind, (name, more) in kinds.items()
    }
