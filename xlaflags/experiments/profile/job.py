"""The profile of a whole job: its phases, its modules, its costliest ops and its recompilations."""

import shlex
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from xlaflags import cleanup, units
from xlaflags.experiments.profile import recompiles
from xlaflags.experiments.profile.recompiles import Recompilation
from xlaflags.profiles import table
from xlaflags.profiles.table import Table
from xlaflags.records import Record, exported
from xlaflags.services.watch.exchange import Report
from xlaflags.trials.jobs import JobOutcome, WatchedModule

_TOP = {"Modules": 7, "Costliest ops": 7, "Compiled again and again": 3}
"""Rows, so that all fits on one screen."""
_WORTH_A_CURE = 0.1
"""The share of the job from which a recompilation or a module gets advice."""
_PHASES = {
    "startup": ("start-up", "Python and imports, until JAX's backend starts"),
    "tracing": ("tracing", "Python functions to StableHLO"),
    "compiling": ("compiling", "{compilations}"),
    "running": ("running", "{calls}"),
    "rest": ("the rest", "other Python, transfers, input and output, exiting"),
}


class JobModule(NamedTuple):
    """These are the totals of one module over all the processes of a job."""

    name: str
    fingerprint: str
    calls: int
    run_seconds: float
    compile_seconds: float
    compilations: int
    timed_calls: int
    """The other calls are taken to be like these."""
    memory_bytes: int
    called_from: str | None


class JobOp(NamedTuple):
    """This is one op, with its share of one traced call applied to all the calls of its module."""

    name: str
    module: str
    seconds: float
    category: str
    source: str | None
    jax_name: str | None


@dataclass(kw_only=True)
class JobProfile(Record):
    """This tells where the wall time of a job went."""

    command: list[str]
    exit_status: int | None
    """None if it hung."""
    wall_seconds: float
    peak_bytes: int
    processes: int
    phases: dict[str, float]
    """Seconds of `startup`, `tracing`, `compiling`, `running` and the `rest`."""
    modules: list[JobModule]
    """The costliest first."""
    ops: list[JobOp]
    recompiled: list[Recompilation]
    notes: list[str]
    top: int | None = field(default=None, repr=False)
    """How many rows of each table `str` shows, if not what fits on a screen."""

    @exported
    def status(self) -> Literal["ok", "error"]:
        return "ok" if self.exit_status == 0 else "error"

    @property
    def title(self) -> str:
        spent = f"{units.seconds(self.wall_seconds)}, {units.size(self.peak_bytes)} at the peak"
        return f"{table.short(shlex.join(self.command))}: {spent}"

    @property
    def tables(self) -> dict[str, Table]:
        tables = {
            "Wall time": self._phase_table(),
            "Modules": self._module_table(),
            "Costliest ops": self._op_table(),
            "Compiled again and again": self._recompiled_table(),
        }
        return {title: found for title, found in tables.items() if found.rows}

    @property
    def advice(self) -> str:
        command, phases = shlex.join(self.command), self.phases
        if self.exit_status is None:
            return "Next: give it a longer --timeout, or profile its start with --stop-after."
        if self.status != "ok":
            return f"Next: mend what made it fail. If it ran out of memory, `xlaflags profile --by memory -- {command}`."
        for worst in self.recompiled[:1]:
            if worst.compile_seconds >= _WORTH_A_CURE * self.wall_seconds:
                return f"Next: stop {worst.name} compiling at {table.place(worst.source)}: {worst.cure}."
        if phases["compiling"] + phases["running"] < self.wall_seconds / 4:
            return "Most of the time is outside XLA, where flags cannot help. Next: Python's own profiler."
        return (
            f"Next: `xlaflags tune -o tuned.toml -- {command}` looks for flags that make it faster."
        )

    def __str__(self) -> str:
        (_, phases), *others = self.tables.items()
        lines = [self.title, *phases.lines()[1:]]
        for title, rows in others:
            lines += ["", title, *rows.lines(self.top or _TOP[title])]
        return "\n".join([*lines, "", *self.notes, self.advice])

    def _timing(self, seconds: float) -> list[str]:
        """The time of a module or an op is summed over the processes that ran beside each other."""
        spent = sum(module.run_seconds + module.compile_seconds for module in self.modules)
        in_xla = self.phases["compiling"] + self.phases["running"]
        share = seconds * min(in_xla / (spent or 1), 1) / self.wall_seconds
        return [units.seconds(seconds), f"{share:.0%}"]

    def _phase_table(self) -> Table:
        counts = {
            noun + "s": units.plural(sum(getattr(m, noun + "s") for m in self.modules), noun)
            for noun in ("compilation", "call")
        }
        rows = [
            [units.seconds(time), f"{time / self.wall_seconds:.0%}", name, what.format(**counts)]
            for time, (name, what) in zip(self.phases.values(), _PHASES.values(), strict=True)
        ]
        return Table(["time", "share", "phase", ""], rows, 2, list(self.phases.values()))

    def _module_table(self) -> Table:
        totals = [module.run_seconds + module.compile_seconds for module in self.modules]
        rows = [
            [
                *self._timing(total),
                units.seconds(module.compile_seconds),
                units.seconds(module.run_seconds),
                f"{module.calls:,}",
                module.name,
                module.fingerprint,
                table.place(module.called_from),
            ]
            for module, total in zip(self.modules, totals, strict=True)
        ]
        header = ["time", "share", "compile", "run", "calls", "module", "fingerprint", "from"]
        return Table(header, rows, 5, totals, noun="module")

    def _op_table(self) -> Table:
        rows = [
            [
                *self._timing(op.seconds),
                op.name,
                table.place(op.source),
                table.short(op.jax_name or op.module),
            ]
            for op in self.ops
        ]
        header = ["time", "share", "op", "source", "JAX name"]
        return Table(header, rows, 2, [op.seconds for op in self.ops], noun="op")

    def _recompiled_table(self) -> Table:
        rows = [
            [
                units.seconds(r.compile_seconds),
                str(r.compilations),
                r.name,
                table.place(r.source),
                r.cause,
            ]
            for r in self.recompiled
        ]
        amounts = [entry.compile_seconds for entry in self.recompiled]
        return Table(["time", "times", "module", "from", "why"], rows, 2, amounts, noun="function")


def summarize(outcome: JobOutcome) -> JobProfile:
    """Of a job that was run with `ops`."""
    modules, in_turn = outcome.modules, _in_turn(outcome.reports)
    recompiled = (entry for report in in_turn for entry in recompiles.find(report.modules))
    notes = []
    if outcome.failure:
        notes.append(f"The job failed ({outcome.failure}). This covers what it did until then.")
    if outcome.was_stopped:
        notes.append("The job was stopped early. This covers what it did until then.")
    if outcome.unwritten:
        notes.append(
            f"The job's reports could not all be written ({outcome.unwritten}), so this may cover "
            f"only a part of it. {cleanup.MAKE_ROOM}"
        )
    if len(in_turn) < len(outcome.reports):
        notes.append(
            f"{len(outcome.reports)} processes used JAX. The phases are those of the busiest, and "
            "the times of modules and ops are sums over all."
        )
    for module in (m for m in modules if m.run_seconds >= _WORTH_A_CURE * outcome.wall_seconds):
        if profile := outcome.profiles.get((module.name, module.fingerprint)):
            notes += [f"{module.name}: {note}" for note in profile.notes]
        elif module.platform == "gpu":
            notes.append(_untraced_on_a_gpu(module, outcome))
    return JobProfile(
        command=list(outcome.command),
        exit_status=outcome.status,
        wall_seconds=outcome.wall_seconds,
        peak_bytes=outcome.peak_bytes,
        processes=len(outcome.reports),
        phases=_phases(outcome, in_turn),
        modules=[JobModule(*(getattr(m, name) for name in JobModule._fields)) for m in modules],
        ops=sorted((op for m in modules for op in _ops(m, outcome)), key=lambda op: -op.seconds),
        recompiled=sorted(recompiled, key=lambda entry: -entry.compile_seconds),
        notes=notes,
    )


def _untraced_on_a_gpu(module: WatchedModule, outcome: JobOutcome) -> str:
    recording = [
        *("xlaflags", "exec", "--xla_dump_executions_to=calls", "--xla_dump_max_executions=1"),
        *(f"--xla_dump_hlo_module_re={module.name}", "--", *outcome.command),
    ]
    return (
        f"{module.name} was called too seldom to be traced on a GPU. For its ops: "
        f"`{shlex.join(recording)}`, then `xlaflags profile calls`."
    )


def _in_turn(reports: list[Report]) -> list[Report]:
    """The busiest processes of which no two ran at once, so that their times add up."""

    def busy(report: Report) -> float:
        return sum(module.run_seconds + module.compile_seconds for module in report.modules)

    chosen: list[Report] = []
    for new in sorted(reports, key=busy, reverse=True):
        if all(new.started_at >= r.written_at or new.written_at <= r.started_at for r in chosen):
            chosen.append(new)
    return chosen


def _phases(outcome: JobOutcome, reports: list[Report]) -> dict[str, float]:
    modules = [module for report in reports for module in report.modules]
    first = min((report.started_at for report in reports), default=outcome.started_at)
    startup = min(max(first - outcome.started_at, 0.0), outcome.wall_seconds)
    busy = [
        sum(report.trace_seconds for report in reports),
        sum(module.compile_seconds for module in modules),
        sum(module.run_seconds for module in modules),
    ]
    room = outcome.wall_seconds - startup
    if sum(busy) > room:  # Threads worked at once.
        busy = [seconds * room / sum(busy) for seconds in busy]
    return dict(zip(_PHASES, (startup, *busy, max(room - sum(busy), 0.0)), strict=True))


def _ops(module: WatchedModule, outcome: JobOutcome) -> list[JobOp]:
    return [
        JobOp(
            op.name, module.name, op.share * module.run_seconds, op.category, op.source, op.jax_name
        )
        for op in outcome.profiles.get((module.name, module.fingerprint), ())
    ]
