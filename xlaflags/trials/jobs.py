"""The one place that runs a user's command, and reads what its processes report."""

import contextlib
import math
import os
import shlex
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from xlaflags import cleanup, files, units
from xlaflags.errors import Error, FlagWarning, RunError, warn
from xlaflags.options import DebugOptions
from xlaflags.services.watch import exchange
from xlaflags.services.watch.exchange import Recording, Report, Request, Stop, WatchedModule
from xlaflags.sources import environment
from xlaflags.trials.processes import ProcessGroup, Shown
lazy from xlaflags.profiles.profile import Profile
lazy from xlaflags.sources.text import parse
lazy from xlaflags.trials import stdin
lazy from xlaflags.trials.job_traces import TraceReader

__all__ = ["Job", "JobOutcome", "Recording", "Stop", "WatchedModule"]

type Cache = Literal["as it is", "cold", "off"]
"""JAX's persistent cache. A cold one is empty, if the job turns one on at all."""

STEADY_PER_START = 0.5
"""A job shows its pace once it has repeated its calls for this share of the time before them."""
_POLL_SECONDS = 0.05
_SETTLED_SECONDS = 5.0
_LEFT_RUNNING = (
    "the job ended, and left processes running. They were killed. "
    "If they are part of its work, have it wait for them."
)


@dataclass(frozen=True)
class JobOutcome:
    """This is what came of one run of a job."""

    command: Sequence[str]
    status: int | None
    """Negative for a signal. None if it hung; 0 if it was stopped as asked."""
    wall_seconds: float
    peak_bytes: int
    """The resident memory of its largest process."""
    output: str
    """The last MiB of what it printed, unless that was shown."""
    reached: bool
    """Whether our plugin ran in it. If not, it got neither flags nor config, and was not watched."""
    was_stopped: bool = False
    was_interrupted: bool = False
    """If so, the caller is to raise KeyboardInterrupt once it has used this."""
    unwritten: str = ""
    """Why a report or a recording is missing from the temporary folder, if one is."""
    unrecorded: Mapping[str, str] = frozendict()
    """By module: why some of its executions were not recorded, as when they are too large."""
    matched: frozenset[str] = frozenset()
    """The fingerprints of the config's rules that met their modules."""
    started_at: float = 0.0
    """As `time.time` has it."""
    reports: list[Report] = field(default_factory=list)
    """One from each watched process that started JAX's backend, the earliest first."""
    profiles: "dict[tuple[str, str], Profile]" = field(default_factory=dict)
    """With `ops`: one call of each of the costliest modules, by its name and fingerprint."""

    @property
    def modules(self) -> list[WatchedModule]:
        """Totals over all its processes, the costliest first."""
        return exchange.added_up(self.reports)

    @property
    def last_lines(self) -> str:
        return "\n".join(line[:200] for line in self.output.splitlines()[-3:])

    @property
    def failure(self) -> str | None:
        """How it failed, such as `exit status 1`."""
        if self.status is None:
            return "hang"
        if self.status < 0:
            return f"signal {-self.status}"
        return f"exit status {self.status}" if self.status else None

    def require_reached(self) -> JobOutcome:
        """Raises unless our plugin ran in it, and could write all that it was asked for."""
        command = shlex.join(self.command)
        if self.unwritten:
            raise _no_room(self.unwritten)
        if self.reached:
            return self
        if self.status is None or self.was_stopped:
            raise RunError(
                f"`{command}` had not used JAX when it was stopped, after "
                f"{units.seconds(self.wall_seconds)}. Give it more time, or see what it waits for."
            )
        if self.failure:
            said = "".join(f"\n  {line}" for line in self.last_lines.splitlines())
            raise RunError(
                f"`{command}` failed ({self.failure}) before it used JAX. Make it run first.{said}"
            )
        raise RunError(
            f"`{command}` could not be watched: either it never computed anything with JAX, or "
            "its Python lacks xlaflags. Run `pip install xlaflags` in the environment of the job."
        )


@dataclass(frozen=True)
class Job:
    """A job is a user's command, with the flags and the config file that it is to run under.

    It finds XLA_FLAGS as it would without us: `options` reach it through our plugin, and outrank
    that variable. Those that came from the variable are left to it.
    """

    command: Sequence[str]
    options: DebugOptions = field(default_factory=DebugOptions)
    config: str | None = None
    variables: Mapping[str, str] = frozendict()
    """More of its environment."""
    through_xla_flags: bool = False
    """Put the options in XLA_FLAGS too, for a job that our plugin does not reach."""

    def under(self, options: DebugOptions) -> Job:
        return replace(self, options=self.options | options)

    def run(
        self,
        *,
        watch: bool = False,
        ops: bool = False,
        recording: Recording | None = None,
        stop: Stop | None = None,
        cache: Cache = "as it is",
        timeout: float | None = None,
        shown: Shown = "nothing",
        progress: Callable[[float], None] | None = None,
        ctrl_c_stops: bool = False,
    ) -> JobOutcome:
        """Run it once. Whatever ends this call, Ctrl-C too, ends all of the job's processes.

        `ops`, a recording, and a stop at some calls or memory imply `watch`.
        `progress` gets the seconds so far. With `ctrl_c_stops`, Ctrl-C acts as a stop does.
        """
        stop = stop or Stop()
        if recording:
            recording = replace(recording, folder=os.path.abspath(recording.folder))
            if why := files.why_unwritable(recording.folder):
                raise Error(f"cannot write to {recording.folder}: {why}. Choose another folder.")
        watch = watch or bool(ops or recording or stop.calls or stop.memory_bytes)
        request = Request(watch, ops, recording, stop, cold_cache=cache == "cold")
        source = stdin.again() if shown == "nothing" else contextlib.nullcontext()
        with cleanup.scratch_folder() as name, source as descriptor:
            try:
                request.write(folder := Path(name))
            except OSError as problem:
                raise _no_room(files.reason(problem)) from None
            variables = self._environment(recording) | {exchange.VARIABLE: name}
            if cache == "off":
                variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"
            with ProcessGroup(self.command, variables, shown, descriptor) as group:
                reader = TraceReader(folder) if ops else None
                try:
                    ending: str = _wait(group, folder, stop, timeout, progress, reader)
                except KeyboardInterrupt as interrupt:
                    if not ctrl_c_stops:
                        raise
                    group.pass_on(interrupt)
                    ending = "interrupted"
                stopped_after = group.elapsed
                if ending in ("stopped", "hung") and watch:  # Each process reports once more.
                    time.sleep(1.2 * exchange.REPORT_SECONDS)
                if ending == "exited" and group.left_running():
                    warn(FlagWarning(_LEFT_RUNNING))
            reports = Report.read_all(folder)
            outcome = JobOutcome(
                self.command,
                {"exited": group.status, "hung": None}.get(ending, 0),
                group.seconds if ending == "exited" else stopped_after,
                max([group.peak_bytes, *(report.peak_bytes for report in reports)]),
                group.output,
                reached=(folder / exchange.REACHED).exists(),
                was_stopped=ending in ("stopped", "interrupted"),
                was_interrupted=ending == "interrupted",
                unwritten=exchange.unwritten(folder),
                unrecorded=exchange.unrecorded(folder),
                matched=exchange.matched(folder),
                started_at=group.started_at,
                reports=reports,
            )
            return (
                replace(outcome, profiles=reader.profiles(outcome.modules)) if reader else outcome
            )

    def _environment(self, recording: Recording | None) -> dict[str, str]:
        options = self.options
        if recording:
            options |= parse([f"--xla_dump_executions_to={recording.folder}"], origin="xlaflags")
        if self.through_xla_flags:
            everything = environment.read() | options
            return environment.for_child(everything, self.config, carry_all=True) | {
                **self.variables
            }
        in_variable = [s for s in environment.read().settings if s.origin == "XLA_FLAGS"]
        ours = DebugOptions.of(s for s in options.settings if s not in in_variable)
        variables = environment.for_child(environment.carried() | ours, self.config, carry_all=True)
        variables.pop("XLA_FLAGS", None)
        as_given = {name: value for name, value in os.environ.items() if name == "XLA_FLAGS"}
        return {**variables, **as_given, **self.variables}


def _no_room(why: str) -> Error:
    place = tempfile.gettempdir()
    return Error(f"cannot keep what the job records in {place}: {why}. {cleanup.MAKE_ROOM}")


def _has_settled(group: ProcessGroup, folder: Path) -> bool:
    """Whether it has called old modules, and compiled no new one, for a good part of its time."""
    modules = exchange.added_up(Report.read_all(folder))
    compiled_at = max((module.ready_at for module in modules), default=group.started_at)
    enough = max(_SETTLED_SECONDS, STEADY_PER_START * (compiled_at - group.started_at))
    return any(m.calls > 2 and m.last_called_at - compiled_at > enough for m in modules)


def _wait(
    group: ProcessGroup,
    folder: Path,
    stop: Stop,
    timeout: float | None,
    progress: Callable[[float], None] | None,
    reader: TraceReader | None,
) -> Literal["exited", "stopped", "hung"]:
    due = stop.seconds or math.inf
    while not group.ends_within(_POLL_SECONDS):
        if progress:
            progress(group.elapsed)
        if due <= group.elapsed < (stop.latest_seconds or 0) and not _has_settled(group, folder):
            due = group.elapsed + 1
        if group.elapsed >= due or (folder / exchange.ENOUGH).exists():
            return "stopped"
        if group.elapsed >= (timeout or math.inf):
            return "hung"
        if reader:
            reader.read_ahead()
    return "exited"
