"""A minion's whole pillar: SLS files, external pillars, the override and decryption, in Salt's order."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

from tmaster.errors import TmasterError

from . import external
from .errors import RenderError
from .functions import SaltFunctions
from .lookup import MISSING
from .merge import Data, clone
from .pipeline import foreign_renderer
from .scope import RenderScope
from .sls import SlsFiles
from .sources import Overlay
from .top import Entry, Top, assigned, read_top

_log = logging.getLogger(__name__)

# Told of each source in the order of merging: its name, its data, and the environment and top entry that led to it.
Observer = Callable[[str, Any, str | None, Entry | None], object]


class Compiler:
    """Compiles one pillar. As in Salt, what fails is listed under `_errors` beside whatever did compile."""

    def __init__(self, scope: RenderScope, observe: Observer | None = None, *, for_operator: bool = False) -> None:
        self.scope = scope
        self._config = scope.engine.config
        self._merger = scope.engine.merger
        self._observe = observe
        self._for_operator = for_operator  # Who is told what the log is.
        # Where nothing could read the override on the way, it is merged in Salt's own order.
        has_readers = self._config.ext_pillar_first or self._config.decrypt_pillar or external.entries(scope)
        self._is_override_last = self._config.override_last and bool(has_readers)
        self._override = {} if self._is_override_last else scope.subject.override
        self._errors: list[str] = []

    def compile(self, with_external: bool = True) -> Data:
        pillar = self.scope.pillar  # What templates see.
        top = read_top(self.scope, self.report, for_operator=self._for_operator)
        if with_external and self._config.ext_pillar_first:
            pillar.update(self._external(clone(self._override)))
            pillar.update(self._merger.merge(pillar, self._files(top)))
        else:
            pillar.update(self._files(top))
            if with_external:
                extended = dict(self._external(pillar))
                pillar.clear()  # Salt 3008 puts back a key that any external pillar but the first has removed.
                pillar.update(extended)
        if self._config.pillar_opts:
            # Without the options that hold the master's own secrets.
            pillar["master"] = {
                name: value for name, value in self.scope.opts.items() if name not in ("tmaster", "vault")
            }
        if errors := self._errors + top.errors:
            pillar["_errors"] = errors
        pillar = self._with_override(pillar, self._override)
        self._decrypt(pillar)
        return self.override_last(pillar) if self._is_override_last else pillar

    def override_last(self, pillar: Data) -> Data:
        if override := self.scope.subject.override:
            # Salt starts from the override too, which decides the order of keys and of merged lists.
            return self._with_override(self._merger.merge(clone(override), pillar), override)
        return pillar

    def compile_within(self, env: str, files: Overlay) -> Data:
        """The pillar of another tree with a top file of its own, as a git remote has."""
        subject = dataclasses.replace(self.scope.subject, saltenv=env, override={})
        scope = RenderScope(self.scope.engine, subject, SaltFunctions, roots={env: files})
        scope.secrets = self.scope.secrets
        return Compiler(scope, self._observe, for_operator=self._for_operator).compile(with_external=False)

    def report(self, what: str, error: RenderError) -> str:
        _log.error("pillar of %r: %s failed: %r", self.scope.subject.id, what, str(error))
        if self._for_operator:
            return f"{what} failed: {error}"
        if self._config.pillar_safe_render_error:
            return f"{what} failed. Please see master log for details."
        return f"{what} failed, render error:\n{error.detail()}"

    def _files(self, top: Top) -> Data:
        pillar = clone(self._override)
        for env, names in assigned(self.scope, top).items():
            if env != "base" and env not in self.scope.roots:
                self._errors += [f"No matching pillar environment for environment '{env}' found"] * len(names)
                continue
            files = SlsFiles(self.scope, env, top.optional.get(env, ()), self.report)
            for pattern, entry in names.items():
                for sls in self.scope.files(env).expand(pattern):
                    data, errors, parts = files.render(sls, {})
                    self._errors += errors
                    if isinstance(data, dict):
                        pillar = self._merger.absorb(pillar, data)
                    if self._observe:
                        for part in parts:
                            self._observe(part.path, part.data, env, entry)
        return pillar

    def _external(self, pillar: Data) -> Data:
        pillar = self._merger.merge(pillar, self._override) if self._override else pillar
        for position, entry in enumerate(external.entries(self.scope)):
            if next(iter(entry)) in self._config.exclude_ext_pillar:
                continue
            data = None
            for name, arguments in entry.items():  # Of several names in one entry, Salt merges only the last.
                own = self.scope.subject.with_moved(clone(arguments))
                call = external.ExtPillarCall(self.scope, position, name, own, pillar, self.compile_within)
                data = self._run_external(call, data)
            if data:
                if self._observe and name != "git":
                    self._observe(f"ext_pillar {name}", data, None, None)
                pillar = self._merger.merge(pillar, data)
        return pillar

    def _run_external(self, call: external.ExtPillarCall, otherwise: Any) -> Any:
        try:
            data = external.run(call)
            if data and not isinstance(data, Mapping):
                raise TmasterError(f"it gave a {type(data).__name__}, not a map")
        except (MemoryError, external.NotRun):
            raise
        except (Exception, SystemExit) as error:  # noqa: BLE001 (it may be the site's code)
            _log.error("pillar of %r: ext_pillar %s failed: %r", self.scope.subject.id, call.name, str(error))
            hidden = isinstance(error, RenderError) and self._config.pillar_safe_render_error
            reason = "Please see master log for details." if hidden and not self._for_operator else error
            self._errors.append(f"Failed to load ext_pillar {call.name}: {reason}")
            return otherwise
        return data

    def _with_override(self, pillar: Data, override: Data) -> Data:
        if not override:
            return pillar
        if self._observe:
            self._observe("the override", override, None, None)
        return self._merger.merge(pillar, override)

    def _decrypt(self, pillar: Data) -> None:
        for key, renderer in self._config.decrypt_pillar.items():
            *steps, last = key.split(self._config.decrypt_pillar_delimiter)
            parent: Any = pillar
            for step in steps:
                parent = parent.get(step) if isinstance(parent, dict) else MISSING
            if not isinstance(parent, dict) or parent.get(last) is None:
                continue
            try:
                parent[last] = self.decrypted(parent[last], renderer or self._config.decrypt_pillar_default)
            except MemoryError:
                raise
            except Exception as error:  # noqa: BLE001 (it may be the site's renderer)
                message = f"Failed to decrypt pillar key '{key}': {error}"
                _log.error("pillar of %r: %s", self.scope.subject.id, message)
                earlier = pillar.get("_errors")
                pillar["_errors"] = [*(earlier if isinstance(earlier, list) else ()), message]

    def decrypted(self, value: Any, renderer: str) -> Any:
        allowed = self._config.decrypt_pillar_renderers
        if allowed and renderer not in allowed:
            choices = ", ".join(allowed)
            raise TmasterError(f"'{renderer}' is not a valid decryption renderer. Valid choices are: {choices}")
        if renderer == "gpg":
            return self.scope.decrypt(value)
        decrypt = foreign_renderer(self.scope, renderer)
        if decrypt is None:
            raise TmasterError(f"Decryption renderer '{renderer}' is not available")
        return self.scope.keep_secret(decrypt(value, "base", ""))
