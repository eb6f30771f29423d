"""Salt's flags for the kind of a target."""

import argparse
from typing import Any

from tmaster.client import Client
from tmaster.sansio.arguments import listed_ids

_KINDS = (
    ("-E", "--pcre", "a regular expression on ids"),
    ("-L", "--list", "ids, divided by commas or spaces"),
    ("-G", "--grain", "a grain and a glob: os:Deb*"),
    ("-P", "--grain-pcre", "a grain and a regular expression"),
    ("-I", "--pillar", "a pillar key and a glob"),
    ("-J", "--pillar-pcre", "a pillar key and a regular expression"),
    ("-S", "--ipcidr", "an address or a subnet"),
    ("-C", "--compound", "several kinds at once: 'web* and G@os:Debian'"),
    ("-N", "--nodegroup", "the name of a node group"),
)


def add_target_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("kind of target (without a flag, a glob on ids)")
    kinds = group.add_mutually_exclusive_group()
    for short, long, meaning in _KINDS:
        kind = long[2:].replace("-", "_")
        kinds.add_argument(short, long, dest="kind", action="store_const", const=kind, default="glob", help=meaning)
    group.add_argument(
        "--delimiter", default=":", metavar="TEXT", help="between the levels of a grain or pillar key (:)"
    )


def target_of(args: argparse.Namespace) -> str | list[str]:
    target: str = args.target
    return listed_ids(target) if args.kind == "list" else target


def preview(client: Client, args: argparse.Namespace) -> dict[str, Any]:
    """`minions`, `missing` and `connected`, as the master sees them now."""
    found: dict[str, Any] = client.runner(
        "master.preview", tgt=target_of(args), tgt_type=args.kind, delimiter=args.delimiter
    )
    return found
