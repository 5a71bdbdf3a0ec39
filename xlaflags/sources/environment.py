"""Flags in environment variables: reading ours, and handing flags to another process."""

import json
import os

from xlaflags.errors import FlagError
from xlaflags.options import DebugOptions, values
from xlaflags.sources.argv import COMMAND_LINE
from xlaflags.sources.text import parse

CONFIG = "XLAFLAGS_CONFIG"
CARRIED = "XLAFLAGS_FLAGS"
"""Holds, as JSON, the flags that XLA cannot take or carry out, or that outrank XLA_FLAGS."""


def read() -> DebugOptions:
    return parse(os.environ.get("XLA_FLAGS", ""), origin="XLA_FLAGS") | carried()


def carried() -> DebugOptions:
    if not (text := os.environ.get(CARRIED)):
        return DebugOptions()
    try:
        return DebugOptions.from_records(json.loads(text))
    except (ValueError, TypeError, LookupError) as problem:
        message = (
            f"this variable is written by `xlaflags exec` and is not valid ({problem}). Unset it."
        )
        raise FlagError(message, origin=CARRIED) from None


def variables(options: DebugOptions, carry_all: bool = False) -> dict[str, str]:
    """The variables under which a new process gets these flags, in place of the present ones.

    Those from a command line, or all with `carry_all`, keep their origins and outrank later edits
    of XLA_FLAGS, which many scripts overwrite.
    """
    for_xla, for_us = [], []
    result: dict[str, str] = {}
    for setting in options.settings:
        flag = setting.flag
        if flag.variable not in ("XLA_FLAGS", None):
            present = result.get(flag.variable, os.environ.get(flag.variable, "")).split(" ")
            others = [word for word in present if word and word.split("=")[0] != f"--{flag.name}"]
            result[flag.variable] = " ".join([*others, values.spell(setting)])
            continue
        takeable = values.xla_reads_back(setting)
        # XLA cannot be told to clear a list that it only appends to.
        clears = flag.combine in ("append", "merge") and setting.value.clear
        if takeable:
            for_xla.append(setting)
        if carry_all or setting.origin == COMMAND_LINE or flag.service or clears or not takeable:
            for_us.append(setting)
    # Even an empty list wakes our plugin, which keeps hosts' dumps apart and out of JAX's cache.
    needs_us = for_us or any(setting.flag.is_diagnostic for setting in for_xla)
    records = json.dumps(DebugOptions.of(for_us).to_records()) if needs_us else ""
    return result | {"XLA_FLAGS": str(DebugOptions.of(for_xla)), CARRIED: records}


def update(changes: dict[str, str]) -> None:
    """Set these variables in this process; an empty one is unset."""
    for name, value in changes.items():
        if value:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)


def for_child(
    options: DebugOptions, config: str | None = None, carry_all: bool = False
) -> dict[str, str]:
    """A whole environment for a child process that is to run under these flags."""
    changes = variables(options, carry_all) | {CONFIG: os.path.abspath(config) if config else ""}
    kept = {name: value for name, value in os.environ.items() if name not in changes}
    return kept | {name: value for name, value in changes.items() if value}
