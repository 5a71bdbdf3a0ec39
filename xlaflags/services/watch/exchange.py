"""What a command asks of a job's processes, and what each reports, through a private folder."""

import contextlib
import json
import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from xlaflags import files

VARIABLE = "XLAFLAGS_JOB"
"""Names the folder. It is the only trace of being watched that a job can see."""
REACHED = "reached"
"""A file that says that the plugin ran in some process of the job."""
ENOUGH = "enough"
"""A file that asks for the job to be stopped."""
EXITING = "exiting"
"""A file that says that a process has made its last report. Python then takes a while to end."""
REPORT_SECONDS = 0.25
"""How often a process reports, unless it has very many modules."""
ABRIDGED = "abridged"
"""It stands in the name of such a recording's file, in place of `snapshot`."""
_SUMS = ("calls", "run_seconds", "timed_calls", "compile_seconds", "compilations", "recordings")
_REQUEST, _UNWRITTEN = "request.json", "unwritten"
_NOTE_BYTES = 512


def note_unwritten(problem: files.WriteError) -> None:
    """Tell the command, if any, that it lacks a temporary file. The note's room was set aside."""
    if (folder := os.environ.get(VARIABLE)) and files.is_within(problem.path, Path(folder).parent):
        with contextlib.suppress(OSError), open(Path(folder, _UNWRITTEN), "r+b") as note:
            note.write(problem.why.encode()[:_NOTE_BYTES].ljust(_NOTE_BYTES))


def note_unrecorded(module: str, reason: str | files.WriteError) -> None:
    """Tell the command, if any, so that it does not take the executions that it has for all."""
    if isinstance(reason, files.WriteError):
        note_unwritten(reason)
    elif folder := os.environ.get(VARIABLE):
        with contextlib.suppress(OSError):
            Path(folder, f"{files.safe_name(module)}.unrecorded").write_text(
                reason.partition(". ")[0] + "."
            )


def unrecorded(folder: Path) -> dict[str, str]:
    """By module: why some of its executions were left out on purpose, as at a cap."""
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.unrecorded"))}


def note_matched(fingerprint: str) -> None:
    """Tell the command that a rule with this fingerprint has met its module."""
    with contextlib.suppress(OSError):
        Path(os.environ[VARIABLE], f"{fingerprint}.matched").touch()


def matched(folder: Path) -> frozenset[str]:
    return frozenset(path.stem for path in folder.glob("*.matched"))


def unwritten(folder: Path) -> str:
    """Why a temporary file could not be written, as on a full disk. Empty if all could be."""
    return (folder / _UNWRITTEN).read_text(errors="replace").strip()


@dataclass(frozen=True)
class Recording:
    """This asks for executions to be written, with their real inputs, as ordinary captures."""

    folder: str
    fingerprints: tuple[str, ...] | None = None
    """None is every module."""
    per_module: int = 1
    """Its first calls, in each process."""
    calls: tuple[int, ...] = ()
    """Other calls to record, by their numbers from 0."""
    max_mb: int = 1024
    """For the whole job. An execution that would not fit is left out."""
    abridges: bool = False
    """Whether such an execution is kept with samples of its arguments, if those fit."""

    def wants(self, fingerprint: str) -> bool:
        return self.fingerprints is None or fingerprint in self.fingerprints


@dataclass(frozen=True)
class Stop:
    """This ends a job early: after some time, or once a module has been called often enough."""

    seconds: float | None = None
    latest_seconds: float | None = None
    """Until then, a job that has not settled into repeating its calls goes on past `seconds`."""
    calls: int | None = None
    signature: str | None = None
    """Of the module whose calls count. None is whichever gets there first."""
    memory_bytes: int | None = None
    """Stop before a module for the CPU that needs more than this is executed."""


@dataclass(frozen=True)
class Request:
    """This is what the plugin is to do in each process of the job."""

    watch: bool = False
    ops: bool = False
    """Trace some calls of the costlier modules."""
    recording: Recording | None = None
    stop: Stop = field(default_factory=Stop)
    cold_cache: bool = False

    def write(self, folder: Path) -> None:
        (folder / _UNWRITTEN).write_bytes(b" " * _NOTE_BYTES)
        (folder / _REQUEST).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> Request:
        given = json.loads((folder / _REQUEST).read_text())
        recording = given["recording"] and Recording(**given["recording"])
        return cls(**given | {"recording": recording, "stop": Stop(**given["stop"])})


class TracedCall(NamedTuple):
    """This is one execution. Its events and its compiled module are in files beside the reports."""

    stem: str
    devices: int
    seconds: float
    cut_after: float | None
    glimpses: list[tuple[float, float]]
    """When each short trace after the cut began, and its seconds. Their files are numbered."""


@dataclass
class WatchedModule:
    """These are the totals of one module, in one process or in a whole job."""

    name: str
    fingerprint: str
    """Empty if XLA could not read the module."""
    calls: int = 0
    run_seconds: float = 0.0
    """Some calls are timed from dispatch to result, and the others are taken to be like those."""
    timed_calls: int = 0
    compile_seconds: float = 0.0
    compilations: int = 0
    memory_bytes: int = 0
    """On each device."""
    platform: str = "cpu"
    device_kind: str = "cpu"
    compiled_at: dict[str, int] = field(default_factory=dict)
    """How many compilations each `file:line` of the user's led to, in one process."""
    arguments: list[str] = field(default_factory=list)
    """Such as `f32[8,3]`, for its first few parameters."""
    recordings: list[tuple[int, str]] = field(default_factory=list)
    """The number of each recorded call in its process, from 0, and its file."""
    refused_bytes: int = 0
    """The size of a recording for which there was no room."""
    traced: TracedCall | None = None
    ready_at: float = 0.0
    """When it had first been compiled, as `time.time` has it."""
    last_called_at: float = 0.0
    """As the reports saw it, so a little late."""

    @property
    def signature(self) -> str:
        """Unlike the fingerprint, it stays if the code differs from run to run."""
        return f"{self.name}({', '.join(self.arguments)})"

    @property
    def called_from(self) -> str | None:
        return next(iter(self.compiled_at), None) or None

    def __add__(self, other: WatchedModule) -> WatchedModule:
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMS}
        return replace(self, traced=self.traced or other.traced, **sums)


@dataclass
class Report:
    """One process tells this of itself. Instants are those of `time.time`."""

    started_at: float
    """When JAX's backend began to start."""
    written_at: float = 0.0
    trace_seconds: float = 0.0
    """Tracing and lowering."""
    modules: list[WatchedModule] = field(default_factory=list)
    peak_bytes: int = 0

    def write(self, path: Path) -> None:
        files.write(path, json.dumps(self, default=vars))

    @classmethod
    def read_all(cls, folder: Path) -> list[Report]:
        reports = [json.loads(path.read_text()) for path in folder.glob("*.report.json")]
        for report in reports:
            report["modules"] = [WatchedModule(**module) for module in report["modules"]]
            for module in report["modules"]:
                module.traced = module.traced and TracedCall(*module.traced)
                # A file is announced before it is written.
                module.recordings = [
                    (n, file) for n, file in module.recordings if os.path.exists(file)
                ]
        return sorted((cls(**report) for report in reports), key=lambda report: report.started_at)


def resident_peak(pid: int) -> int:
    """In bytes. 0 if the process has ended, or the system has no /proc."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_bytes()):
            return int(found[1]) * 1024
    return 0


def added_up(reports: list[Report]) -> list[WatchedModule]:
    """The costliest first."""
    merged: dict[tuple[str, str], WatchedModule] = {}
    for module in (module for report in reports for module in report.modules):
        key = module.name, module.fingerprint
        merged[key] = merged[key] + module if key in merged else module
    return sorted(merged.values(), key=lambda m: -m.run_seconds - m.compile_seconds)
