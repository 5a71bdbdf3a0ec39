"""Tell all that is known about one flag, including one that has been removed.

example:
  xlaflags explain xla_gpu_graph_level
"""

import argparse
from collections.abc import Iterator
from typing import Any

from xlaflags.cli import output
from xlaflags.cli.list import entry, shown
from xlaflags.diagnostics import units
from xlaflags.errors import FlagError
from xlaflags.options.settle import unknown_flag
from xlaflags.registry import history, installed
from xlaflags.registry.catalogue import data

_REPEATS = {
    "replace": "the last value wins",
    "append": "items are added",
    "edit": "plain items replace the list; +item and -item edit it",
    "merge": "keys are merged",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("flag", metavar="FLAG")
    output.add_json(parser)


def main(arguments: argparse.Namespace) -> int:
    name, registry = arguments.flag.split("=")[0].lower().replace("-", "_"), installed()
    if not name.startswith("xla_") and f"xla_{name}" in registry.flags:
        name = f"xla_{name}"
    flag, migration, past = registry.find(name), data("migrations").get(name), list(_history(name))
    if not (flag or migration or past):
        raise FlagError(unknown_flag(name, registry).message, flag=name)
    document = {
        "name": name,
        "jaxlib": registry.version,
        "description": registry.describe(name),
        "flag": entry(flag, registry) if flag and name in registry.flags else None,
        "needs": data("curated")["needs"].get(name, []),
        "history": past,
        "migration": migration,
    }
    if arguments.json:
        output.print_json(document)
        return 0
    rows = list(_rows(document, flag.variable if flag else None))
    print(
        "\n".join(
            [
                f"--{name}",
                *(
                    f"  {line}"
                    for line in filter(None, [document["description"], *units.table(rows)])
                ),
            ]
        )
    )
    return 0


def _history(name: str) -> Iterator[dict[str, str]]:
    before = None
    for release, flag in history.timeline(name):
        if flag is None or before is None:
            came = "present" if release == history.releases()[0] else "added"
            yield {
                "release": release,
                "change": f"{came}, default {shown(flag.default)}" if flag else "removed",
            }
        elif change := history.difference(before, flag):
            yield {"release": release, "change": change}
        before = flag


def _rows(document: dict[str, Any], variable: str | None) -> Iterator[list[str]]:
    if facts := document["flag"]:
        acts = (
            "carried out by xlaflags"
            if facts["service"]
            else "at start-up only"
            if facts["startup"]
            else "on each compilation"
        )
        yield ["type", facts["type"]]
        yield ["default", shown(facts["default"])]
        yield from [["values", ", ".join(facts["values"])]] * bool(facts["values"])
        yield ["repeated", _REPEATS[facts["repeat"]]]
        yield ["platform", facts["platform"]]
        yield ["acts", f"not at all in jaxlib {document['jaxlib']}" if facts["inert"] else acts]
        yield from [["field", facts["field"]]] * bool(facts["field"])
        yield from [
            ["XLA_FLAGS", "cannot take it; use `xlaflags exec`, override() or a config file"]
        ] * (not variable)
    elif variable:
        yield ["variable", f"{variable}; it cannot be verified against jaxlib"]
    else:
        yield ["status", f"not in jaxlib {document['jaxlib']}"]
    yield from [["needs", " or ".join(f"--{need}" for need in document["needs"])]] * bool(
        document["needs"]
    )
    yield from ([step["release"], step["change"]] for step in document["history"])
    if migration := document["migration"]:
        yield ["note", migration["note"]]
        replacements = migration.get("values", {}) | (
            {"VALUE": migration["replace"]} if "replace" in migration else {}
        )
        for value, flags in replacements.items():
            yield [
                f"={value}",
                f"is now {flags.replace('{value}', 'VALUE')}" if flags else "can be deleted",
            ]
        yield [
            "source",
            migration["source"] + " (the mapping is inferred)" * migration.get("inferred", False),
        ]
