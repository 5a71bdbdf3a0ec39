"""Puts drafts of a config through confirmation, and enters the one that passes in the result."""

import contextlib
import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from xlaflags.errors import RunError
from xlaflags.experiments.jobs import advice, settings
from xlaflags.experiments.jobs.confirmation import MOST_PAIRS, USUAL_PAIRS, Confirmation, missed_in
from xlaflags.experiments.jobs.draft import Drafter, Drafts
from xlaflags.experiments.jobs.result import JobTuning, TunedModule
from xlaflags.experiments.jobs.schedule import Schedule
from xlaflags.experiments.jobs.timing import Timer
from xlaflags.sources.config import Runtime
from xlaflags.trials.jobs import JobOutcome

_EARLY_GAIN = 1.1
"""An early look is one more chance to pass by luck, so its whole interval must lie above this."""


@dataclass
class Claims:
    """These are the only figures that reach `result`."""

    result: JobTuning
    recorded: JobOutcome
    modules: Sequence[TunedModule]
    drafter: Drafter
    drafts: Drafts
    timer: Timer
    schedule: Schedule
    max_memory: float
    _begun: dict[str, Confirmation] = field(default_factory=dict)

    def confirm(self, runtime: Runtime, *, is_early: bool = False) -> Runtime:
        """The modules' present flags. Returns the settings, less any that took too much memory."""
        result, schedule = self.result, self.schedule
        if (text := self.drafter.text(self.modules, runtime)) in (self.drafts.kept, result.config):
            return runtime
        confirmation = self._confirmation_of(text)
        try:
            pairs = USUAL_PAIRS if is_early else MOST_PAIRS
            confirmation.take(schedule.left, schedule.patience, pairs)
        except RunError as failure:
            result.notes.append(f"A config was not confirmed, since {failure}")
            return runtime
        except KeyboardInterrupt:
            if confirmation.pairs >= USUAL_PAIRS and confirmation.fits:
                self._judge(confirmation, text, runtime)
            raise
        if confirmation.missed:
            for module in self.modules:
                module.is_unsteady = module.fingerprint in confirmation.missed
            return self.confirm(runtime, is_early=is_early)
        if not confirmation.fits:
            ratio = confirmation.memory_ratio
            result.notes.append(f"A config took {ratio:.2f}x the memory. --max-memory allows that.")
            thrifty = settings.thrifty(runtime)
            return runtime if thrifty == runtime else self.confirm(thrifty, is_early=is_early)
        if not is_early or (confirmation.is_win and confirmation.gain.low > _EARLY_GAIN):
            self._judge(confirmation, text, runtime)
        return runtime

    def try_the_cache(self) -> None:
        result, recorded = self.result, self.recorded
        seconds = (result.baseline_seconds or self.schedule.baseline_seconds) / result.speedup
        compiling = sum(module.compile_seconds for module in self.modules) / len(recorded.reports)
        if (share := min(compiling / recorded.wall_seconds, 0.8)) < advice.NOTABLE:
            return
        if self.schedule.left() < 2 * seconds:
            gain = f"up to about {1 / (1 - share):.1f}x faster than without it (not measured)"
            result.notes.append(advice.on_the_cache(gain))
            return
        job = self.drafts.job_under(result.config or self.drafts.kept)
        with contextlib.suppress(RunError):
            warm = advice.seconds_with_a_warm_cache(self.timer, job, self.schedule.patience)
            result.cache_speedup = seconds / warm
            if result.cache_speedup > 1.1:
                gain = f"another {result.cache_speedup:.1f}x faster (one run)"
                result.notes.append(advice.on_the_cache(gain))

    def _confirmation_of(self, text: str) -> Confirmation:
        """To begin again with the same config would give it one more chance to pass by luck."""
        if text not in self._begun:
            tuned = self.drafts.job_under(text)
            has_missed = any(module.is_unsteady for module in self.modules)
            wanted = set() if has_missed else self.drafts.fingerprints_for(tuned)
            misses = functools.partial(missed_in, fingerprints=wanted, recorded=self.recorded)
            pair = self.drafts.baseline, tuned
            self._begun[text] = Confirmation(self.timer, *pair, self.max_memory, misses)
        return self._begun[text]

    def _judge(self, confirmed: Confirmation, text: str, runtime: Runtime) -> None:
        result, gain, memory = self.result, confirmed.gain, confirmed.memory_ratio
        self.schedule.baseline_seconds = confirmed.seconds
        self.schedule.tuned_seconds = confirmed.seconds / gain.value
        result.baseline_seconds = result.baseline_seconds or confirmed.seconds
        if not confirmed.is_win:
            more = " A larger --budget gives more pairs." if gain.value > 1.05 else ""
            said = f"which shows no gain.{more}"
            if gain.low > 1:
                said = f"but {confirmed.steady_gain} after the start, so a long run would lose."
            result.notes.append(f"A config measured {gain} in {confirmed.pairs} pairs, {said}")
        elif gain.value > result.speedup:
            result.gain, result.pairs, result.config = gain, confirmed.pairs, text
            result.baseline_seconds, result.memory_ratio = confirmed.seconds, memory
            result.runtime, result.steady_gain = runtime, confirmed.steady_gain
            result.modules = [copy.copy(module) for module in self.modules]
