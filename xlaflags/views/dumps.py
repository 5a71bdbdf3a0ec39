"""Reads a dump folder: what it holds, and what each pass did."""

import codecs
import re
import zlib
from typing import Any, NamedTuple
lazy import gzip

lazy from google.protobuf.message import DecodeError

from xlaflags import files
from xlaflags.errors import ModuleError
from xlaflags.hlo.dump_folder import DumpedModule
lazy from xlaflags.hlo import capture
lazy from xlaflags.options.values import quoted
lazy from xlaflags.protos import MAX_MESSAGE_BYTES, xla
lazy from xlaflags.views import diffs

_INSTRUCTION = re.compile(rb"\n +(?:ROOT )?[%\w.-]+ = ")
_ALWAYS_WRITTEN = ("xla_cpu_enable_fast_min_max", "xla_detailed_logging")


def summary(dump: DumpedModule) -> dict[str, Any]:
    """Reads a handful of the module's files; most facts come from their names."""
    executions = dump.paths(r"(execution_\d+|snapshot)\..*")
    captured = dump.path("computation.hlo.pb") or min(executions, default=None)
    recorded = dump.path("debug_options")
    forms = ("txt", "hlo.pb", "hlo.pb.gz")
    before = dump.path(*(f"before_optimizations.{form}" for form in forms)) or captured
    after = max(dump.optimized(), key=lambda path: path.endswith(".txt"), default=None)
    stages = {"before_optimizations": before, "after_optimizations": after}
    reports = dump.paths(r".*memory-usage-report\.txt")
    used = re.search(rb"Total bytes[^:\n]*: (\d+)", _read(reports[0])) if reports else None
    return {
        "name": dump.name,
        "stem": dump.stem,
        "stages": [
            {"stage": stage, "path": path, "instructions": _count(path)}
            for stage, path in stages.items()
            if path
        ],
        "memory_bytes": int(used[1]) if used else None,
        "flags": _flags(_text(recorded)) if recorded else _captured_flags(captured),
        "passes": [change.name for change in changes(dump)],
        "executions": len(executions),
    }


class Change(NamedTuple):
    """A change is one run of a pass, with the files from before and after it."""

    name: str
    """Of the pass."""
    before: str | None
    after: str


def changes(dump: DumpedModule) -> list[Change]:
    """Each run of a pass that changed the module, with the files from before and after it."""
    steps = dump.passes()
    pipelines = {"pipeline-start", *(step.pipeline for step in steps)}
    # With the pass regex .*, XLA dumps only after a change. With another, it dumps around each match.
    recorded = dump.path("debug_options") if steps else None
    selective = recorded and not re.search(rb'xla_dump_hlo_pass_re: "\.\*"', _read(recorded))
    found = []
    for previous, step in zip([None, *steps], steps, strict=False):
        if step.after in pipelines:
            continue
        if selective and not (
            previous and previous.before == step.after and _read(previous.path) != _read(step.path)
        ):
            continue
        found.append(
            Change(
                step.after,
                previous.path if previous else dump.path("before_optimizations.txt"),
                step.path,
            )
        )
    return found


def pass_diff(dumps: list[DumpedModule], name: str) -> str:
    """What each run of a pass changed, ignoring renumbering."""
    runs = [run for dump in dumps for run in changes(dump)]
    if found := [_diff(run.before, run.after) for run in runs if run.name == name and run.before]:
        return "".join(found)
    known = ", ".join(dict.fromkeys(run.name for run in runs))
    advice = (
        f"These did: {known}." if known else "Dump with --xla_dump_hlo_pass_re=.* to see passes."
    )
    subject = dumps[0].name if len(dumps) == 1 else "any of these modules"
    raise ModuleError(f"no pass named {name!r} changed {subject}. {advice}")


def _diff(old_path: str, new_path: str) -> str:
    lines = diffs.changed_lines(_text(old_path), _text(new_path))
    body = lines or ["(it changed only names, order or metadata)"]
    return "\n".join([f"--- {old_path}", f"+++ {new_path}", *body, ""])


def _count(path: str) -> int | None:
    if path.endswith(".txt"):
        return len(_INSTRUCTION.findall(_read(path)))
    module = _module_in(path)
    return sum(len(c.instructions) for c in module.computations) if module else None


def _module_in(path: str) -> Any:
    """None if the file is damaged."""
    is_snapshot = not path.endswith((".hlo.pb", ".hlo.pb.gz"))
    message = xla.HloSnapshot if is_snapshot else xla.HloProto
    try:
        whole = message.FromString(
            gzip.decompress(_read(path)) if path[-3:] == ".gz" else _read(path)
        )
    except DecodeError, EOFError, OSError, zlib.error:
        return None
    return (whole.hlo if is_snapshot else whole).hlo_module


def _flags(text_proto: str) -> str:
    """Read as text, so that fields of any release are shown."""
    text = re.sub(r':? \{\s*key: "(.*)"\s*value: "(.*)"\s*\}', r': "\1=\2"', text_proto)
    values: dict[str, list[str]] = {}
    for name, value in re.findall(r'^(\w+): "?(.*?)"?\r?$', text, re.MULTILINE):
        plain = codecs.escape_decode(value.encode(), "ignore")[0] if "\\" in value else None
        values.setdefault(name, []).append(plain.decode(errors="replace") if plain else value)
    return " ".join(
        quoted(name, ",".join(items))
        for name, items in values.items()
        if name not in _ALWAYS_WRITTEN
    )


def _captured_flags(path: str | None) -> str:
    if not (path and (module := _module_in(path))):
        return ""
    recorded = capture.detach(module, path)
    return str(recorded.options) if recorded else ""


def _text(path: str) -> str:
    return _read(path).decode(errors="replace")


def _read(path: str) -> bytes:
    return files.read_bytes(path, MAX_MESSAGE_BYTES, ModuleError)
