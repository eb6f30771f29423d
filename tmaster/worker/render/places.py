"""Where in a file a rendered value was written. It is asked only for a message, so renders need not keep track."""

import contextlib
import re
from typing import Any

from tmaster.sansio.salt_yaml import Where, YamlError, load_yaml

from .errors import RenderError
from .sources import SourceFile

_STATEMENT_LINE = re.compile(r"^[ \t]*\{[%#].*", re.MULTILINE)
_CONTENT_LINE = re.compile(r"^(?!---\s*$)[ \t]*[^\s#]", re.MULTILINE)


def mistake(cause: str, source: SourceFile, *where: Any) -> RenderError:
    """`where` is the keys and positions that lead to the value. The line is known unless a template made it."""
    text = _STATEMENT_LINE.sub("", source.text)
    lines: dict[Where, int] = {}
    if where:
        with contextlib.suppress(YamlError):
            load_yaml(text, lines)
    elif first := _CONTENT_LINE.search(text):
        lines[()] = text.count("\n", 0, first.start()) + 1
    return RenderError(cause, lines.get(where), file=source.path)
