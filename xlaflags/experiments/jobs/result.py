"""What `tune` found for a job."""

import shlex
from dataclasses import dataclass, field
from typing import Literal

from xlaflags import units
from xlaflags.experiments.statistics import NO_GAIN, Claim, Estimate
from xlaflags.options import DebugOptions
from xlaflags.records import Record
from xlaflags.sources.config import Runtime
from xlaflags.trials.jobs import JobOutcome, WatchedModule

_SHOWN = 8
_UNSEEN_CALLS = 100
"""How many times longer a job that was stopped early is taken to go on."""


@dataclass
class TunedModule(Record, keys={"options": "flags"}):
    """This is one module of the job: what it cost there, and the flags chosen for it."""

    name: str
    fingerprint: str
    calls: int
    compile_seconds: float
    run_seconds: float
    options: DebugOptions = field(default_factory=DebugOptions)
    speedup: float = 1.0
    """Of compiling plus all calls. It is a forecast, and only the job's figure is measured."""
    stage: Literal["not tried", "tried cheaply", "searched"] = "not tried"
    message: str = ""
    on_samples: bool = False
    """Whether it was too large to record, so that samples stood for its large arrays."""
    growth: int = field(default=1, repr=False)
    """How many times more calls it may get than were seen."""
    is_small: bool = field(default=False, repr=False)
    """Whether the rule for all small modules takes it."""
    may_be_small: bool = field(default=False, repr=False)
    """A recording is not quite what JAX lowered, so near the limit that rule might."""
    is_chaotic: bool = field(default=False, repr=False)
    """Whether its flags were shown to keep the results of only its first iterations."""
    is_unsteady: bool = field(default=False, repr=False)
    """Whether its code differs from run to run, as when a sum follows the order of a Python set."""
    compilations: int = field(default=1, repr=False)
    memory: int = field(default=0, repr=False)
    candidates: int = field(default=0, repr=False)
    """How many its search tried."""
    replayed_seconds: float | None = field(default=None, repr=False)
    """Of one call without the job's dispatch, if all its calls do the same work."""

    @classmethod
    def of(cls, seen: WatchedModule, job: JobOutcome) -> TunedModule:
        module = cls(
            seen.name, seen.fingerprint, seen.calls, seen.compile_seconds, seen.run_seconds
        )
        module.memory = seen.memory_bytes
        module.growth = _UNSEEN_CALLS if job.was_stopped and seen.calls > 1 else 1
        module.compilations = max(seen.compilations // len(job.reports), 1)
        return module

    @property
    def seconds(self) -> float:
        return self.compile_seconds + self.run_seconds

    @property
    def call_seconds(self) -> float:
        return self.run_seconds / self.calls

    @property
    def mostly_runs(self) -> bool:
        return self.run_seconds * self.growth > self.compile_seconds / 4

    @property
    def working_seconds(self) -> float:
        """The part of its run time that flags can act on."""
        return min(self.run_seconds, self.calls * (self.replayed_seconds or self.run_seconds))

    @property
    def patience(self) -> float:
        """How long a replay may take before it counts as hung."""
        return 5 + 3 * (self.compile_seconds + self.call_seconds)

    @property
    def seconds_left(self) -> float:
        return self.seconds / self.speedup


@dataclass
class JobTuning(Claim):
    """This is the config that was confirmed, if one was, and what it does for the whole job."""

    command: list[str]
    gain: Estimate = field(default=NO_GAIN, repr=False)
    pairs: int = 0
    runs: int = 0
    """How often the command was run."""
    estimate: bool = False
    """Whether the runs were stopped early."""
    steady_gain: Estimate | None = None
    """For an estimate: the gain from the busiest module's first call on."""
    baseline_seconds: float | None = None
    memory_ratio: float | None = None
    runtime: Runtime = field(default_factory=Runtime)
    modules: list[TunedModule] = field(default_factory=list)
    config: str = ""
    """The text of the config file."""
    output: str | None = None
    cache_speedup: float | None = None
    """What a warm persistent cache adds to `speedup`, from one run."""
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False

    def __str__(self) -> str:
        rows = [["module", "calls", "compile", "run", "expected", "flags"]]
        for m in self.modules[:_SHOWN]:
            times = map(units.seconds, (m.compile_seconds, m.run_seconds))
            flags = str(m.options) or m.message.partition("\n")[0][:100]
            rows.append([m.name, str(m.calls), *times, f"{m.speedup:.2f}x", flags])
        lines = units.table(rows, range(1, 5)) if self.modules else []
        if rest := self.modules[_SHOWN:]:
            seconds, tuned = sum(m.seconds for m in rest), sum(bool(m.options) for m in rest)
            lines.append(
                f"and {len(rest)} more, {units.seconds(seconds)} in all; {tuned} get flags"
            )
        if self.runtime.given:
            lines.append(str(self.runtime))
        return "\n".join([*lines, *self.notes, *self._verdict()])

    def _verdict(self) -> list[str]:
        command, before = shlex.join(self.command), self.baseline_seconds or 0
        if self.gain == NO_GAIN:
            if self.interrupted:
                return ["No gain had been confirmed. Run the same command again to resume."]
            return [
                f"No gain was confirmed. To see where the time goes: xlaflags profile -- {command}"
            ]
        claim = "Estimated" if self.estimate else "Confirmed"
        span = "up to where the runs were stopped" if self.estimate else "from start to end"
        lines = [
            f"{claim}: {self.gain} faster {span}, {units.seconds(before)} to "
            f"{units.seconds(before / self.speedup)}, in {self.pairs} pairs of runs, "
            f"with {self.memory_ratio:.2f}x the peak memory."
        ]
        if self.steady_gain:
            lines.append(f"After the start, which is what a long run will see: {self.steady_gain}.")
        if self.interrupted:
            lines.append("Run the same command again to resume the search.")
        if self.output:
            return [*lines, f"Use it: XLAFLAGS_CONFIG={shlex.quote(self.output)} {command}"]
        return [self.config, *lines, "Save the config above, and name it in XLAFLAGS_CONFIG."]
