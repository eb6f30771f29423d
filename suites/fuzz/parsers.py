"""Fuzzes the parsers with atheris, each in a process of its own. What must hold is in tests/guards/parsers.py.

An input that breaks a parser is saved in the temporary folder, and `--replay FILE` runs it again.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

from suites.harness.process import run
from suites.harness.stock import CHECKOUT


def fuzz(name: str, seconds: int, corpus: Path) -> None:
    import atheris

    with atheris.instrument_imports(include=["tmaster"]):
        from tests.guards.parsers import PARSERS

    warnings.simplefilter("ignore")  # Python's remarks on odd regular expressions.
    for number, seed in enumerate(PARSERS[name].seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=30", "-rss_limit_mb=1024"]
    findings = f"-artifact_prefix={tempfile.gettempdir()}/tmaster-{name}-"
    atheris.Setup([sys.argv[0], *limits, findings, str(corpus)], PARSERS[name].check)
    atheris.Fuzz()


def holds(name: str, seconds: int) -> bool:
    with tempfile.TemporaryDirectory() as corpus:
        command = [sys.executable, "-m", "suites.fuzz.parsers", name, f"--seconds={seconds}", "--corpus", corpus]
        done = run(*command, seconds=seconds + 600, cwd=CHECKOUT)
    lines = [line for line in (done.stderr + done.stdout).splitlines() if not line.startswith(("#", "INFO", '"'))]
    report = [f"FAIL {name}", *lines[-40:]] if done.status else [f"ok   {name}", *lines[-1:]]
    print("\n  ".join(report), flush=True)
    return not done.status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the parsers; all by default")
    parser.add_argument("--seconds", type=int, default=60, help="for each parser")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    parser.add_argument("--corpus", type=Path, help="fuzz one parser in this process, and keep its inputs here")
    options = parser.parse_args()
    if options.corpus:
        fuzz(options.names[0], options.seconds, options.corpus)
    from tests.guards.parsers import PARSERS

    if unknown := set(options.names) - PARSERS.keys():
        parser.error(f"there is no parser {unknown.pop()!r}; there are {', '.join(PARSERS)}")
    if options.replay:
        for name in options.names or PARSERS:
            PARSERS[name].check(options.replay.read_bytes())
        return 0
    return sum(not holds(name, options.seconds) for name in options.names or PARSERS)


if __name__ == "__main__":
    sys.exit(main())
