"""The candidates that `tune` tries."""

import re
import tomllib
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any, NamedTuple

from xlaflags import files
from xlaflags.errors import FlagError
from xlaflags.options import DebugOptions
from xlaflags.registry import installed
from xlaflags.sources import text

_KINDS = ("runtime", "exact", "inexact", "compile")
_OURS = tomllib.loads(Path(__file__).with_name("space.toml").read_text(encoding="utf-8"))


class Move(NamedTuple):
    options: DebugOptions
    may_act_at_run_time: bool = False


def is_needed(pass_name: str) -> bool:
    return bool(re.search(_OURS["passes"]["needed"], pass_name, re.IGNORECASE))


def without_passes(names: Iterable[str], origin: str) -> DebugOptions:
    return text.parse([f"--xla_disable_hlo_passes={name}" for name in names], origin=origin)


def moves(
    platform: str, opcodes: Set[str], objective: str, inexact: bool, path: str | None
) -> list[Move]:
    """Those of the user's file, then ours."""
    kinds = ["compile"] * (objective == "compile") + ["exact", "runtime"] + ["inexact"] * inexact
    theirs = read(path).get(platform, {}) if path else {}
    found = [
        Move(text.parse(flags, origin=str(path)), kind == "runtime")
        for kind in kinds
        for flags in theirs.get(kind, ())
    ]
    for kind in kinds:
        for flags in _OURS.get(platform, {}).get(kind, ()):
            items = text.read(flags, "tune", installed())
            needs = (ops for word, ops in _OURS["relevant"].items() if word in flags)
            if not any(item.findings for item in items) and not any(map(opcodes.isdisjoint, needs)):
                found.append(Move(text.options_of(items), kind == "runtime"))
    return found


def read(path: str) -> dict[str, Any]:
    from pydantic import TypeAdapter, ValidationError

    try:
        document = tomllib.loads(files.read_text(path, 1 << 20, FlagError))
        space = TypeAdapter(dict[str, dict[str, list[str]]]).validate_python(document)
    except (tomllib.TOMLDecodeError, ValidationError, RecursionError) as problem:
        raise FlagError(
            f"not a search space: {problem}".split("\n    For further")[0], origin=path
        ) from None
    for platform, section in space.items():
        if platform not in ("cpu", "gpu", "tpu") or not set(section) <= set(_KINDS):
            message = (
                f"[{platform}] must be cpu, gpu or tpu, and may hold the lists {', '.join(_KINDS)}."
            )
            raise FlagError(message, origin=path)
    return space
