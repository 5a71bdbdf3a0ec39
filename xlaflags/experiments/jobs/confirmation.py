"""The real command, with and without the config, in turns. Only this figure is claimed."""

from collections.abc import Callable, Set
from statistics import median

from xlaflags.experiments.jobs import timing
from xlaflags.experiments.statistics import Estimate
from xlaflags.trials.jobs import Job, JobOutcome

FEWEST_PAIRS, USUAL_PAIRS, MOST_PAIRS = 2, 3, 10
_WIDEST = 1.3
"""An interval whose ends are further apart is worth more pairs, even if it shows a gain."""


class Confirmation:
    """A confirmation looks at its figure twice at most, so equal sides pass at most 1 time in 20."""

    def __init__(
        self,
        timer: timing.Timer,
        baseline: Job,
        tuned: Job,
        max_memory: float,
        misses: Callable[[JobOutcome], set[str]] = lambda run: set(),
    ) -> None:
        """It ends early if a rule `misses` its module in one of the first runs."""
        self._misses = misses
        self._timer, self._jobs, self._max_memory = timer, (baseline, tuned), max_memory
        self._before: list[JobOutcome] = []
        self._after: list[JobOutcome] = []

    def take(self, seconds_left: Callable[[], float], timeout: float, most: int) -> None:
        """Raises RunError if a run fails."""
        while self.pairs < most:
            if self.pairs >= FEWEST_PAIRS and seconds_left() < self._needed_for_a_pair:
                return
            doing, runs = f"confirming, pair {self.pairs + 1}", {}
            for side in timing.in_turn(self.pairs, 2):
                runs[side] = self._timer.run(self._jobs[side], doing, timeout=timeout)
            self._before, self._after = [*self._before, runs[0]], [*self._after, runs[1]]
            if self.missed or not self.fits or (self.pairs == USUAL_PAIRS and self._is_clear):
                return

    @property
    def pairs(self) -> int:
        return len(self._after)

    @property
    def missed(self) -> set[str]:
        return {*self._misses(run) for run in self._after[:USUAL_PAIRS]}

    @property
    def gain(self) -> Estimate:
        return timing.gain(self._before, self._after)

    @property
    def steady_gain(self) -> Estimate | None:
        """Only of runs that were stopped."""
        is_paced = self._timer.stop.signature
        return self._timer.steady_gain(self._before, self._after) if is_paced else None

    @property
    def is_win(self) -> bool:
        if self.pairs < FEWEST_PAIRS or self.gain.low <= 1:
            return False
        return not (steady := self.steady_gain) or steady.high > 1

    @property
    def seconds(self) -> float:
        """Of the baseline."""
        return timing.typical([run.wall_seconds for run in self._before]).value

    @property
    def memory_ratio(self) -> float:
        before, after = (median(r.peak_bytes for r in runs) for runs in (self._before, self._after))
        return after / max(before, 1)

    @property
    def fits(self) -> bool:
        return self.memory_ratio <= self._max_memory

    @property
    def _needed_for_a_pair(self) -> float:
        """Two pairs show hardly any gain, so a third that may do so can overrun the budget."""
        gain = self.gain
        may_decide = self.pairs < USUAL_PAIRS and gain.low <= 1 < gain.value
        return self.seconds * (1 + 1 / gain.value) * (0.25 if may_decide else 1)

    @property
    def _is_clear(self) -> bool:
        return self.gain.high < 1 or (self.is_win and self.gain.high < _WIDEST * self.gain.low)


def missed_in(run: JobOutcome, fingerprints: Set[str], recorded: JobOutcome) -> set[str]:
    """Those that no module had. A stopped run may not have come to one, so it must show a changed one."""
    missed = {*fingerprints} - run.matched
    if not run.was_stopped:
        return missed
    known = {module.fingerprint for module in recorded.modules}
    changed = {module.signature for module in run.modules if module.fingerprint not in known}
    return missed & {m.fingerprint for m in recorded.modules if m.signature in changed}
