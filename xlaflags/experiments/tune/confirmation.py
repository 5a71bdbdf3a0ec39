"""Only new builds, which played no part in the search, decide whether there is a win."""

from dataclasses import replace
from statistics import median
from typing import NamedTuple

from xlaflags.experiments.statistics import MIN_SAMPLES, WORTHWHILE, Estimate, is_win
from xlaflags.experiments.tune.budget import SIDE_ROUNDS, Budget
from xlaflags.experiments.tune.plan import Plan
from xlaflags.experiments.tune.race import CLEAR_WIN, LIKELY_WIN, Race, rebuilt
from xlaflags.trials import Objective, Pool, Trial, Want

_LUCK_OF_A_PROCESS = 1.1
_ROBUST_ROUNDS = 15
"""The interval of this many leaves out three at each end."""


class Confirmation(NamedTuple):
    """A confirmation is the leader's gain over the baseline, and what that rests on."""

    gain: Estimate
    baseline: float
    rounds: int
    leader: Trial
    """The very build that was measured."""
    bar: float = WORTHWHILE

    @classmethod
    def of(cls, race: Race, pair: list[Trial], rounds: int, roughly: bool = False) -> Confirmation:
        before, after = race.costs(pair, rounds, roughly=roughly)
        return cls(Estimate.gain(before, after), median(before), rounds, pair[1])

    @classmethod
    def patiently(cls, race: Race, pair: list[Trial], budget: Budget) -> Confirmation:
        """Among few rounds, one that was disturbed decides the interval, so a likely win gets more."""
        before, after = race.costs(pair, rounds := budget.final_rounds)
        gain, extra = Estimate.gain(before, after), _ROBUST_ROUNDS - rounds
        is_quick = extra * (median(before) + median(after)) < budget.overtime
        if extra > 0 and is_quick and gain.low <= LIKELY_WIN <= gain.value:
            more = race.costs(pair, extra)
            before, after = before + more[0], after + more[1]
        return cls(Estimate.gain(before, after), median(before), len(before), pair[1])

    @property
    def is_win(self) -> bool:
        """Too few rounds give no interval, so their gain must be beyond any noise."""
        return is_win(self.gain, self.bar if self.rounds >= MIN_SAMPLES else CLEAR_WIN)


def confirm(pool: Pool, race: Race, pair: list[Trial], plan: Plan, budget: Budget) -> Confirmation:
    """The smaller gain counts: that of both in one new process, or that of each in its own.

    One process is fair to both. But how many pages a run faults in depends on what the allocator
    has seen, and in a user's script it has seen only one of them.
    """
    if plan.objective == "memory":
        return Confirmation.of(race, pair, MIN_SAMPLES)
    if budget.confirms_only_apart:
        return _apart(pool, race, pair, budget)._replace(bar=_LUCK_OF_A_PROCESS)
    if budget.allows_a_restart:
        pool.close()
    together = Confirmation.patiently(race, rebuilt(pair), budget)
    if not (together.is_win and budget.confirms_apart):
        return together
    return min(together, _apart(pool, race, pair, budget), key=lambda c: (c.is_win, c.gain))


def _apart(pool: Pool, race: Race, pair: list[Trial], budget: Budget) -> Confirmation:
    pool.close()
    apart = [replace(trial, place=trial.place._replace(copy=n)) for n, trial in enumerate(pair)]
    pool.run_all([trial.wanting(Want.COMPILATION) for trial in apart])
    pool.costs(apart, 2)  # The first runs find the allocator in a state that no later one does.
    return Confirmation.patiently(race, apart, budget)


def costs_of_the_winner(
    pool: Pool, race: Race, pair: list[Trial], objective: Objective, executes: bool
) -> dict[str, float]:
    """The winner's cost over the baseline's, in what the search did not lower."""
    before, after = (max(race.build_of(trial).memory["total"], 1) for trial in pair)
    ratios = {"compile": race.compile_seconds(pair[1]) / race.compile_seconds(pair[0])}
    ratios["memory"] = after / before
    if executes and objective != "run":
        ratios["run"] = 1 / Estimate.gain(*pool.costs(pair, SIDE_ROUNDS)).value
    return {name: ratio for name, ratio in ratios.items() if name != objective}
