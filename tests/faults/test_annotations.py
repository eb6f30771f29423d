import ast
import re
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

import tmaster

BUILT_IN_METHOD = re.compile(r"def (list|dict|set|tuple|type|bytes|str|int)\(")


def shadowed(source):
    """Lines on which a method's annotation names another method of its class."""
    for group in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ClassDef)):
        methods = [node for node in group.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        names = {method.name for method in methods}
        for part in (part for method in methods for part in (method.args, method.returns) if part):
            yield from (node.lineno for node in ast.walk(part) if isinstance(node, ast.Name) and node.id in names)


class LazyAnnotationTests(SynchronousTestCase):
    """Python 3.14 evaluates annotations after the class is made, when `list` there means the method."""

    def test_no_method_hides_a_type(self):
        self.assertEqual(list(shadowed("class A:\n  def list(self) -> list[int]: ...")), [2])
        for file in Path(tmaster.__file__).parent.rglob("*.py"):
            if BUILT_IN_METHOD.search(source := file.read_text()):
                self.assertEqual(list(shadowed(source)), [], file)
