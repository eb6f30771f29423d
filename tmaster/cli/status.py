"""`tmaster status`"""

import argparse
from collections.abc import Mapping
from typing import Any

from . import exits
from .output.printer import print_value
from .output.text import span
from .session import add_common_flags, connect
from .terminal import Terminal, clean

_IN_THE_HEADLINES = ("keys", "minions_connected", "start_time_seconds")
_MOST_PARTS = 6


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Readings of zero are left out; --out json has them all."
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    status = connect(args, terminal).runner("master.status")
    if args.out:
        print_value(terminal, status, args.out)
        return exits.OK
    title = f"tmaster {status['version']} on {status['id']}, up {span(status['uptime_seconds'])}"
    sections = {
        title: _headlines(status),
        "Now": _readings({name: value for name, value in status["now"].items() if name not in _IN_THE_HEADLINES}),
        "Since the start": _readings(status["since_start"]),
    }
    margin = max(len(label) for rows in sections.values() for label in rows) + 2
    blocks = (
        "\n".join(
            [
                terminal.paint(clean(heading), "bold"),
                *(
                    f"  {terminal.paint(clean(label).ljust(margin), 'cyan')}{clean(text)}"
                    for label, text in rows.items()
                ),
            ]
        )
        for heading, rows in sections.items()
        if rows
    )
    terminal.print("\n\n".join(blocks))
    return exits.OK


def _headlines(status: Mapping[str, Any]) -> dict[str, str]:
    now, rotation = status["now"], status["rotation"]
    return {
        "minions": f"{now['minions_connected']:,} connected",
        "keys": _parts(now["keys"]) or "none",
        "key rotation": f"{rotation['phase']}; the key is {span(rotation['key_age_seconds'])} old",
        **{
            transport: f"requests on port {ports['ret_port']}, publishes on {ports['publish_port']}"
            for transport, ports in status["listeners"].items()
        },
    }


def _readings(readings: Mapping[str, Any]) -> dict[str, str]:
    shown = {
        name.replace("_", " "): _parts(value) if isinstance(value, dict) else value and _number(value)
        for name, value in readings.items()
    }
    return {label: text for label, text in shown.items() if text}


def _parts(values: Mapping[str, float]) -> str:
    largest = sorted((name for name in values if values[name]), key=lambda name: -values[name])
    parts = [f"{_number(values[name])} {name}" for name in largest[:_MOST_PARTS]]
    if rest := sum(values[name] for name in largest[_MOST_PARTS:]):
        parts.append(f"{_number(rest)} other")
    return ", ".join(parts)


def _number(value: float) -> str:
    return f"{value:,.3f}".rstrip("0").rstrip(".")
