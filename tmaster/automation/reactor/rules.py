"""Which files react to which tags."""

import fnmatch
import os
import re
from collections.abc import Iterable
from pathlib import Path

from twisted.logger import Logger

from tmaster.config.automation import Rule, parse_rules
from tmaster.config.schema import BadValue
from tmaster.errors import TmasterError
from tmaster.sansio.salt_yaml import Where, load_yaml
from tmaster.storage.files.disk import read_regular

MAX_MAP_BYTES = 2**20
MAX_ADDED_RULES = 10_000


class Rules:
    """Those of the configuration, with what `reactor.add` and `reactor.delete` have done since it was loaded."""

    _log = Logger()

    def __init__(self, source: tuple[Rule, ...] | Path) -> None:
        self._source: tuple[Rule, ...] | Path | None = None
        self._set(())
        self.reconfigure(source)

    def reconfigure(self, source: tuple[Rule, ...] | Path) -> None:
        if source != self._source:
            self._source = source
            self._stamp: object = None
            if not isinstance(source, Path):
                self._set(source)

    def files_for(self, tag: str) -> tuple[str, ...]:
        self._follow_file()
        if not self._any.match(tag):
            return ()
        return tuple(file for rule, pattern in self._rules if pattern.match(tag) for file in rule.files)

    def all(self) -> list[Rule]:
        self._follow_file()
        return [rule for rule, _ in self._rules]

    def add(self, rule: Rule) -> bool:
        rules = self.all()
        if any(other.tag == rule.tag for other in rules):
            return False
        if len(rules) >= MAX_ADDED_RULES:
            raise TmasterError(f"there are {MAX_ADDED_RULES} reactions already")
        self._set([*rules, rule])
        return True

    def delete(self, tag: str) -> bool:
        rules = self.all()
        self._set(rule for rule in rules if rule.tag != tag)
        return len(self._rules) < len(rules)

    def _set(self, rules: Iterable[Rule]) -> None:
        self._rules = [(rule, re.compile(fnmatch.translate(rule.tag))) for rule in rules]
        self._any = re.compile("|".join(pattern.pattern for _, pattern in self._rules) or "(?!)")

    def _follow_file(self) -> None:
        """Salt reads a map that has a file of its own anew for each event. A broken one changes nothing."""
        if not isinstance(self._source, Path):
            return
        try:
            status = os.stat(self._source)
            stamp: object = (status.st_ino, status.st_ctime_ns, status.st_size)
        except OSError as error:
            stamp = error.errno
        if stamp != self._stamp:
            self._stamp = stamp
            try:
                self._set(read_rules(self._source))
            except TmasterError as error:
                self._log.error("{error}", error=error)


def read_rules(path: Path) -> tuple[Rule, ...]:
    lines: dict[Where, int] = {}
    try:
        return parse_rules(load_yaml(read_regular(path, MAX_MAP_BYTES), lines))
    except BadValue as error:
        cause = f"line {lines.get(error.where, 1)}: {error}"
    except (OSError, TmasterError) as error:
        cause = str(error)
    raise TmasterError(f"cannot read the reactions in {str(path)!r}: {cause}")
