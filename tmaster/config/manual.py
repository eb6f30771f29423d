"""Writes the tables of `docs/configuration.md` from the options' declarations. `make docs` runs it."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from .catalogue import Effect, read_catalogue
from .model import declared_options, sections
from .schema import Option, options_of

MARKER = "<!-- `make docs` writes the rest of this page. -->"


def tables() -> str:
    return "\n".join([*_honoured(), *_not_honoured()]) + "\n"


def _honoured() -> Iterator[str]:
    # Two sections may read one option. The later one describes it.
    described = {option.path: section for _, section in sections() for _, option in options_of(section)}
    for _, section in sections():
        if options := [option for _, option in options_of(section) if described[option.path] is section]:
            yield f"\n## {str(section.__doc__).splitlines()[0].rstrip('.')}\n"
            yield "| Option | Default | Reload | Meaning |\n|---|---|---|---|"
            yield from map(_row, options)


def _row(option: Option) -> str:
    default = option.default if isinstance(option.default, str) and option.default else json.dumps(option.default)
    cells = (f"`{'.'.join(option.path)}`", f"`{default}`", "yes" if option.live else "", option.doc)
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _not_honoured() -> Iterator[str]:
    declared = {path[0] for path in declared_options()}
    effects = read_catalogue().effects
    yield "\n## Salt options that tmaster does not honour\n"
    yield "| With a value other than Salt's default | Options |\n|---|---|"
    for effect, result in (
        (Effect.REFUSES, "The master does not start"),
        (Effect.WARNS, "A warning names it"),
        (Effect.NEEDLESS, "It makes no difference. `tmaster check` and the log at `info` name it."),
    ):
        names = sorted(name for name in effects.keys() - declared if effects[name] is effect)
        yield f"| {result} | {', '.join(f'`{name}`' for name in names)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if the page is out of date")
    arguments = parser.parse_args()
    old = arguments.page.read_text(encoding="utf-8")
    new = f"{old.partition(MARKER)[0]}{MARKER}\n{tables()}"
    if not arguments.check:
        arguments.page.write_text(new, encoding="utf-8")
    elif new != old:
        sys.exit(f"{arguments.page} is out of date: run `make docs`")


if __name__ == "__main__":
    main()
