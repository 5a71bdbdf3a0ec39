"""The candidates that `tune` tries."""

import functools
import operator
import re
import tomllib
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any, NamedTuple

from xlaflags import files
from xlaflags.errors import FlagError
from xlaflags.experiments.tune.plan import Plan
from xlaflags.files import StrPath
from xlaflags.options import DebugOptions
from xlaflags.options.setting import Change
from xlaflags.registry import installed, internals
from xlaflags.registry.flag import Flag
from xlaflags.sources import text

_KINDS = ("runtime", "exact", "inexact", "compile")
_OURS = tomllib.loads(Path(__file__).with_name("space.toml").read_text(encoding="utf-8"))


class Move(NamedTuple):
    """A move is some flags to try on top of the best so far."""

    options: DebugOptions
    may_act_at_run_time: bool = False
    is_long_shot: bool = False
    """Whether it waits until the passes have been tried."""


def is_needed(pass_name: str) -> bool:
    return bool(re.search(_OURS["passes"]["needed"], pass_name, re.IGNORECASE))


def only_tidies(pass_name: str) -> bool:
    return bool(re.search(_OURS["passes"]["tidying"], pass_name))


def without_passes(names: Iterable[str], origin: str) -> DebugOptions:
    return text.parse([f"--xla_disable_hlo_passes={name}" for name in names], origin=origin)


def combined(sets: Iterable[DebugOptions]) -> DebugOptions:
    return functools.reduce(operator.or_, sets, DebugOptions())


def parts(options: DebugOptions) -> list[DebugOptions]:
    """Each flag alone, and each item of a list or map that a flag only adds to."""
    settings = []
    for setting in options.settings:
        value = setting.value
        if isinstance(value, Change) and value == Change(value.add):
            settings += [setting._replace(value=Change((item,))) for item in value.add]
        else:
            settings.append(setting)
    return [DebugOptions.of([setting]) for setting in settings]


def is_idle(options: DebugOptions, beneath: DebugOptions) -> bool:
    return _agree(beneath | options, beneath, options)


def contradicts(options: DebugOptions, given: DebugOptions) -> bool:
    """Whether it matters which is on top. A rule lies beneath XLA_FLAGS, so it would lose."""
    return not _agree(given | options, options | given, options)


def _agree(first: DebugOptions, second: DebugOptions, names: Iterable[str]) -> bool:
    def value(options: DebugOptions, name: str) -> Any:
        plain = getattr(options, name)
        return set(plain) if isinstance(plain, tuple) else plain

    return all(value(first, name) == value(second, name) for name in names)


def exact_part(options: DebugOptions) -> DebugOptions:
    """A list flag has exact values too, so it is inexact only with an item that no exact one has."""

    def listed(kind: str) -> set[tuple[str, str]]:
        flags = " ".join(flags for section in _OURS.values() for flags in section.get(kind, ()))
        pairs = re.findall(r"--(\w+)=(\S*)", flags)
        return {(name, item.lstrip("+")) for name, value in pairs for item in value.split(",")}

    inexact = listed("inexact") - listed("exact") - listed("long_shots")

    def is_exact(flag: Flag) -> bool:
        value = str(getattr(options, flag.name)).lower()
        return not any(name == flag.name and item in value for name, item in inexact)

    return options.only(is_exact)


def moves(platform: str, opcodes: Set[str], plan: Plan) -> list[Move]:
    """Those of the user's file, then our first guesses, then what the installed jaxlib offers."""
    kinds = ["exact", "runtime"]
    if plan.counts_compiling:
        kinds.insert(0 if plan.is_about_compiling else len(kinds), "compile")
    kinds += ["inexact"] if plan.inexact else []
    theirs = read(plan.space).get(platform, {}) if plan.space else {}
    found = [Move(options, kind == "runtime") for kind in kinds for options in theirs.get(kind, ())]
    ours = _OURS.get(platform, {})
    listed = [(kind, flags) for kind in [*kinds, "long_shots"] for flags in ours.get(kind, ())]
    for kind, flags in [*listed, *(("derived", flags) for flags in _derived(ours.get("derived")))]:
        items = text.read(flags, "tune", installed())
        needs = (ops for word, ops in _OURS["relevant"].items() if word in flags.lower())
        if any(item.findings for item in items) or any(map(opcodes.isdisjoint, needs)):
            continue
        options = text.options_of(items)
        if kind != "derived" or exact_part(options) == options:
            found.append(Move(options, kind == "runtime", is_long_shot=kind not in kinds))
    return found


def _derived(rule: dict[str, str] | None) -> Iterator[str]:
    """Every other value of each flag and backend option that the rule takes."""
    if not rule:
        return
    for key in internals.option_keys():
        sizes = ("=4", "=256", "=65536") if re.search(rule["sizes"], key) else ("",)
        if not re.search(rule["never"], key):
            yield from (f"--xla_backend_extra_options={key}{size}" for size in sizes)
    for name, flag in installed().flags.items():
        if (
            flag.steers_code
            and flag.variable
            and not flag.startup
            and re.search(rule["flags"], name)
        ):
            others = (f"--{name}={value}" for value in _other_values(flag))
            yield from (flags for flags in others if not re.search(rule["never"], flags.lower()))


def _other_values(flag: Flag) -> list[object]:
    if flag.kind == "bool":
        return [str(not flag.default).lower()]
    if flag.kind == "int" and flag.default > 0:
        return [flag.default // 4, flag.default * 4]
    if flag.combine == "edit":
        return [("-" if item in flag.default else "+") + word for item, word in flag.words.items()]
    return list(flag.words.values()) if flag.kind == "enum" else []


def read(path: StrPath) -> dict[str, dict[str, list[DebugOptions]]]:
    """A user's space file: for each platform and kind, its candidates."""
    try:
        document = tomllib.loads(files.read_text(path, 1 << 20, FlagError))
    except (tomllib.TOMLDecodeError, RecursionError) as problem:
        message = f"this is not valid TOML: {problem}. Correct the file."
        raise FlagError(message, origin=str(path)) from None

    def candidates(platform: str, kind: str, entries: object) -> list[DebugOptions]:
        origin = f"{path} [{platform}] {kind}"
        if kind not in _KINDS:
            raise FlagError(f"unknown key. The keys are {', '.join(_KINDS)}.", origin=origin)
        if not isinstance(entries, list) or not all(isinstance(flags, str) for flags in entries):
            raise FlagError('write a list of flag strings, as in ["--xla_a=1"].', origin=origin)
        return [text.parse(flags, origin=origin) for flags in entries]

    for platform, section in document.items():
        if platform not in ("cpu", "gpu", "tpu") or not isinstance(section, dict):
            message = f"unknown key {platform}. Put candidates under [cpu], [gpu] or [tpu]."
            raise FlagError(message, origin=str(path))
    return {
        platform: {kind: candidates(platform, kind, entries) for kind, entries in section.items()}
        for platform, section in document.items()
    }
