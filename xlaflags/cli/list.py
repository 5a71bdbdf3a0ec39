"""List the flags of the installed jaxlib.

example:
  xlaflags list dump
"""

import argparse
import json
from typing import Any

from xlaflags.cli import output
from xlaflags.registry import Flag, Registry, history


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="WORD",
        help="only flags with these in their name or description",
    )
    parser.add_argument("--jaxlib", metavar="VERSION", help="list those of this release instead")
    output.add_json(parser)


def main(arguments: argparse.Namespace) -> int:
    registry = history.registry_of(arguments.jaxlib)
    entries = [entry(flag, registry) for _, flag in sorted(registry.flags.items())]
    entries = [
        e
        for e in entries
        if all(w.lower() in f"{e['name']} {e['description']}".lower() for w in arguments.words)
    ]
    if arguments.json:
        output.print_json({"jaxlib": registry.version, "flags": entries})
        return 0
    for found in entries:
        print(f"--{found['name']} ({found['type']}, default {shown(found['default'])})")
        if (
            description := found["description"]
            + " It does nothing in this release." * found["inert"]
        ):
            print(f"    {description.strip()}")
    if not entries:
        output.say(
            f"No flag mentions {' '.join(arguments.words)}. `xlaflags explain FLAG` also knows removed flags."
        )
    return 0


def entry(flag: Flag, registry: Registry) -> dict[str, Any]:
    return {
        "name": flag.name,
        "type": flag.kind,
        "default": flag.default,
        "values": [flag.words.get(choice, choice) for choice in flag.choices],
        "field": flag.field,
        "repeat": flag.combine,
        "platform": flag.platform,
        "startup": flag.startup,
        "inert": flag.inert,
        "service": flag.service,
        "variable": flag.variable,
        "description": registry.describe(flag.name),
    }


def shown(default: object) -> str:
    return json.dumps(default)
