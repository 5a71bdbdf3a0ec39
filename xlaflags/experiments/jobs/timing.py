"""Times whole runs of a job, each in new processes, and compares them in pairs."""

import math
import shlex
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Any

from xlaflags.errors import Error, RunError
from xlaflags.experiments.statistics import Estimate
from xlaflags.trials.jobs import STEADY_PER_START, Cache, Job, JobOutcome, Stop

_STUDENT = (12.71, 4.31, 3.19, 2.78, 2.58, 2.45, 2.37, 2.31, 2.27, 2.23)
"""Student's t for a 95% interval, from two samples on."""
_FEWEST_PACING_CALLS = 3
_SUSPICIOUSLY_SHORT = 0.55
"""Of the first run's time. A later run that takes less may have found its work done."""


class Timer:
    """A timer makes every run of a job do the same work: all of it, or all up to one call."""

    def __init__(self, stop: Stop, progress: Callable[[str], None]) -> None:
        self.stop, self._progress = stop, progress
        self.runs = 0
        self.is_estimate = False
        """Whether runs are stopped early."""
        self._whole_run: tuple[Job, JobOutcome] | None = None

    def run(self, job: Job, doing: str, cache: Cache = "cold", **how: Any) -> JobOutcome:
        """Raises RunError if the job fails."""
        self.runs += 1
        outcome = job.run(
            stop=self.stop,
            cache=cache,
            **how,
            progress=lambda seconds: self._progress(f"{doing} (run {self.runs}, {seconds:.0f} s)"),
        ).require_reached()
        if outcome.failure:
            said = "".join(f"\n  {line}" for line in outcome.last_lines.splitlines())
            raise RunError(f"`{shlex.join(job.command)}` failed ({outcome.failure}).{said}")
        if self.stop.signature and not outcome.was_stopped:
            sign = f"it ended before call {self.stop.calls} of its busiest module"
            raise RunError(_less_work(job, sign))
        self.is_estimate |= outcome.was_stopped
        if self.runs == 1 and outcome.reports and not outcome.was_stopped:
            self._whole_run = job, outcome
        self._require_equal_work(job, outcome)
        return outcome

    def pace_by(self, watched: JobOutcome, steady_seconds: float = math.inf) -> float:
        """Equal times are not equal work, so a stop by the clock becomes one at a call.

        Later runs repeat their calls for `steady_seconds`, or for half of what came before if that
        is more. Returns how long such a run should take.
        """
        modules, seconds = watched.modules, watched.wall_seconds
        if not watched.was_stopped:
            self.stop = Stop()
            return seconds
        if reached := [m for m in modules if m.calls >= (self.stop.calls or math.inf)]:
            self.stop = Stop(calls=self.stop.calls, signature=reached[0].signature)
            return seconds
        repeated = [module for module in modules if module.calls >= _FEWEST_PACING_CALLS]
        pacer = max(repeated, key=lambda module: module.run_seconds, default=None)
        if not pacer or (pacer.calls <= 100 and pacer.run_seconds <= seconds / 20):
            raise RunError(
                f"the job was stopped after {seconds:.0f} s, before it had repeated "
                "any work by which runs could be compared. Give it more time (--budget, "
                "--stop-after), or give a command that does less."
            )
        before, seen = pacer.ready_at - watched.started_at, pacer.calls / len(watched.reports)
        share = min(max(steady_seconds, STEADY_PER_START * before) / max(seconds - before, 1e-3), 1)
        calls = max(int(share * seen), _FEWEST_PACING_CALLS)
        self.stop = Stop(calls=calls, signature=pacer.signature)
        return before + (seconds - before) * calls / seen

    def steady_gain(self, before: Sequence[JobOutcome], after: Sequence[JobOutcome]) -> Estimate:
        """Of runs that were paced: from their pacer's first call on, which a long job mostly is."""

        def seconds(run: JobOutcome) -> float:
            namesakes = (m for m in run.modules if m.signature == self.stop.signature)
            pacer = max(namesakes, key=lambda module: module.calls)
            return max(pacer.last_called_at - pacer.ready_at, 1e-6)

        pairs = zip(before, after, strict=True)
        return typical([seconds(old) / seconds(new) for old, new in pairs])

    def _require_equal_work(self, job: Job, later: JobOutcome) -> None:
        """Once, if a run is much shorter than the first. Then no figure would mean anything."""
        if not self._whole_run or job != self._whole_run[0]:
            return
        first = self._whole_run[1]
        if later.wall_seconds < _SUSPICIOUSLY_SHORT * first.wall_seconds:
            self._whole_run = None
            again = self.run(job, "seeing whether it does the same work", watch=True)
            then, now = (sum(module.calls for module in run.modules) for run in (first, again))
            if now < then / 2:
                raise Error(_less_work(job, f"it made {then} calls at first, and now {now}"))


def _less_work(job: Job, sign: str) -> str:
    return (
        f"`{shlex.join(job.command)}` does less when it is run again: {sign}. If it resumes from "
        "a checkpoint, give each run a new folder, as in: sh -c 'python train.py $(mktemp -d)'"
    )


def in_turn(round_number: int, count: int) -> Sequence[int]:
    """Forwards and then backwards, so that drift favours no one."""
    return range(count)[:: -1 if round_number % 2 else 1]


def typical(samples: Sequence[float]) -> Estimate:
    """The geometric mean with Student's interval, since the sign test needs six runs of each."""
    logs = [math.log(sample) for sample in samples]
    margin = _STUDENT[min(len(logs) - 2, len(_STUDENT) - 1)] * stdev(logs) / math.sqrt(len(logs))
    return Estimate(*(math.exp(fmean(logs) + side * margin) for side in (0, -1, 1)))


def gain(before: Sequence[JobOutcome], after: Sequence[JobOutcome]) -> Estimate:
    pairs = zip(before, after, strict=True)
    return typical([old.wall_seconds / new.wall_seconds for old, new in pairs])
