"""Measures a challenger against the best so far, for only as long as it may still win."""

import itertools
from dataclasses import replace

from xlaflags.experiments.statistics import WORTHWHILE, Estimate
from xlaflags.experiments.tune.budget import QUICK_COMPILE, Budget
from xlaflags.experiments.tune.plan import Plan
from xlaflags.options import DebugOptions
from xlaflags.trials import Measurement, Pool, Trial, Want, required

CLEAR_WIN = 1.25
LIKELY_WIN = 1.1
"""A lead of this much is not given up for one disturbed round."""
# For each heat of a race: its rounds, and the gain that a challenger needs to go on.
# A new build's first runs are often a half slower than its later ones.
_QUICK_HEATS = ((3, 0.98), (5, 1.01), (8, 1.02))
_SLOW_HEATS = ((1, 0.5), (1, 0.95), (1, 1.01), (3, 1.02))
_LONG_HEATS = ((1, 1.03), (2, 1.03))
_ROUGHNESS = 0.08
"""By what share a compile time that was taken once may be off."""
_numbers = itertools.count(1)


def pays(gain: Estimate) -> bool:
    """Enough to steer the search. One disturbed round does not undo a clear lead."""
    return gain.value >= CLEAR_WIN or (gain.value >= WORTHWHILE and gain.low >= 1)


def rebuilt(pair: list[Trial]) -> list[Trial]:
    return [replace(trial, build=next(_numbers)) for trial in pair]


class Race:
    """A race knows what each build took, so that a slow compilation need not be repeated."""

    def __init__(self, pool: Pool, plan: Plan, budget: Budget, baseline: Measurement) -> None:
        self._pool, self._plan, self._budget = pool, plan, budget
        # Builds share the cores, which changes their wall time but hardly their CPU time.
        self._wall_for_cpu = baseline.compile_seconds / max(baseline.compile_cpu_seconds, 1e-6)
        self._builds: dict[DebugOptions, Measurement] = {}
        self.enter(DebugOptions(), baseline)

    def enter(self, options: DebugOptions, build: Measurement) -> None:
        self._builds[options] = replace(build, outputs=[])

    def build_of(self, trial: Trial) -> Measurement:
        if trial.options not in self._builds:
            self.enter(trial.options, required(self._pool.run(trial.wanting(Want.COMPILATION))))
        return self._builds[trial.options]

    def compile_seconds(self, trial: Trial) -> float:
        return self.build_of(trial).compile_cpu_seconds * self._wall_for_cpu

    def contest(self, pair: list[Trial]) -> Estimate:
        """A narrow win must be repeated by new builds in one worker: it may be either's luck."""
        gain, budget = self._heats(pair), self._budget
        if not pays(gain) and self._began_better(pair) and budget.allows(budget.round):
            gain = self._heats(pair)
        if self._plan.counts_compiling and self._compile_slowly(pair):
            compiling = self.compile_seconds(pair[0])
            running = (self._plan.calls or 0) * self.build_of(pair[0]).first_run_seconds
            doubt = _ROUGHNESS * compiling / (compiling + running)
            return gain._replace(low=gain.low / (1 + doubt))
        is_narrow = self._plan.objective == "run" and WORTHWHILE <= gain.value < CLEAR_WIN
        if is_narrow and budget.allows(budget.for_candidates(2)):
            return min(gain, self._heats(rebuilt(pair)))
        return gain

    def costs(
        self, pair: list[Trial], rounds: int, *, roughly: bool = False, timeout: float | None = None
    ) -> list[list[float]]:
        """What the plan lowers, for each of the two in each round."""
        objective, calls = self._plan.objective, self._plan.calls
        if objective == "memory":
            return [[self.build_of(trial).memory["total"]] * rounds for trial in pair]
        if objective == "run" and calls is None:
            return self._pool.costs(pair, rounds, "run", timeout)
        if (roughly or calls is not None) and self._compile_slowly(pair):
            compiling = [[self.compile_seconds(trial)] * rounds for trial in pair]
        else:
            compiling = self._pool.costs(pair, rounds, "compile", timeout)
        if not calls:
            return compiling
        both = zip(compiling, self._pool.costs(pair, rounds, "run", timeout), strict=True)
        return [[once + calls * each for once, each in zip(*own, strict=True)] for own in both]

    def _began_better(self, pair: list[Trial]) -> bool:
        """First runs are both cold. Then a warm leader meets a challenger that is not warm yet."""
        if self._plan.objective != "run" or self._plan.is_about_compiling:
            return False
        old, new = (self.build_of(trial).first_run_seconds for trial in pair)
        return old > CLEAR_WIN * new

    def _compile_slowly(self, pair: list[Trial]) -> bool:
        return max(map(self.compile_seconds, pair)) > QUICK_COMPILE

    def _heats(self, pair: list[Trial]) -> Estimate:
        old: list[float] = []
        new: list[float] = []
        budget = self._budget
        slow_heats = _SLOW_HEATS if budget.round < 0.5 else _LONG_HEATS
        for rounds, bar in _QUICK_HEATS if budget.round < 0.1 else slow_heats:
            if old and not budget.allows(rounds * budget.round):
                break
            patience = budget.patience(self._pool.is_cold(pair))
            more = self.costs(pair, rounds, roughly=True, timeout=patience)
            old, new = old + more[0], new + more[1]
            gain = Estimate.gain(old, new)
            # Noise only adds time, so the best rounds tell whether a loss or a lead is real.
            at_best = Estimate.gain([min(old)], [min(new)]).value
            if max(gain.value, at_best) < bar or (len(old) >= 3 and gain.low > CLEAR_WIN):
                break
        return gain if at_best >= WORTHWHILE else Estimate(*(min(x, at_best) for x in gain))
