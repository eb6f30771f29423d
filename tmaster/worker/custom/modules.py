"""A site's own modules, with the dunders that Salt would give them.

As in Salt, each render runs a module's body anew, so nothing that it keeps passes from one minion to the next.
"""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tmaster.worker.context import Context, WorkerError

from .finding import ModuleFinder, ModuleSource
from .helper import HelperFunctions, needs_salt
from .loading import Function, Loaded, load


class Lookup(Mapping[str, Function]):
    """Functions by name, found when they are asked for. It cannot list them."""

    def __init__(self, find: Callable[[str], Function | None]) -> None:
        self._find = find

    def __getitem__(self, name: str) -> Function:
        if (function := self._find(name)) is None:
            raise KeyError(name)
        return function

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return True


@dataclass(frozen=True)
class ForSalt:
    """A module of the site's that only Salt's interpreter can run."""

    cause: str
    source: ModuleSource | None = None


@dataclass
class ModuleScope:
    """One set of dunders, and the modules that were loaded with it."""

    dunders: dict[str, Any]
    modules: dict[tuple[str, str], Loaded | ForSalt] = field(default_factory=dict)
    edition: int = -1


class CustomModules:
    """Get it with `context.kept(CustomModules)`."""

    def __init__(self, context: Context) -> None:
        settings = context.settings.get("site", {})
        self._mirror = settings.get("mirror", "\0")
        self._finder = ModuleFinder(context, settings.get("folders", {}))
        self._scope = self.scope(opts=context.settings.get("opts", {}), salt={}, grains={}, pillar={})
        why_absent = settings.get("why_no_salt", "this master has no Salt helper")
        self.helper = HelperFunctions(context, why_absent, lambda: self._scope.dunders)

    def scope(self, **dunders: Any) -> ModuleScope:
        """`opts` becomes `__opts__`, and so on."""
        utils = Lookup(functools.partial(self.find, "utils"))
        pillars = Lookup(lambda name: self.ext_pillar(name.removesuffix(".ext_pillar")))
        given = {"context": {}, "utils": utils, "ext_pillar": pillars, "proxy": {}, **dunders}
        return ModuleScope({f"__{name}__": value for name, value in given.items()})

    def bind(self, **dunders: Any) -> contextlib.AbstractContextManager[ModuleScope]:
        """Until the block ends, modules are loaded with these: `opts`, `salt`, `grains` and `pillar` at least."""
        return self.entered(self.scope(**dunders))

    @contextlib.contextmanager
    def entered(self, scope: ModuleScope) -> Iterator[ModuleScope]:
        outer, self._scope = self._scope, scope
        try:
            yield scope
        finally:
            self._scope = outer

    def function(self, name: str) -> Function | None:
        return self.find("module", name)

    def ext_pillar(self, name: str) -> Function | None:
        return self.find("pillar", f"{name}.ext_pillar")

    def top(self, name: str) -> Function | None:
        return self.find("top", f"{name}.top")

    def renderer(self, name: str) -> Function | None:
        """Takes and gives text as `str`, where Salt's renderers pass it in a stream."""
        found = self.locate("renderer", f"{name}.render")
        if not callable(found):
            return self.find("renderer", f"{name}.render")

        def render(data: Any, *args: Any, **kwargs: Any) -> Any:
            result = found(io.StringIO(data) if isinstance(data, str) else data, *args, **kwargs)
            return result.getvalue() if isinstance(result, io.StringIO) else result

        return render

    def find(self, kind: str, name: str) -> Function | None:
        """The site's own `module.function`. One that needs Salt is run by the helper."""
        found = self.locate(kind, name)
        if not isinstance(found, ForSalt):
            return found
        assert found.source is not None
        if not self.helper.why_absent:
            # The module may add to a native one of the same name, which then has the other functions.
            if kind == "module" and not self._salt_finds(found.source, name):
                return None
        elif kind == "module" and found.source.path.startswith(self._mirror):
            return None  # Most likely meant for minions. It must not hide a native function.
        return self.helper.proxy(kind, name, found.cause)

    def locate(self, kind: str, name: str) -> Function | ForSalt | None:
        module_name, _, function_name = name.partition(".")
        for source in self._finder.candidates(kind, module_name):
            module = self._module(kind, source)
            if isinstance(module, ForSalt):
                return module
            if module_name in module.names and function_name in module.functions:
                function = module.functions[function_name]
                return self._explaining(kind, name, function) if source.imports_salt else function
        return None

    def functions(self, kind: str) -> Iterator[tuple[str, Function]]:
        """All of a kind that load here, for grains, which nobody asks for by name."""
        for name in self._finder.names(kind):
            for source in self._finder.candidates(kind, name):
                with contextlib.suppress(WorkerError):  # It has been logged.
                    if source.stem == name and isinstance(module := self._module(kind, source), Loaded):
                        yield from ((f"{name}.{key}", function) for key, function in module.functions.items())

    def each(self, kind: str, function: str) -> dict[str, Function | ForSalt | str]:
        """That function of every module of a kind that offers it, by file name, or the text of an error in loading."""
        found: dict[str, Function | ForSalt | str] = {}
        sources = {source for name in self._finder.names(kind) for source in self._finder.candidates(kind, name)}
        for source in sorted(sources, key=lambda source: source.stem):
            try:
                module = self._module(kind, source)
            except WorkerError as error:
                found[source.stem] = str(error)
                continue
            if isinstance(module, ForSalt) or function in module.functions:
                found[source.stem] = module if isinstance(module, ForSalt) else module.functions[function]
        return found

    def absence(self, kind: str, name: str) -> tuple[str, bool]:
        """Why `locate` found nothing, if the site has such a module, and whether Salt could not find more either."""
        module_name, _, function_name = name.partition(".")
        for source in self._finder.candidates(kind, module_name):
            module = self._module(kind, source)
            if isinstance(module, Loaded) and module.reason:
                return module.reason, False
            if isinstance(module, Loaded) and source.stem == module_name and module_name in module.names:
                return f"the site's {module_name} has no function {function_name!r}", True
        return "", False

    def _salt_finds(self, source: ModuleSource, name: str) -> bool:
        """Only `__virtual__` can make the answer differ between minions, and asking costs as much as calling."""
        if source.has_virtual or name not in source.found_by_salt:
            if not self.helper.has("module", name):
                return False
            source.found_by_salt.add(name)
        return True

    def _module(self, kind: str, source: ModuleSource) -> Loaded | ForSalt:
        scope = self._scope
        self._finder.refresh("utils")
        if scope.edition != self._finder.edition:
            scope.modules, scope.edition = {}, self._finder.edition
        key = (kind, source.path)
        if key not in scope.modules:
            scope.modules[key] = Loaded()  # For a `__virtual__` that looks up its own name.
            try:
                module = self._load(kind, source)
            finally:
                scope.modules.pop(key, None)
            scope.modules[key] = module
        return scope.modules[key]

    def _load(self, kind: str, source: ModuleSource) -> Loaded | ForSalt:
        if not self.helper.why_absent and source.imports_salt:
            return ForSalt(f"{source.path} imports salt", source)
        if foreign := sorted(source.utils.difference(self._finder.names("utils"))):
            return ForSalt(f"{source.path} uses Salt's utility {foreign[0]!r}", source)
        try:
            return load(source, kind, self._scope.dunders, self._finder.folders.get("utils", ()))
        except ImportError as error:
            return ForSalt(f"{source.path} imports {error.name or error}, which tmaster's Python lacks", source)

    def _explaining(self, kind: str, name: str, function: Function) -> Function:
        """For a module that loaded without Salt, and may still import it later."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except ImportError as error:
                if (error.name or "").partition(".")[0] != "salt":
                    raise
                raise needs_salt(kind, name, self.helper.why_absent, "it imports salt") from None

        return call
