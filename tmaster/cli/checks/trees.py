"""The pillar tree and the reactions: every SLS file, and what those import."""

import glob
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tmaster.automation.reactor.rules import read_rules
from tmaster.config.model import Config
from tmaster.errors import LimitExceeded, TmasterError
from tmaster.sansio.salt_yaml import YamlError, decode_text
from tmaster.storage.files.disk import read_regular
from tmaster.worker.render import native
from tmaster.worker.render.errors import RenderError
from tmaster.worker.render.sources import SourceFile

from . import shapes
from .custom_modules import ModuleSurvey, existing_folders
from .plugins import usable
from .report import CheckReport, Severity
from .scan import Use, scan

_ACTION = re.compile(r"^[ \t]+(runner|wheel|caller)\.(\w+\.\w+)", re.MULTILINE)

Natives = Mapping[str, Collection[str]]  # The names of the native functions, by their kind.


def check_pillar_tree(config: Config, site: ModuleSurvey, runners: Collection[str], report: CheckReport) -> None:
    roots = existing_folders(root for roots in config.pillar.pillar_roots.values() for root in roots)
    files = [file for root in roots for file in _sls_files(root)]
    count = _Tree(config, site, report, roots, {"runner": runners}).check(files)
    if roots:
        report.add(Severity.OK, f"files checked: {count}, in {', '.join(roots)}")
    if config.git.git_pillar_entries:
        report.add(Severity.WARNING, "git pillar is not fetched, so its files are not checked; check a clone as a root")


def check_reactions(config: Config, site: ModuleSurvey, natives: Natives, report: CheckReport) -> None:
    roots = existing_folders(root for roots in config.files.file_roots.values() for root in roots)
    files = []
    for location in _reaction_locations(config, report):
        if found := _find_reaction(location, config):
            files += found
        elif location.startswith("salt://") and "gitfs" in config.files.fileserver_backend:
            report.add(Severity.WARNING, f"{location} is not in file_roots, and git is not fetched to look for it")
        else:
            report.add(Severity.BROKEN, f"{location} does not exist")
    if count := _Tree(config, site, report, roots, {**natives, "caller": native.CALLER_FUNCTIONS}).check(files):
        report.add(Severity.OK, f"files checked: {count}")


def _reaction_locations(config: Config, report: CheckReport) -> list[str]:
    source = config.automation.reactor
    try:
        rules = read_rules(source) if isinstance(source, Path) else source
    except TmasterError as error:
        report.add(Severity.BROKEN, str(error))
        return []
    return [location for rule in rules for location in rule.files]


def _find_reaction(location: str, config: Config) -> list[str]:
    if not location.startswith("salt://"):
        return sorted(glob.glob(location))
    name, _, env = location.removeprefix("salt://").partition("?saltenv=")
    roots = existing_folders(config.files.file_roots.get(env or "base", ()))
    return [file for root in roots if os.path.isfile(file := os.path.join(root, name))][:1]


def _sls_files(root: str) -> Iterator[str]:
    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(folder, name) for name in sorted(files) if name.endswith(".sls"))


class _Tree:
    def __init__(
        self,
        config: Config,
        site: ModuleSurvey,
        report: CheckReport,
        roots: Sequence[str],
        natives: Natives,
    ) -> None:
        self._config = config.pillar
        self._site = site
        self._report = report
        self._roots = roots
        self._natives = {"renderer": native.RENDERERS, "module": usable(config, native.FUNCTIONS), **natives}
        self._holds_reactions = "caller" in natives
        self._misshapen: dict[str, list[tuple[Severity, RenderError]]] = {}

    def check(self, files: Iterable[str]) -> int:
        """Returns how many files there were, with those that they import."""
        waiting = deque(dict.fromkeys(files))
        seen, imports = set(waiting), set()
        while waiting:
            file = waiting.popleft()
            for use in self._uses(file):
                if use.kind != "import":
                    self._judge(use, f"{file}:{use.line}" if use.line else file)
                elif imported := self._find_import(use.name, file):
                    imports.add(imported)
                    if imported not in seen:
                        seen.add(imported)
                        waiting.append(imported)
        for file, findings in self._misshapen.items():
            for verdict, finding in findings if file not in imports else ():  # What is imported may have any form.
                self._report.add(verdict, str(finding))
        return len(seen)

    def _uses(self, file: str) -> Iterator[Use]:
        config = self._config
        try:
            text = decode_text(read_regular(file, config.pillar_bytes))
        except YamlError as error:
            yield Use("mistake", error.message, error.line)
        except (OSError, LimitExceeded) as error:
            yield Use("mistake", f"cannot be read: {getattr(error, 'strerror', None) or error}", None)
        else:
            is_plain = os.path.basename(file) == config.state_top
            renderers = config.renderer if file.endswith(".sls") else "jinja"
            options = config.jinja_env if is_plain else config.jinja_sls_env
            yield from scan(text, renderers, options, partial(self._judge_shape, SourceFile(file, text)))
            for found in _ACTION.finditer(text) if self._holds_reactions else ():
                yield Use(found[1], found[2], text.count("\n", 0, found.start(1)) + 1)

    def _judge_shape(self, source: SourceFile, content: Any) -> None:
        name = self._config.state_top.removeprefix("salt://").removeprefix("/")
        is_top = any(source.path == os.path.join(root, name) for root in self._roots)
        judge = shapes.reaction_file if self._holds_reactions else shapes.top_file if is_top else shapes.pillar_file
        self._misshapen[source.path] = list(judge(source, content))

    def _find_import(self, name: str, importer: str) -> str | None:
        folders = [os.path.dirname(importer)] if name.startswith(("./", "../")) else self._roots
        return next(filter(os.path.isfile, (os.path.normpath(f"{folder}/{name}") for folder in folders)), None)

    def _judge(self, use: Use, place: str) -> None:
        if use.kind in self._natives:
            kind = "module" if use.kind == "caller" else use.kind
            self._site.report_use(self._report, kind, use.name, self._natives[use.kind], place)
        elif use.kind == "mistake":
            self._report.add(Severity.BROKEN, f"{place}: {use.name}")
        elif use.kind == "computed":
            self._report.add(Severity.WARNING, "a function's name is computed, so it is not checked", place)
        elif use.kind == "python import":
            self._report.add(Severity.NEEDS_SALT, f"importing {use.name}, which tmaster's Python lacks", place)
        else:
            is_salts = use.kind == "filter" and use.name in native.SALTS_FILTERS
            self._report.add_use(
                Severity.NEEDS_SALT if is_salts else Severity.UNSUPPORTED,
                f"Jinja {use.kind}",
                use.name,
                place,
                of_salt="filter",
            )
