"""What the simulated site has: grains, pillar, files and the result of a highstate."""

import hashlib
import random
from functools import cache
from pathlib import Path
from typing import Any

from tmaster.sansio.wire.codec import pack

PILLAR_FILES = 10
SMALL_FILE, LARGE_FILE = "app/small.conf", "app/large.bin"
SMALL_FILES = [SMALL_FILE, *(f"app/small{number}.conf" for number in range(199))]
_FILE_BYTES = dict.fromkeys(SMALL_FILES, 2000) | {LARGE_FILE: 20_000_000}
HIGHSTATE_BYTES = 50_000

_ROLES = ("web", "db", "cache", "queue", "proxy")
_SYSTEMS = (("Debian", "Debian", "12"), ("Ubuntu", "Debian", "24.04"), ("Rocky", "RedHat", "9.4"))
_CPU_FLAGS = [f"flag{number}" for number in range(100)]
_OTHER_GRAINS = {f"fact_{number}": f"a value that a real host reports, {number}" for number in range(40)}

# Each file renders differently for each minion, which is the worst case for a cache.
_PILLAR_FILE = """\
{%- set debian = grains['os_family'] == 'Debian' %}
NAME:
  host: {{ grains['id'] }}
  listen: {{ grains['ipv4'][0] }}
  package: {{ 'NAME-server' if debian else 'NAMEd' }}
  workers: {{ grains['num_cpus'] * 2 }}
  memory_mb: {{ grains['mem_total'] // 4 }}
  {%- if grains['role'] == 'db' %}
  backup: true
  {%- else %}
  backup: false
  {%- endif %}
  paths:
    config: /etc/NAME/NAME.conf
    log: /var/log/NAME
  users:
  {%- for number in range(5) %}
    - name: {{ grains['role'] }}{{ number }}
      uid: {{ 1000 + number }}
  {%- endfor %}
"""


def grains_of(id: str, number: int) -> dict[str, Any]:
    os, family, release = _SYSTEMS[number % len(_SYSTEMS)]
    return {
        "id": id,
        "fqdn": f"{id}.example.org",
        "os": os,
        "os_family": family,
        "osrelease": release,
        "kernel": "Linux",
        "role": _ROLES[number % len(_ROLES)],
        "datacenter": f"dc{number % 7}",
        "ipv4": [f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}", "127.0.0.1"],
        "num_cpus": 2 << number % 4,
        "mem_total": 4096 << number % 3,
        "cpu_flags": _CPU_FLAGS,
        **_OTHER_GRAINS,
    }


def write_pillar(root: Path) -> None:
    names = [f"service{number}" for number in range(PILLAR_FILES)]
    (root / "top.sls").write_text("base:\n  '*':\n" + "".join(f"    - {name}\n" for name in names))
    for name in names:
        (root / f"{name}.sls").write_text(_PILLAR_FILE.replace("NAME", name))


def pillar_of(grains: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {
            "host": grains["id"],
            "listen": grains["ipv4"][0],
            "package": f"{name}-server" if grains["os_family"] == "Debian" else f"{name}d",
            "workers": grains["num_cpus"] * 2,
            "memory_mb": grains["mem_total"] // 4,
            "backup": grains["role"] == "db",
            "paths": {"config": f"/etc/{name}/{name}.conf", "log": f"/var/log/{name}"},
            "users": [{"name": f"{grains['role']}{number}", "uid": 1000 + number} for number in range(5)],
        }
        for name in (f"service{number}" for number in range(PILLAR_FILES))
    }


def write_files(root: Path) -> None:
    for path in _FILE_BYTES:
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_bytes(content_of(path))


@cache
def content_of(path: str) -> bytes:
    return random.Random(path).randbytes(_FILE_BYTES[path])


@cache
def hash_of(path: str) -> dict[str, str]:
    return {"hsum": hashlib.sha256(content_of(path)).hexdigest(), "hash_type": "sha256"}


@cache
def highstate() -> dict[str, Any]:
    states: dict[str, Any] = {}
    while len(pack(states)) < HIGHSTATE_BYTES:
        number = len(states)
        name = f"/etc/app/conf.d/part-{number}.conf"
        states[f"file_|-part-{number}_|-{name}_|-managed"] = {
            "name": name,
            "changes": {} if number % 10 else {"diff": "--- \n+++ \n@@ -1 +1 @@\n-workers 4\n+workers 8\n"},
            "result": True,
            "comment": f"File {name} is in the correct state",
            "__sls__": "app.config",
            "__run_num__": number,
            "start_time": "12:00:00.000000",
            "duration": 1.5 + number,
            "__id__": f"part-{number}",
        }
    return states
