"""Writes tuned flags into a config file, and leaves the rest of it as it was."""

import os
import re

import tomlkit

from xlaflags import files
from xlaflags.errors import FlagError
from xlaflags.experiments.tuning import Tuning
from xlaflags.options import DebugOptions
from xlaflags.registry import installed
from xlaflags.sources import config_file


def exact_pattern(name: str) -> str:
    return "^" + re.sub(r"[^\w-]", lambda found: re.escape(found[0]), name) + "$"


def write(path: str, tuning: Tuning, *, extend: bool = False) -> None:
    """Add or update the rule for this module and platform. With no win, only make sure of the file.

    `extend` keeps the rule's flags beneath the new ones: they were part of the baseline.
    Otherwise only flags that an earlier `tune` wrote are replaced; a rule that a person wrote stays.
    """
    text = files.read_text(path, config_file.MAX_BYTES, FlagError) if os.path.exists(path) else ""
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    rules = document.get("rule") or tomlkit.aot()
    pattern = exact_pattern(tuning.name)
    same = (r for r in rules if (r["module"], r.get("platform")) == (pattern, tuning.platform))
    rule = next((r for r in same if "measured_on" in r), None)
    options = tuning.options
    if rule is not None and extend:
        options = DebugOptions.from_mapping(rule["flags"].unwrap(), path) | options
    entries = {
        "module": pattern,
        "platform": tuning.platform,
        "flags": _inline(options.to_dict()),
        "measured_on": _inline({"jaxlib": installed().version, "device": tuning.device}),
    }
    if tuning.options and rule is not None:
        rule.update(entries)
    elif tuning.options:
        table = tomlkit.table() if isinstance(rules, tomlkit.items.AoT) else tomlkit.inline_table()
        table.update(entries)
        rules.append(table)
        if len(rules) == 1:
            document.pop("rule", None)
            document["rule"] = rules
    updated = tomlkit.dumps(document)
    files.write(path, updated.replace("\n", "\r\n") if "\r\n" in text else updated)


def _inline(mapping: dict[str, object]) -> tomlkit.items.InlineTable:
    table = tomlkit.inline_table()
    table.update(
        {
            key: _inline(value) if isinstance(value, dict) else value
            for key, value in mapping.items()
        }
    )
    return table
