"""Sandboxed Jinja, as Salt sets it up.

Salt builds an environment for each file, with the file's variables as its globals, so imported files see them. Here
an environment and its compiled templates serve every render, and what belongs to one file is a `_Frame`. An imported
template is a shallow copy that is bound to the frame, so nothing of one minion's stays behind for the next.
"""

import json
import posixpath
import traceback
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jinja2
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from tmaster.config.pillar import JINJA_OPTIONS
from tmaster.runtime.cache import SizedCache
from tmaster.sansio.salt_yaml import YamlError

from .errors import RenderError
from .fast_yaml import YamlCache
from .filters import FILTERS, ONLY_IN_SALT, TESTS, afresh
from .filters.formats import printable, unshared
from .sources import SourceFile
from .tags import SaltTags

TEMPLATE_CACHE_BYTES = 64 << 20
COMPILED_BYTES_PER_CHARACTER = 5
MAX_ENVIRONMENTS = 16

_HEADER = "#jinja2:"

Reader = Callable[[str], SourceFile | None]
Filters = Mapping[str, Callable[..., Any]]
Options = tuple[tuple[str, Any], ...]


@dataclass
class _Frame:
    variables: dict[str, Any]
    read: Reader
    sources: dict[str, str]  # By path, to quote in an error.
    imported: dict[str, jinja2.Template] = field(default_factory=dict)


def _raise(msg: str) -> NoReturn:
    raise jinja2.TemplateError(msg)


@jinja2.pass_context
def _full_context(context: Context) -> Any:
    return _simple(context.get_all())


def _simple(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _simple(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_simple(item) for item in value]
    return value if isinstance(value, str | int | float | None) else repr(value)


class _Environment(SandboxedEnvironment):
    def __init__(
        self, options: Options, strict: bool, yaml: YamlCache, compiled: SizedCache[Any, jinja2.Template], lent: Filters
    ) -> None:
        super().__init__(
            extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols", SaltTags],
            undefined=jinja2.StrictUndefined if strict else jinja2.Undefined,
            finalize=printable,
            cache_size=0,
            **dict(options),
        )
        self._yaml = yaml
        self._compiled = compiled
        self._frames: list[_Frame] = []
        self.filters.update(FILTERS, load_yaml=self._load_yaml, **lent)
        self.tests.update(TESTS)
        self.globals.update({"odict": OrderedDict, "raise": _raise, "show_full_context": _full_context})

    def render(self, source: SourceFile, variables: Mapping[str, Any], read: Reader) -> str:
        frame = _Frame({**self.globals, **variables}, read, {source.path: source.text})
        self._frames.append(frame)
        try:
            template = self._template(source)
            context = self.context_class(self, dict(frame.variables), source.path, template.blocks)
            try:
                return "".join(template.root_render_func(context))
            except Exception:  # noqa: BLE001 (raised again, with the template's line numbers)
                self.handle_exception()
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 (a template can raise anything)
            raise _explained(error, frame.sources) from None
        finally:
            self._frames.pop()

    def _load_template(self, name: str, globals: Any) -> jinja2.Template:
        frame = self._frames[-1]
        if name not in frame.imported:
            source = frame.read(_enter(name, frame.variables))
            if source is None:
                raise jinja2.TemplateNotFound(name)
            frame.sources[source.path] = source.text
            template = frame.imported[name] = object.__new__(jinja2.Template)
            vars(template).update(vars(self._template(source)), globals=frame.variables)
        return frame.imported[name]

    def _template(self, source: SourceFile) -> jinja2.Template:
        template = self._compiled.get((self, source))
        if template is None:
            code = self.compile(source.text, source.path, source.path)
            template = jinja2.Template.from_code(self, code, {})
            self._compiled.put((self, source), template, 4096 + COMPILED_BYTES_PER_CHARACTER * len(source.text))
        return template

    def _load_yaml(self, value: Any) -> Any:
        text = str(value)
        try:
            data = self._yaml.load(text)
        except YamlError as error:
            where = getattr(value, "__name__", "the loaded text")
            raise jinja2.TemplateRuntimeError(f"in {where}, line {error.line}: {error.message}") from None
        return unshared(data) if "*" in text or "!" in text else data


def _enter(name: str, variables: dict[str, Any]) -> str:
    """The name from the root. As in Salt, an import by full name moves `tpldir` for every later relative import."""
    if name.startswith(("./", "../")):
        folder = variables.get("tpldir", ".")
        variables.update(tplfile=name, tpldot=folder.replace("/", "."))
        return posixpath.normpath(f"{folder}/{name}")
    folder = posixpath.dirname(name)
    variables.update(tplfile=name, tpldir=folder or ".", tpldot=folder.replace("/", "."))
    return name


def _explained(error: Exception, sources: Mapping[str, str]) -> RenderError:
    if isinstance(error, RenderError) and error.file:
        return error
    if isinstance(error, jinja2.UndefinedError):
        cause = f"Jinja variable {error}"
    elif isinstance(error, jinja2.TemplateSyntaxError | jinja2.TemplateRuntimeError):
        cause = f"Jinja syntax error: {error.message}"
    elif isinstance(error, jinja2.TemplateNotFound):
        cause = f"Jinja error: no such file to import: {error.message}"
    else:
        cause = f"Jinja error: {error}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if (path := frame.f_code.co_filename) in sources:
            return RenderError(cause, line, sources[path], path)
    return RenderError(cause)


def split_header(text: str) -> tuple[str, Options]:
    """Takes out a line `#jinja2: {...}`, which comes first or after the shebang."""
    start = text.find("\n") + 1 if text.startswith("#!") else 0
    if not text.startswith(_HEADER, start):
        return text, ()
    header, _, rest = text[start + len(_HEADER) :].partition("\n")
    try:
        options = {name.lower(): value for name, value in json.loads(header).items()}
    except (ValueError, AttributeError):
        return text, ()  # A comment, as far as Salt is concerned.
    return text[:start] + rest, tuple((name, value) for name, value in options.items() if name in JINJA_OPTIONS)


class Templates:
    def __init__(self, yaml: YamlCache, salts_filter: Callable[[str], Callable[..., Any]]) -> None:
        self._yaml = yaml
        self._lent = {name: afresh(salts_filter(name)) for name in ONLY_IN_SALT}
        self._compiled: SizedCache[Any, jinja2.Template] = SizedCache(TEMPLATE_CACHE_BYTES)
        self._environments: dict[tuple[Options, bool], _Environment] = {}

    def render(
        self, source: SourceFile, variables: Mapping[str, Any], read: Reader, options: Options, strict: bool
    ) -> str:
        text, own_options = split_header(source.text)
        if own_options or text is not source.text:
            source, options = SourceFile(source.path, text), options + own_options
        output = self._environment(options, strict).render(source, variables, read)
        return output + "\n" if text.endswith("\n") else output

    def _environment(self, options: Options, strict: bool) -> _Environment:
        if (options, strict) not in self._environments:
            if len(self._environments) >= MAX_ENVIRONMENTS:
                self._environments.clear()
            self._environments[options, strict] = _Environment(options, strict, self._yaml, self._compiled, self._lent)
        return self._environments[options, strict]
