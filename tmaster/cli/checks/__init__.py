"""`tmaster check`: would the master start, and what of this site runs natively? It writes and runs nothing."""

import os
from typing import TextIO

from tmaster.config.installed_salt import find_salt
from tmaster.config.loader import load_config
from tmaster.config.model import Config
from tmaster.errors import ConfigError, TmasterError

from .custom_modules import ModuleSurvey
from .key_health import check_keys, check_lists
from .plugins import check_plugins
from .report import CheckReport, Severity
from .salts import ask_salt
from .start import build_master, check_start, running_master
from .trees import check_pillar_tree, check_reactions

WOULD_START = 0
WOULD_NOT_START = 1


def run(config_path: str | os.PathLike[str] | None, out: TextIO, *, strict: bool = False) -> int:
    """Prints the report, and returns the exit status."""
    report = CheckReport(out)
    try:
        config = load_config(config_path)
    except ConfigError as error:
        with report.section("Configuration"):
            report.add_problems(Severity.ERROR, error.problems)
        report.print_sections()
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
        check_pillar_tree(config, site, natives["runner"], report)
    with report.section("Reactions"):
        check_reactions(config, site, natives, report)

    python, why_not = find_salt(config.workers)
    if python and report.asked_of_salt:
        try:
            _ask_what_salt_lacks(config, python, report)
        except TmasterError as error:
            why_not = f"Salt's Python, {python}, was tried, and {error}"
    report.print_sections()

    if report.counts[Severity.NEEDS_SALT]:
        report.conclude(
            f"What needs Salt will fail: {why_not}." if why_not else f"What needs Salt runs under {python}."
        )
    if report.counts[Severity.ERROR]:
        report.conclude("The master would not start.")
        return WOULD_NOT_START
    if other:
        report.conclude(f"The master would start, once {other} has stopped. The ports were not tried.")
    else:
        report.conclude("The master would start.")
    faults = [Severity.BROKEN, Severity.UNSUPPORTED, *([Severity.NEEDS_SALT] if why_not else [])]
    if strict and (count := sum(report.counts[fault] for fault in faults)):
        report.conclude(f"With --strict the check fails, for {count} of the findings above.")
        return WOULD_NOT_START
    return WOULD_START


def _ask_what_salt_lacks(config: Config, python: str, report: CheckReport) -> None:
    uses = list(report.asked_of_salt)
    release, reasons = ask_salt(config, python, uses)
    for use, reason in zip(uses, reasons, strict=True):
        if reason:
            report.salt_lacks(use, f"Salt {release} does not have it either: {reason}")
