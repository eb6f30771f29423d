"""Starts tmaster and a stock minion in a temporary folder, enrols the minion, applies a state, and cleans up."""

import shlex
import signal
import sys

from suites.harness import READY, Failure, Lab, Site, equal, write_tree
from suites.harness.lab import Options
from suites.harness.master import TMASTER
from suites.harness.orphans import adopt_orphans
from suites.harness.stock import LINES, install_salt

STATE = """\
{{ pillar.folder }}/greeting.txt:
  file.managed:
    - contents: Hello from {{ grains.id }}
"""


def demonstrate(lab: Lab) -> None:
    site = Site(lab)

    def run(*args: str) -> str:
        command = lab.spawn(["tmaster", *args, "-c", site.master.config_dir], as_caller=True)
        return command.finish(lab.options.patience).expect().output.rstrip()

    def tmaster(*args: str) -> None:
        print(f"\n$ tmaster {shlex.join(args)}", flush=True)
        print(run(*args), flush=True)

    write_tree(site.master.states, {"greeting.sls": STATE})
    write_tree(site.master.pillars, {"top.sls": "base: {'*': [demo]}", "demo.sls": f"folder: {lab.dir}"})
    print(f"Starting tmaster and a Salt {lab.line} minion in {lab.dir}", flush=True)
    site.master.start()
    minion = site.minion("demo")
    site.launch(minion)
    site.wait_for_key("demo", "pending")
    tmaster("key", "list")
    tmaster("key", "accept", "demo", "--yes")
    minion.wait_for_log(READY)
    lab.eventually(lambda: run("run", "demo", "test.ping"))
    tmaster("run", "demo", "test.ping")
    tmaster("run", "demo", "state.apply", "greeting", "--timeout", "90")
    equal((lab.dir / "greeting.txt").read_text(), "Hello from demo\n", "greeting.txt")
    site.master.stop()


def main() -> None:
    print("Installing stock Salt apart from tmaster, unless it is there already", flush=True)
    peers = install_salt(LINES[-1])
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    lab = Lab(Options(peers, TMASTER, LINES[-1], "zeromq", patience=120, keep=False))
    try:
        demonstrate(lab)
    except Failure as failure:
        sys.exit("\n".join([f"The demo failed: {failure}", *(line for one in lab.watched for line in one.log_tail())]))
    finally:
        lab.close()
    print(f"\nBoth are stopped, and {lab.dir} is removed. Stock Salt stays in {peers} for next time.")


main()
