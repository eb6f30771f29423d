"""What one file uses, found by parsing it. Nothing is rendered, so no command runs and no secret is read."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes

from tmaster.sansio.salt_yaml import YamlError, load_yaml
from tmaster.worker.render import native, pipeline
from tmaster.worker.render.tags import SaltTags
from tmaster.worker.render.templates import split_header

from .custom_modules import missing_imports

_PYTHON_CALL = re.compile(r"""\b(?:__salt__|salt)\[\s*["'](\w+\.\w+)["']""")
_PYTHON_RUNNER = re.compile(r"""saltutil\.runner["']\s*\]\(\s*(?:name\s*=\s*)?["'](\w+\.\w+)["']""")


class Use(NamedTuple):
    kind: str  # renderer, module, runner, computed, import, python import, filter, test or mistake
    name: str
    line: int | None


def scan(
    text: str, default_renderers: str, jinja_options: Mapping[str, Any], on_plain: Callable[[Any], None]
) -> Iterator[Use]:
    """`on_plain` gets the content of a file that is YAML as it stands."""
    renderers = [name for name, _ in pipeline.stages(pipeline.shebang(text) or default_renderers) if name]
    yield from (Use("renderer", name, None) for name in renderers)
    if renderers[:1] == ["jinja"] and (jinja_options or pipeline.has_jinja(text)):
        yield from _scan_jinja(text, jinja_options)
    elif renderers[:1] == ["py"]:
        yield from _scan_python(text)
    elif [name for name in renderers if name != "jinja"][:1] == ["yaml"]:
        try:
            on_plain(load_yaml(text) or {})
        except YamlError as error:
            yield Use("mistake", error.message, error.line)


def _scan_python(text: str) -> Iterator[Use]:
    try:
        yield from (Use("python import", name, None) for name in missing_imports(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        yield Use("mistake", f"not valid Python: {getattr(error, 'msg', error)}", getattr(error, "lineno", None))
    for number, line in enumerate(text.split("\n"), 1):
        yield from (Use("module", name, number) for name in _PYTHON_CALL.findall(line))
        yield from (Use("runner", name, number) for name in _PYTHON_RUNNER.findall(line))


def _scan_jinja(whole: str, options: Mapping[str, Any]) -> Iterator[Use]:
    text, own_options = split_header(whole)
    offset = whole.count("\n") - text.count("\n")
    try:
        extensions: list[Any] = ["jinja2.ext.do", "jinja2.ext.loopcontrols", SaltTags]
        environment = jinja2.Environment(extensions=extensions, **{**options, **dict(own_options)})
        tree = environment.parse(text)
        uses = list(_uses(tree, environment))
    except jinja2.TemplateSyntaxError as error:
        yield Use("mistake", f"Jinja syntax error: {error.message}", error.lineno + offset)
    except (RecursionError, AssertionError, TypeError):
        yield Use("mistake", "Jinja cannot parse it: it is nested too deeply, or its #jinja2 line is wrong", None)
    else:
        yield from (use._replace(line=use.line and use.line + offset) for use in uses)


def _uses(tree: nodes.Template, environment: jinja2.Environment) -> Iterator[Use]:
    for node in tree.find_all(nodes.Node):
        match node:
            case nodes.Call(node=callee) if _is_runner_call(callee):
                named = [*node.args[:1], *(each.value for each in node.kwargs if each.key == "name")]
                is_known = named and isinstance(named[0], nodes.Const)
                yield (
                    Use("runner", str(named[0].as_const()), node.lineno)
                    if is_known
                    else Use("computed", "", node.lineno)
                )
            case nodes.Getitem(node=nodes.Name(name="salt"), arg=nodes.Const(value=str(name))):
                yield Use("module", name, node.lineno)
            case nodes.Getitem(node=nodes.Name(name="salt")):
                yield Use("computed", "", node.lineno)
            case nodes.Getattr(node=nodes.Getattr(node=nodes.Name(name="salt"), attr=module), attr=function):
                yield Use("module", f"{module}.{function}", node.lineno)
            case nodes.Filter(name=name) if name not in environment.filters and name not in native.FILTERS:
                yield Use("filter", name, node.lineno)
            case nodes.Test(name=name) if name not in environment.tests and name not in native.TESTS:
                yield Use("test", name, node.lineno)
            case nodes.Import() | nodes.FromImport() | nodes.Include() | nodes.Extends():
                if isinstance(node.template, nodes.Const):
                    yield Use("import", str(node.template.value), node.lineno)


def _is_runner_call(callee: nodes.Node) -> bool:
    match callee:
        case nodes.Getitem(node=nodes.Name(name="salt"), arg=nodes.Const(value="saltutil.runner")):
            return True
        case nodes.Getattr(node=nodes.Getattr(node=nodes.Name(name="salt"), attr="saltutil"), attr="runner"):
            return True
    return False
