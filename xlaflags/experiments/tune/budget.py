"""How `tune` divides its time: the search gets what the final confirmation leaves."""

import math
import time

from xlaflags.experiments.statistics import MIN_SAMPLES
from xlaflags.experiments.tune.plan import Plan
from xlaflags.trials import Measurement

SIDE_ROUNDS = 3
"""For telling the run time, when that is not the objective."""
_SHORTEST_SAMPLE, QUICK_COMPILE = 0.005, 0.25
_MOST_ROUNDS = 40
_MAPPED_BYTES = 128 << 10
"""The allocator may map a larger block anew for each run, depending on what came before it."""


class Budget:
    """A budget is made once the baseline is built, and foresees every cost from what that took."""

    def __init__(self, plan: Plan, start: float, base: Measurement) -> None:
        self._plan, self._deadline = plan, start + plan.budget
        self._start_up = time.monotonic() - start
        self._base_compile = self._compile = base.compile_seconds
        self._run = base.first_run_seconds
        self._new_worker = max(self._start_up - self._compile - self._run, 0)
        self.allows_a_restart = self._new_worker < plan.budget / 8
        fresh = base.memory["total"] - base.memory["arguments"]
        is_sensitive = plan.objective == "run" and base.platform == "cpu" and fresh > _MAPPED_BYTES
        self.confirms_apart = is_sensitive and self.allows_a_restart
        """Whether each side is also timed in a process of its own."""
        is_slow = plan.objective == "run" and self._compile > max(plan.budget / 30, 1)
        self._is_slow_on_cpu, self._has_a_leader = is_slow and base.platform == "cpu", False
        self.overtime = plan.budget / 6
        """What more rounds may take, where the final ones leave a doubt."""
        self.interim_rounds = min(self._rounds_in(plan.budget / 200), 2 * MIN_SAMPLES)

    def expect(self, leader_compiles_in: float) -> None:
        """Later candidates go on top of the leader, so they take about as long to compile."""
        self._compile, self._has_a_leader = leader_compiles_in, True

    @property
    def confirms_only_apart(self) -> bool:
        """Then the two are built side by side, and no more. So it is for a leader that came late."""
        return self._is_slow_on_cpu or (self.confirms_apart and not self.allows(-self._once / 2))

    @property
    def round(self) -> float:
        """Seconds for one sample of each of two candidates, during the search."""
        compiling = (
            self._compile if self._plan.counts_compiling and self._compile < QUICK_COMPILE else 0
        )
        return 2 * max(
            compiling + (self._run if self._plan.objective == "run" else 0), _SHORTEST_SAMPLE
        )

    @property
    def final_rounds(self) -> int:
        if self._plan.objective != "compile" or self._base_compile < QUICK_COMPILE:
            return self._rounds_in(self._plan.budget / 15)
        return min(max(int(self._plan.budget / 4 / self._two_builds), 1), MIN_SAMPLES)

    @property
    def overhead(self) -> float:
        """Seconds for the baseline and the final confirmation."""
        return self._start_up + self._confirming()

    def for_candidates(self, count: int, at_once: int = 1) -> float:
        return math.ceil(count / at_once) * self._compile + count * (self._run + 3 * self.round)

    def batch(self, at_once: int, kept_back: int) -> int:
        """How many candidates to build next. Twice as many as workers keeps those evenly busy."""
        if self._spare() < 2 * self._new_worker:
            at_once = 1  # Starting more workers would not pay.
        sizes = range(1 if at_once == 1 else 2 * at_once, 0, -1)
        reserve = self.for_candidates(kept_back)
        return next((n for n in sizes if self.allows(reserve + self.for_candidates(n, at_once))), 0)

    def allows(self, seconds: float) -> bool:
        return self._spare() > seconds

    def patience(self, is_cold: bool) -> float:
        """How long a candidate may take before it counts as hung."""
        usual = 2 * (max(self._compile, self._base_compile) + self._run) + self.round
        warm = min(3 + 4 * usual, max(self._spare(), 1 + 2 * usual))
        return warm + 5 + 2 * self._new_worker if is_cold else warm

    def patience_for_odd_inputs(self, is_cold: bool) -> float:
        """An adaptive solver never ends on NaN, and waiting for it is no part of the search."""
        warm = 1 + 3 * self._base_compile + min(10 * self._run, 3 + 3 * self._run)
        return warm + 5 + 2 * self._new_worker if is_cold else warm

    @property
    def _two_builds(self) -> float:
        return self._base_compile + self._compile

    def _spare(self) -> float:
        return self._deadline - time.monotonic() - self._confirming()

    def _confirming(self) -> float:
        if self._plan.calls is not None or self._plan.objective == "memory":
            return 0
        if self._plan.objective == "compile":
            building = self.final_rounds * self._two_builds
            return self._restart + building + 2 * SIDE_ROUNDS * self._run
        if self._is_slow_on_cpu:
            return self._new_worker + self._two_builds * 0.7 + self.final_rounds * self.round
        return 2 * self._once if self.confirms_apart and self._has_a_leader else self._once

    @property
    def _once(self) -> float:
        """Seconds for one confirmation of a run time."""
        return self._restart + self._two_builds + self._run + self.final_rounds * self.round

    @property
    def _restart(self) -> float:
        return self._new_worker if self.allows_a_restart else 0

    def _rounds_in(self, seconds: float) -> int:
        return min(max(int(seconds / self.round), MIN_SAMPLES), _MOST_ROUNDS)
