"""Reads a dump folder: what it holds, and what each pass did."""

import difflib
import re
from typing import Any, NamedTuple

from xlaflags import files
from xlaflags.errors import ModuleError
from xlaflags.hlo.dump_folder import DumpedModule
from xlaflags.hlo.inputs import MAX_BYTES
from xlaflags.options.values import quoted

_INSTRUCTION = re.compile(rb"\n +(?:ROOT )?[%\w.-]+ = ")
_NAME = re.compile(r"%?\b([A-Za-z_][\w-]*?)((?:\.clone|\.\d+)+)\b(?![.\w])|%([\w-]+)")
_DEFINITION = re.compile(r"\s*(?:ROOT |ENTRY )?%?([\w.-]+) (?:= |\()")
_METADATA = re.compile(r', metadata=\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\}|/\*index=\d+\*/')
_SOURCE_TABLES = re.compile(r"^(FileNames|FunctionNames|FileLocations|StackFrames|\d+ .*|)$")


def summary(dump: DumpedModule) -> dict[str, Any]:
    """Reads a handful of the module's files; most facts come from their names."""
    stages = {
        "before_optimizations": dump.path(
            "before_optimizations.txt", "before_optimizations.hlo.pb", "computation.hlo.pb"
        )
    }
    stages["after_optimizations"] = max(
        dump.optimized(), key=lambda path: path.endswith(".txt"), default=None
    )
    reports = dump.paths(r".*memory-usage-report\.txt")
    used = re.search(rb"Total bytes[^:\n]*: (\d+)", _read(reports[0])) if reports else None
    recorded = dump.path("debug_options")
    return {
        "name": dump.name,
        "stem": dump.stem,
        "stages": [
            {"stage": stage, "path": path, "instructions": _count(path)}
            for stage, path in stages.items()
            if path
        ],
        "memory_bytes": int(used[1]) if used else None,
        "flags": _flags(files.decode(_read(recorded), recorded, ModuleError)) if recorded else "",
        "passes": [change.name for change in changes(dump)],
        "executions": len(dump.paths(r"(execution_\d+|snapshot)\..*")),
    }


class Change(NamedTuple):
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


def pass_diff(dump: DumpedModule, name: str) -> str:
    """What each run of a pass changed, as a unified diff that ignores renumbering."""
    runs = changes(dump)
    if diffs := [_diff(run.before, run.after) for run in runs if run.name == name and run.before]:
        return "".join(diffs)
    known = ", ".join(dict.fromkeys(run.name for run in runs))
    advice = (
        f"These did: {known}." if known else "Dump with --xla_dump_hlo_pass_re=.* to see passes."
    )
    raise ModuleError(f"no pass named {name!r} changed {dump.name}. {advice}")


def _diff(old_path: str, new_path: str) -> str:
    old, new = (_lines(path) for path in (old_path, new_path))
    matcher = difflib.SequenceMatcher(
        None, _unnumbered(old), _unnumbered(new), autojunk=len(old) > 2000
    )
    output = []
    for group in matcher.get_grouped_opcodes(2):
        output.append(f"@@ -{group[0][1] + 1} +{group[0][3] + 1} @@")
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                output += [f"-{line}" for line in old[old_start:old_end]]
            output += [f"{' ' if tag == 'equal' else '+'}{line}" for line in new[new_start:new_end]]
    body = output or ["(it only renumbered or renamed)"]
    return "\n".join([f"--- {old_path}", f"+++ {new_path}", *body, ""])


def _lines(path: str) -> list[str]:
    text = _METADATA.sub("", files.decode(_read(path), path, ModuleError))
    return [line for line in text.splitlines() if not _SOURCE_TABLES.match(line)]


def _unnumbered(lines: list[str]) -> list[str]:
    """Names lose their numbers, except that parameters keep their position, which has meaning."""
    positions: dict[str, str] = {}

    def plain(name: re.Match[str]) -> str:
        return (name[1] or name[3]) + positions.get(name[0].lstrip("%"), "")

    result = []
    for line in lines:
        defined, position = (
            _DEFINITION.match(line),
            re.search(r"parameter\((\d+)\)|, index=(\d+)", line),
        )
        if defined and position:
            positions[defined[1]] = f"#{position[1] or position[2]}"
        result.append(_NAME.sub(plain, line))
    return result


def _count(path: str) -> int | None:
    if path.endswith(".txt"):
        return len(_INSTRUCTION.findall(_read(path)))
    from google.protobuf.message import DecodeError

    from xlaflags.registry import installed

    try:
        module = installed().protos["HloProto"].FromString(_read(path)).hlo_module
    except DecodeError:
        return None
    return sum(len(computation.instructions) for computation in module.computations)


def _flags(text_proto: str) -> str:
    """Read as text, so that fields of any release are shown."""
    text = re.sub(r' \{\s*key: "(.*)"\s*value: "(.*)"\s*\}', r': "\1=\2"', text_proto)
    values: dict[str, list[str]] = {}
    for name, value in re.findall(r'^(\w+): "?(.*?)"?\r?$', text, re.MULTILINE):
        values.setdefault(name, []).append(value)
    always_written = ("xla_cpu_enable_fast_min_max", "xla_detailed_logging")
    return " ".join(
        quoted(name, ",".join(items))
        for name, items in values.items()
        if name not in always_written
    )


def _read(path: str) -> bytes:
    return files.read_bytes(path, MAX_BYTES, ModuleError)
