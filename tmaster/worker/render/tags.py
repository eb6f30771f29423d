"""Salt's Jinja tags: `import_yaml`, `load_yaml` and their kin for JSON and text, and `profile`."""

from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser


class SaltTags(Extension):
    tags = {f"{verb}_{format}" for verb in ("load", "import") for format in ("yaml", "json", "text")} | {"profile"}

    def parse(self, parser: Parser) -> nodes.Node | list[nodes.Node]:
        line = parser.stream.current.lineno
        verb, _, format = parser.stream.current.value.partition("_")
        if verb == "import":
            module = parser.parse_import()
            loaded = _through(format, nodes.Name(module.target, "load"))
            return [module, nodes.Assign(nodes.Name(module.target, "store"), loaded).set_lineno(line)]
        parser.stream.skip()
        parser.stream.expect("name:as")
        if verb == "profile":
            parser.parse_expression()  # Its label. Nothing is timed.
            return parser.parse_statements(("name:endprofile",), drop_needle=True)
        target = parser.parse_assign_target()
        body = parser.parse_statements(("name:endload",), drop_needle=True)
        return nodes.AssignBlock(target, _through(format, None), body).set_lineno(line)


def _through(format: str, value: nodes.Expr | None) -> nodes.Filter:
    return nodes.Filter(value, f"load_{format}", [], [], None, None)
