"""What a process and all its descendants use, read from /proc."""

import contextlib
import os
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

_TICKS = os.sysconf("SC_CLK_TCK")
_GONE = (OSError, IndexError)


@dataclass(frozen=True)
class Footprint:
    pss_mb: float
    descriptors: int
    threads: int
    processes: int


def family(root: int) -> list[int]:
    children = defaultdict(list)
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(*_GONE):
            children[int(_stat(int(name))[1])].append(int(name))
    found = [root]
    for pid in found:
        found += children[pid]
    return found


def cpu_seconds(root: int) -> float:
    """User and system time of every thread, with that of the children that have ended."""
    total = 0.0
    for pid in family(root):
        with contextlib.suppress(*_GONE):
            total += _own_seconds(pid) + sum(map(int, _stat(pid)[13:15])) / _TICKS
    return total


def cpu_parts(root: int) -> dict[str, float]:
    """The same seconds, by who spent them."""
    total, own = cpu_seconds(root), _own_seconds(root)
    main = int(Path(f"/proc/{root}/schedstat").read_text().split()[0]) / 1e9
    return {"main thread": main, "other threads": own - main, "other processes": total - own}


def footprint(root: int) -> Footprint:
    megabytes, descriptors, threads = 0.0, 0, 0
    pids = family(root)
    for pid in pids:
        with contextlib.suppress(*_GONE):
            megabytes += pss_mb(pid)
            descriptors += len(os.listdir(f"/proc/{pid}/fd"))
            threads += int(_stat(pid)[17])
    return Footprint(megabytes, descriptors, threads, len(pids))


def pss_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) / 1024


def _stat(pid: int) -> list[bytes]:
    """The fields after the name, which may hold anything."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read(2048).rpartition(b")")[2].split()


def _own_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)  # The clock of clock_getcpuclockid: nanoseconds, where stat has ticks.
