"""Decides whether a module, compiled more cheaply, still gives the job's own results."""

import functools
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from xlaflags.data.comparison import cannot_match
from xlaflags.errors import Error
from xlaflags.experiments.tune.plan import Plan
from xlaflags.hlo.module import Module
from xlaflags.hlo.rounding import coarsest_epsilon
from xlaflags.hlo.shortening import shortened
from xlaflags.trials import Measurement, Pool, Trial, required
from xlaflags.trials.referee import Referee

FIRST_ITERATIONS = 5


class Verdict(NamedTuple):
    """A verdict with no doubt is a match."""

    doubt: str = ""
    is_chaotic: bool = False
    """Then only the first iterations match. Over all of them, rounding alone may do as much."""


@dataclass
class Checker:
    """A checker holds trials of one module against `base`. Each has `patience`, in seconds."""

    pool: Pool
    plan: Plan
    base: Trial
    patience: float
    until: float

    def __post_init__(self) -> None:
        assert isinstance(self.base.module, Module)
        self._module = self.base.module
        self._epsilon = coarsest_epsilon(self._module.index)
        self.has_loop = any(op.opcode == "while" for op in self._module.index)
        self._may_be_shortened = self.has_loop and self._module.devices == 1

    def check(self, trial: Trial, found: Measurement) -> Verdict:
        plan, module, seconds = self.plan, self._module, self._seconds
        # Shaking every op takes a compilation several times as long.
        shakes = seconds > 6 * found.compile_seconds + 100 * found.first_run_seconds
        referee = Referee(self.pool, plan.tolerance, shakes, patience=seconds)
        expected = module.recorded_outputs or referee.expected(self.base).outputs
        is_strict = plan.tolerance is None and not plan.inexact
        is_visible = is_strict and cannot_match(found.outputs, expected, self._epsilon)
        # For an error too small to see, the trial's own rounding is as good a yardstick.
        source = trial if is_strict and not is_visible else self.base
        begins_alike = functools.cache(lambda: self._begins_alike(trial, found))
        if is_visible and not begins_alike():
            return Verdict("its results differ visibly, as a sampler's may; --inexact looks closer")
        if is_strict and self._may_be_shortened:
            whole = referee.judge_by(found.outputs, expected, source, faults_only=True)
            if not whole.differing and whole.undecided and begins_alike():
                return Verdict(is_chaotic=True)
        agreement = replace(referee.judge_by(found.outputs, expected, source), both_nan=0)
        if agreement.matches or (plan.inexact and not agreement.fails):
            return Verdict()
        return Verdict(
            str(agreement) if shakes else "its results could not be shown to match in time"
        )

    @property
    def _seconds(self) -> float:
        return max(min(self.patience, self.until - time.monotonic()), 1)

    @functools.cached_property
    def _beginning(self) -> tuple[Trial, Referee]:
        module = shortened(self._module, FIRST_ITERATIONS)
        return replace(self.base, module=module), Referee(self.pool, patience=self._seconds / 2)

    def _begins_alike(self, trial: Trial, whole: Measurement) -> bool:
        needed = 4 * whole.compile_seconds + 6 * whole.first_run_seconds
        if not self._may_be_shortened or needed > self._seconds:
            return False
        try:
            base, referee = self._beginning
            found = required(self.pool.run(base.under(trial.options), self.patience))
            expected = referee.expected(base, self.patience).outputs
            if cannot_match(found.outputs, expected, self._epsilon):
                return False
            # A sampler's first steps may diverge, and leave NaN among the numbers.
            agreement = referee.judge(found.outputs, base)
            is_mostly_numbers = agreement.both_nan < agreement.elements / 100
            return is_mostly_numbers and replace(agreement, both_nan=0).matches
        except Error:  # As when the module checks that its loop has finished.
            self._may_be_shortened = False
            return False
