"""`tmaster check`: would the master start, and what of this site runs natively? It writes and runs nothing."""

import os
from typing import TextIO

from tmaster.config.installed_salt import find_salt
from tmaster.config.loader import load_config
from tmaster.errors import ConfigError

from .custom_modules import ModuleSurvey
from .key_health import check_keys, check_lists
from .plugins import check_plugins
from .report import CheckReport, Severity
from .start import build_master, check_start, running_master
from .trees import check_pillar_tree, check_reactions

WOULD_START = 0
WOULD_NOT_START = 1


def run(config_path: str | os.PathLike[str] | None, out: TextIO) -> int:
    """Prints the report, and returns the exit status."""
    report = CheckReport(out)
    try:
        config = load_config(config_path)
    except ConfigError as error:
        with report.section("Configuration"):
            report.add_problems(Severity.ERROR, error.problems)
        report.conclude("The master would not start. The rest is checked once the configuration loads.")
        return WOULD_NOT_START

    other = running_master(config)
    site = ModuleSurvey(config)
    with report.section("Configuration"):
        check_start(config, report, ports=other is None)
        natives = build_master(config, report)
    with report.section("Keys"):
        check_keys(config, report)
        check_lists(config, report)
    with report.section("Custom modules and plug-ins"):
        check_plugins(config, site, natives["runner"], report)
    with report.section("Pillar"):
        check_pillar_tree(config, site, report)
    with report.section("Reactions"):
        check_reactions(config, site, natives, report)

    if report.counts[Severity.NEEDS_SALT]:
        python, why_not = find_salt(config.workers)
        report.conclude(f"What needs Salt runs under {python}." if python else f"What needs Salt will fail: {why_not}.")
    if report.counts[Severity.ERROR]:
        report.conclude("The master would not start.")
        return WOULD_NOT_START
    if other:
        report.conclude(f"The master would start, once {other} has stopped. The ports were not tried.")
    else:
        report.conclude("The master would start.")
    return WOULD_START
