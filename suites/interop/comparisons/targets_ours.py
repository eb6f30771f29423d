"""Prints each case in the file from targets_stock.py that tmaster decides otherwise. Runs under tmaster's Python."""

import ast
import sys
import warnings
from pathlib import Path

from tmaster.sansio.targeting import BadTarget, Target, matches


def main(file: str) -> None:
    warnings.simplefilter("ignore")
    for line in Path(file).read_text().splitlines():
        target, minion, expected = ast.literal_eval(line)
        try:
            verdict = matches(Target(*target), *minion)
        except BadTarget:
            verdict = False
        if verdict != expected:
            print(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
