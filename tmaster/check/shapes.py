"""Whether a file that needs no rendering has the form that its use asks for."""

from collections.abc import Iterator
from typing import Any

from tmaster.reactions.actions import BadReaction, actions_of
from tmaster.render import sls, top
from tmaster.render.errors import RenderError
from tmaster.render.places import mistake
from tmaster.render.sources import Source

from .report import Verdict

Findings = Iterator[tuple[Verdict, RenderError]]


def top_file(source: Source, content: Any) -> Findings:
    doubts: list[RenderError] = []
    try:
        top.top_includes(source, top.as_top(source, content))
        top.Top().add(source, content, doubts.append)
    except RenderError as error:
        yield Verdict.BROKEN, error
    yield from ((Verdict.WARNING, doubt) for doubt in doubts)


def pillar_file(source: Source, content: Any) -> Findings:
    if not isinstance(content, dict):
        yield Verdict.WARNING, mistake("it is not a map, and no file imports it by name", source)
    elif content.get("include") is not None and (where := sls.bad_include(content["include"])):
        yield Verdict.BROKEN, mistake("`include` must be a list of names", source, *where)


def reaction_file(source: Source, content: Any) -> Findings:
    if not isinstance(content, dict):
        yield Verdict.BROKEN, mistake("a reaction file must be a map", source)
        return
    for id, body in content.items():
        try:
            actions_of(source.path, str(id), body)
        except BadReaction as error:
            yield Verdict.BROKEN, mistake(str(error), source, id)
