"""Times whole runs of a job, each in new processes, and compares them in pairs."""

import math
import shlex
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Any

from xlaflags.errors import RunError
from xlaflags.experiments.statistics import Estimate
from xlaflags.trials.jobs import Cache, Job, JobOutcome, Stop

_STUDENT = (12.71, 4.31, 3.19, 2.78, 2.58, 2.45, 2.37, 2.31, 2.27, 2.23)
"""Student's t for a 95% interval, from two samples on."""
_FEWEST_PACING_CALLS = 3


class Timer:
    """A timer makes every run of a job do the same work: all of it, or all up to one call."""

    def __init__(self, stop: Stop, progress: Callable[[str], None]) -> None:
        self.stop, self._progress = stop, progress
        self.runs = 0
        self.is_estimate = False
        """Whether runs are stopped early."""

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
        self.is_estimate |= outcome.was_stopped
        return outcome

    def pace_by(self, watched: JobOutcome, share: float = 1.0) -> None:
        """Equal times are not equal work, so a stop by the clock becomes one at the call it reached."""
        if not watched.was_stopped:
            self.stop = Stop()
            return
        repeated = [module for module in watched.modules if module.calls >= _FEWEST_PACING_CALLS]
        pacer = max(repeated, key=lambda module: module.run_seconds, default=None)
        if self.stop.calls and any(m.calls >= self.stop.calls for m in watched.modules):
            self.stop = Stop(calls=self.stop.calls)
        elif pacer and (pacer.calls > 100 or pacer.run_seconds > watched.wall_seconds / 20):
            calls = int(share * pacer.calls / len(watched.reports))
            self.stop = Stop(calls=max(calls, 2), signature=pacer.signature)
        else:
            raise RunError(
                f"the job was stopped after {watched.wall_seconds:.0f} s, before it had repeated "
                "any work by which runs could be compared. Give it more time (--budget, "
                "--stop-after), or give a command that does less."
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
