"""Flags in environment variables: reading ours, and handing flags to another process."""

import json
import os
from collections.abc import Mapping

from xlaflags.errors import FlagError
from xlaflags.options import DebugOptions, values
from xlaflags.sources.text import parse

CONFIG = "XLAFLAGS_CONFIG"
CARRIED = "XLAFLAGS_FLAGS"
"""Holds, as JSON, the flags that XLA cannot take or does not carry out."""


def read(environment: Mapping[str, str] = os.environ) -> DebugOptions:
    return parse(environment.get("XLA_FLAGS", ""), origin="XLA_FLAGS") | carried(environment)


def carried(environment: Mapping[str, str] = os.environ) -> DebugOptions:
    if not (text := environment.get(CARRIED)):
        return DebugOptions()
    try:
        return DebugOptions.from_records(json.loads(text))
    except (ValueError, TypeError, LookupError) as problem:
        message = f"this variable is written by `xlaflags exec` and is not valid ({problem}). Unset it."
        raise FlagError(message, origin=CARRIED) from None


def variables(options: DebugOptions, environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables under which a new process gets these flags, in place of the present ones."""
    for_xla, for_us, result = [], [], {}
    for setting in options.settings:
        flag = setting.flag
        if flag.variable not in ("XLA_FLAGS", None):
            present = result.get(flag.variable, environment.get(flag.variable, "")).split(" ")
            others = [word for word in present if word and word.split("=")[0] != f"--{flag.name}"]
            result[flag.variable] = " ".join([*others, values.spell(setting)])
            continue
        takeable = values.xla_reads_back(setting)
        # XLA cannot be told to clear a list that it only appends to.
        clears = flag.combine in ("append", "merge") and setting.value.clear
        if takeable:
            for_xla.append(setting)
        if flag.service or clears or not takeable:
            for_us.append(setting)
    records = json.dumps(DebugOptions.of(for_us).to_records()) if for_us else ""
    return result | {"XLA_FLAGS": str(DebugOptions.of(for_xla)), CARRIED: records}


def for_child(options: DebugOptions, config: str | None = None) -> dict[str, str]:
    """A whole environment for a child process that is to run under these flags."""
    changes = variables(options) | {CONFIG: os.path.abspath(config) if config else ""}
    kept = {name: value for name, value in os.environ.items() if name not in changes}
    return kept | {name: value for name, value in changes.items() if value}
