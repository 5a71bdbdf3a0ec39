"""How a job's budget is divided: the steps get what the final confirmation leaves."""

import time

from xlaflags.experiments.jobs.confirmation import FEWEST_PAIRS, MOST_PAIRS, USUAL_PAIRS

FIRST_RUN_SHARE = 0.25
"""Of the budget. A longer job would leave no time for two pairs of runs."""
STEADY_SHARE = 0.04
"""Of the budget. For so long, the later runs of a job that was stopped repeat their calls."""
RUNS_IN_A_BUDGET = 10
"""With fewer, a search and its confirmation do not both fit."""
_CLEAR_GAIN = 1.3
"""A smaller one needs many pairs to stand out from a machine's noise."""
_MOST_FOR_CONFIRMING = 0.75
_CONFIRMING_SHARE, _TRIAGE_SHARE, _SETTINGS_SHARE = 0.5, 0.6, 0.45


class Schedule:
    """A schedule foresees the cost of later runs from the latest ones."""

    def __init__(self, budget: float) -> None:
        self.budget, self._deadline = budget, time.monotonic() + budget
        self.baseline_seconds = self.tuned_seconds = budget
        """Of one run, without the config and with it."""

    def make_room(self, was_stopped: bool) -> None:
        """For a budget that the user left to us. A job too long to finish repays a longer search."""
        more = max(RUNS_IN_A_BUDGET * self.baseline_seconds - self.left(), 0)
        more += self.budget if was_stopped else 0
        self.budget, self._deadline = self.budget + more, self._deadline + more

    def left(self) -> float:
        return self._deadline - time.monotonic()

    def spare(self) -> float:
        pairs = int(_CONFIRMING_SHARE * self.budget / self._pair_seconds)
        if USUAL_PAIRS * self._pair_seconds < _MOST_FOR_CONFIRMING * self.budget:
            pairs = max(pairs, USUAL_PAIRS)  # Two give an interval that hardly any gain clears.
        is_narrow = self.baseline_seconds < _CLEAR_GAIN * self.tuned_seconds
        most = MOST_PAIRS if is_narrow else USUAL_PAIRS + 2
        return self.left() - min(max(pairs, FEWEST_PAIRS), most) * self._pair_seconds

    def end_of_triage(self, compiling_share: float) -> float:
        """It gets some time in any case, or there would be nothing to confirm."""
        share = max(_TRIAGE_SHARE, compiling_share)  # The later steps gain little but in runs.
        return time.monotonic() + max(share * self.spare(), self.budget / 10)

    def end_of_settings(self) -> float:
        three_runs = min(self.spare(), 3.5 * self.tuned_seconds)
        return time.monotonic() + max(_SETTINGS_SHARE * self.spare(), three_runs)

    @property
    def allows_confirming_twice(self) -> bool:
        return USUAL_PAIRS * self._pair_seconds < self.left() / 5

    @property
    def patience(self) -> float:
        """How long a run may take before it counts as hung."""
        return 20 + 4 * self.baseline_seconds

    @property
    def _pair_seconds(self) -> float:
        return self.baseline_seconds + self.tuned_seconds
