"""Whether a file that needs no rendering has the form that its use asks for."""

from collections.abc import Iterator
from typing import Any

from tmaster.automation.reactor.actions import BadReaction, actions_of
from tmaster.worker.render import sls, top
from tmaster.worker.render.errors import RenderError
from tmaster.worker.render.places import mistake
from tmaster.worker.render.sources import SourceFile

from .report import Severity

Findings = Iterator[tuple[Severity, RenderError]]


def top_file(source: SourceFile, content: Any) -> Findings:
    doubts: list[RenderError] = []
    try:
        top.top_includes(source, top.as_top(source, content))
        top.Top().add(source, content, doubts.append)
    except RenderError as error:
        yield Severity.BROKEN, error
    yield from ((Severity.WARNING, doubt) for doubt in doubts)


def pillar_file(source: SourceFile, content: Any) -> Findings:
    if not isinstance(content, dict):
        yield Severity.WARNING, mistake("it is not a map, and no file imports it by name", source)
    elif content.get("include") is not None and (where := sls.bad_include(content["include"])):
        yield Severity.BROKEN, mistake("`include` must be a list of names", source, *where)


def reaction_file(source: SourceFile, content: Any) -> Findings:
    if not isinstance(content, dict):
        yield Severity.BROKEN, mistake("a reaction file must be a map", source)
        return
    for id, body in content.items():
        try:
            actions_of(source.path, str(id), body)
        except BadReaction as error:
            yield Severity.BROKEN, mistake(str(error), source, id)
