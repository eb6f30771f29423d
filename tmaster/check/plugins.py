"""The site's modules, and the plug-ins that the configuration names."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

from tmaster.config.model import Config
from tmaster.render import native

from .report import Report, Verdict
from .site_code import SiteModules

LABELS = {
    "auth": "login module",
    "module": "function",
    "pillar": "external pillar",
    "top": "master top",
    "utils": "utility",
}
_NATIVE_LOGINS = ("file", "ldap", "pam", "sharedsecret")
_LIBRARIES = {"ldap": "ldap3", "pam": "pam"}


def check_plugins(config: Config, site: SiteModules, report: Report) -> None:
    for module in site.modules:
        name, kind = module.source.stem, "module" if module.kind == "module" else LABELS.get(module.kind, module.kind)
        if module.verdict is Verdict.NATIVE:
            report.add_use(module.verdict, f"site {kind}", name)
        elif not (module.is_served and module.kind in ("module", "utils")):  # Those count where a template calls them.
            report.add(module.verdict, f"site {kind} {name}: {module.cause}", module.source.path)
    for kind, name, natives in _named(config):
        report.add_use(site.verdict(kind, name, natives), LABELS.get(kind, kind), name)
    for name, library in _LIBRARIES.items():
        if name in config.access.external_auth and not importlib.util.find_spec(library):
            report.add(Verdict.BROKEN, f"logins through {name} need a library: install tmaster[{name}]")


def _named(config: Config) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    opts = config.opts
    for entry in config.pillar.ext_pillar:
        yield from (("pillar", name, native.EXTERNAL_PILLARS) for name in entry)
    yield from (("top", name, native.TOPS) for name in config.pillar.master_tops)
    yield from (("auth", name, _NATIVE_LOGINS) for name in config.access.external_auth)
    yield from (("engine", name, ("reactor",)) for name in _names(opts["engines"]))
    for option in ("event_return", "ext_job_cache", "master_job_cache"):
        yield from (("returner", name, ()) for name in _names(opts[option]) if name != "local_cache")


def _names(value: Any) -> list[str]:
    """Salt takes a name, a map by name, or a list of either."""
    if isinstance(value, list):
        return [name for item in value for name in _names(item)]
    return [str(name) for name in value] if isinstance(value, Mapping) else [str(value)] if value else []
