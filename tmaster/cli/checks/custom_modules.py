"""The site's own modules, judged by their text."""

import ast
import contextlib
import glob
import importlib.util
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tmaster.config.model import Config
from tmaster.content.module_sync import SYNCED, module_folders
from tmaster.worker.custom.finding import ModuleSource

from .report import CheckReport, Severity

LABELS = {
    "auth": "login module",
    "log_handler": "log handler",
    "module": "function",
    "pillar": "external pillar",
    "top": "master top",
    "utils": "utility",
    "wheel": "wheel function",
}


class Module(NamedTuple):
    kind: str
    source: ModuleSource
    verdict: Severity
    cause: str
    is_served: bool  # It lies in `file_roots`, so it may be meant only for minions.


def existing_folders(patterns: Iterable[str]) -> list[str]:
    """Roots may be globs, and `__env__` in one stands for any environment."""
    found = (path for pattern in patterns for path in sorted(glob.glob(pattern.replace("__env__", "*"))))
    return list(dict.fromkeys(filter(os.path.isdir, found)))


def missing_imports(text: str | bytes, neighbours: Collection[str] = ()) -> list[str]:
    """What the code imports at its top level, outside any `try`, that this Python lacks. Raises SyntaxError."""
    names = []
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    packages = {name.partition(".")[0] for name in names}.difference(neighbours)
    return sorted(name for name in packages if name == "salt" or not importlib.util.find_spec(name))


class ModuleSurvey:
    def __init__(self, config: Config) -> None:
        found = list(_sources(config))
        self._is_whole = not (config.workers.saltenvs and "gitfs" in config.files.fileserver_backend)
        utils = {name for kind, source, _ in found if kind == "utils" for name in source.names}
        stems = {source.stem for _, source, _ in found}
        self.modules = [Module(kind, source, *_judge(source, utils, stems), served) for kind, source, served in found]

    def report_use(
        self, report: CheckReport, kind: str, name: str, native: Collection[str], place: str | None = None
    ) -> None:
        """`name` is a module's, or `module.function`."""
        module_name, label = name.partition(".")[0], LABELS.get(kind, kind)
        own = next((one for one in self.modules if one.kind == kind and module_name in one.source.names), None)
        if own and not (name in native and own.is_served and kind == "module"):
            report.add_use(own.verdict, label, name, place)
        else:
            verdict = Severity.NATIVE if name in native else Severity.NEEDS_SALT
            # Salt loads a log handler only by starting it, and git may hold modules that are not seen here.
            is_salts = self._is_whole and kind != "log_handler"
            report.add_use(verdict, label, name, place, of_salt=kind if is_salts else "")


def _sources(config: Config) -> Iterator[tuple[str, ModuleSource, bool]]:
    stand_in = Path("/served")  # For the copy that a running master keeps of the file server's modules.
    roots = existing_folders(
        root for env in reversed(config.workers.saltenvs) for root in config.files.file_roots.get(env, ())
    )
    for kind, folders in module_folders(config.workers, stand_in).items():
        seen: set[str] = set()
        for folder in map(Path, folders):
            is_served = folder.parent == stand_in and folder.name in SYNCED
            for place in [Path(root, f"_{folder.name}") for root in roots] if is_served else [folder]:
                for source in _modules_in(place):
                    if source.stem not in seen:
                        seen.add(source.stem)
                        yield kind, source, is_served


def _modules_in(folder: Path) -> Iterator[ModuleSource]:
    for pattern in ("[!_.]*.py", "[!_.]*/__init__.py"):
        for file in sorted(filter(os.path.isfile, glob.glob(f"{glob.escape(str(folder))}/{pattern}"))):
            with contextlib.suppress(OSError):
                yield ModuleSource(Path(file).relative_to(folder).parts[0].removesuffix(".py"), file)


def _judge(source: ModuleSource, utils: Collection[str], neighbours: Collection[str]) -> tuple[Severity, str]:
    try:
        missing = missing_imports(Path(source.path).read_bytes(), neighbours)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return Severity.BROKEN, f"it is not valid Python: {error}"
    if source.imports_salt:
        return Severity.NEEDS_SALT, "it imports salt"
    if missing:
        return Severity.NEEDS_SALT, f"it imports {missing[0]}, which tmaster's Python lacks"
    if foreign := sorted(source.utils.difference(utils)):
        return Severity.NEEDS_SALT, f"it uses Salt's utility {foreign[0]}"
    return Severity.NATIVE, ""
