"""The site's modules, and the plug-ins that the configuration names."""

import importlib.util
from collections.abc import Collection, Iterator

from tmaster.config.model import Config
from tmaster.worker.render import native

from .custom_modules import LABELS, ModuleSurvey
from .report import CheckReport, Severity

_NATIVE_LOGINS = ("auto", "file", "ldap", "pam", "rest", "sharedsecret")
_LIBRARIES = {"ldap": "ldap3", "pam": "pam"}


def check_plugins(config: Config, site: ModuleSurvey, runners: Collection[str], report: CheckReport) -> None:
    for module in site.modules:
        name, kind = module.source.stem, "module" if module.kind == "module" else LABELS.get(module.kind, module.kind)
        if module.verdict is Severity.NATIVE:
            report.add_use(module.verdict, f"site {kind}", name)
        elif not (module.is_served and module.kind in ("module", "utils")):  # Those count where a template calls them.
            report.add(module.verdict, f"site {kind} {name}: {module.cause}", module.source.path)
    for kind, name, natives in _named(config, runners):
        site.report_use(report, kind, name, natives)
    if "auto" in config.access.external_auth:
        report.add(Severity.WARNING, "the login back end auto takes any password")
    for name, library in _LIBRARIES.items():
        if name in config.access.external_auth and not importlib.util.find_spec(library):
            report.add(Severity.BROKEN, f"logins through {name} need a library: install tmaster[{name}]")


def _named(config: Config, runners: Collection[str]) -> Iterator[tuple[str, str, Collection[str]]]:
    automation = config.automation
    for entry in config.pillar.ext_pillar:
        yield from (("pillar", name, usable(config, native.EXTERNAL_PILLARS)) for name in entry)
    yield from (("top", name, native.TOPS) for name in config.pillar.master_tops)
    yield from (("auth", name, _NATIVE_LOGINS) for name in config.access.external_auth)
    yield from (("engine", engine.module, ("reactor",)) for engine in automation.engines)
    yield from (("runner", job.function, runners) for job in automation.schedule)
    yield from (("log_handler", option.partition("_")[0], ()) for option in config.logs.salt_handlers)
    caches = (automation.ext_job_cache, automation.master_job_cache)
    for name in (*automation.event_return, *automation.schedule_returner, *caches):
        if name and name != "local_cache":
            yield "returner", name, ()


def usable(config: Config, names: Collection[str]) -> Collection[str]:
    """Those of the native names that work with this configuration. Without the option `vault`, Vault is Salt's."""
    return names if config.vault.vault else [name for name in names if name.partition(".")[0] != "vault"]
