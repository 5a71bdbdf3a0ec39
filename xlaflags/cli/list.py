"""List the flags of the installed jaxlib.

example:
  xlaflags list dump
"""

import argparse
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
    flags = [
        flag
        for name, flag in sorted(registry.flags.items())
        if all(w.lower() in f"{name} {registry.describe(name)}".lower() for w in arguments.words)
    ]
    if arguments.json:
        entries = [entry(flag, registry) for flag in flags]
        output.print_json({"jaxlib": registry.version, "flags": entries})
        return 0
    for flag in flags:
        print(f"--{flag.name} ({flag.kind}{default_note(flag)})")
        idle = " It does nothing in this release." if flag.inert else ""
        if description := (registry.describe(flag.name) + idle).strip():
            print(f"    {description}")
    if not flags:
        words = " ".join(arguments.words)
        output.say(f"No flag mentions {words}. `xlaflags explain FLAG` also knows removed flags.")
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


def default_note(flag: Flag) -> str:
    return flag.spelt_default and f", default {flag.spelt_default}"
