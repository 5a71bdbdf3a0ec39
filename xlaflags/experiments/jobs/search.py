"""Hands the modules that matter to the tuner of one module, and shares the time among them."""

import time
from collections.abc import Callable, Iterator, Sequence

from xlaflags.experiments.jobs import stand_in
from xlaflags.experiments.jobs.checking import Checker
from xlaflags.experiments.jobs.result import TunedModule
from xlaflags.experiments.jobs.schedule import Schedule
from xlaflags.experiments.tune.plan import Plan
from xlaflags.experiments.tune.race import LIKELY_WIN
from xlaflags.experiments.tune.result import Tuning
from xlaflags.experiments.tune.tuner import Tuner
from xlaflags.trials import Pool, Trial

_MATTERS = 0.1
"""A module's stake in the job, from which on it deserves a search."""


def mattering(modules: Sequence[TunedModule], schedule: Schedule) -> list[TunedModule]:
    """Those with most at stake come last."""
    least = _MATTERS * schedule.tuned_seconds
    return sorted((m for m in modules if m.calls and _at_stake(m) > least), key=_at_stake)


def shares(modules: list[TunedModule], schedule: Schedule) -> Iterator[tuple[TunedModule, float]]:
    """Each with its seconds. What one leaves, or is too little for it, goes to those after it."""
    for position, module in enumerate(modules):
        # A search can overrun by a build or two, as when it first measures rounding.
        spare = schedule.spare() - schedule.budget / 50 - 2 * module.compile_seconds
        seconds = spare * _at_stake(module) / sum(map(_at_stake, modules[position:]))
        # A search that can gain little is not worth the pairs that it costs the confirmation.
        seconds = min(seconds, 2 * schedule.budget * _at_stake(module) / schedule.tuned_seconds)
        # With less, it would only build again what is known.
        if seconds > 2 + 4 * (module.compile_seconds + module.call_seconds):
            yield module, seconds


def improve(
    module: TunedModule,
    pool: Pool,
    trial: Trial,
    plan: Plan,
    spare_bytes: float,
    progress: Callable[[str], None],
) -> Tuning:
    """The module gets the winner's flags, if they are better than those that it has."""
    start, flagged = time.monotonic(), trial.under(module.options)
    calls = module.calls * module.growth
    own = plan._replace(calls=calls, mostly_runs=module.mostly_runs)
    if short := stand_in.of(module, pool, flagged):
        seconds = plan.budget - min(stand_in.seconds_to_check(module), plan.budget / 2)
        own = own._replace(calls=calls * short.times_shorter, budget=seconds, least_gain=LIKELY_WIN)
        searched = short.trial
    elif module.is_chaotic:  # A candidate can match the results of its flags, but not the job's.
        searched = flagged
    else:
        searched, own = trial, own._replace(start=module.options)
    tuning = Tuner(pool, searched, own, start, progress).run()
    more_bytes = module.memory * (tuning.costs.get("memory", 1) - 1)
    if not tuning.options or more_bytes > spare_bytes or (short and tuning.interrupted):
        return tuning
    options = module.options | tuning.options
    if short:
        progress(f"checking {tuning.options} on a whole call of {module.name}")
        until = max(start + plan.budget, time.monotonic()) + plan.budget / 5
        checker = Checker(pool, plan, trial, tuning.platform, 2 * module.patience, until)
        verdict = stand_in.check(module, checker, options)
        if verdict.doubt:
            module.message = f"with {tuning.options}, {verdict.doubt}"
            return tuning
        module.is_chaotic = verdict.is_chaotic
    module.options, module.message = options, ""
    module.speedup *= tuning.speedup
    return tuning


def _at_stake(module: TunedModule) -> float:
    """A search saves more of a run than of a compilation that has been made cheap."""
    once = module.compile_seconds / module.compilations
    return (module.working_seconds * module.growth + once / 5) / module.speedup
