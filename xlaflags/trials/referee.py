"""Judges a trial's outputs. What they are held against, and the yardstick, come from trials too."""

import functools
import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xlaflags.data import comparison
from xlaflags.data.agreement import Agreement
from xlaflags.data.yardstick import Yardstick
from xlaflags.errors import ModuleError, RunError
from xlaflags.hlo import rounding
from xlaflags.hlo.module import Module
from xlaflags.options import DebugOptions
from xlaflags.registry import installed
from xlaflags.registry.catalogue import data
from xlaflags.sources.text import parse
from xlaflags.trials.outcome import Laboratory, Measurement, required
from xlaflags.trials.trial import Trial, Want

UNOPTIMIZED = "unoptimized"


class Referee:
    """A referee remembers what it has been told to expect, and how far rounding moves that."""

    def __init__(
        self,
        lab: Laboratory,
        tolerance: float | None = None,
        shakes: bool = True,
        patience: float = math.inf,
    ) -> None:
        """Unless it `shakes` every op, which takes a compilation, it may take rounding for a fault.

        So it may too once shaken runs and references have used up its `patience`, in seconds.
        """
        self._shakes, self._patience = shakes, patience
        self._lab, self._tolerance = lab, tolerance
        self._expected: dict[Trial, Measurement] = {}
        self._references: dict[object, tuple[Trial, str]] = {}
        self._yardstick = functools.cache(self._new_yardstick)
        self._fruitless: set[Trial] = set()

    def expected(self, trial: Trial, timeout: float | None = None) -> Measurement:
        """Raises RunError if the trial fails."""
        if (trial := trial.wanting(Want.OUTPUTS)) not in self._expected:
            self._expected[trial] = required(self._lab.run(trial, timeout))
        return self._expected[trial]

    def judge(
        self,
        outputs: Sequence[Any],
        baseline: Trial,
        title: str = "the baseline",
        *,
        faults_only: bool = False,
    ) -> Agreement:
        expected = self.expected(baseline).outputs
        return self.judge_by(outputs, expected, baseline, title, faults_only=faults_only)

    def judge_by(
        self,
        outputs: Sequence[Any],
        expected: Sequence[Any],
        source: Trial,
        title: str = "the baseline",
        *,
        faults_only: bool = False,
    ) -> Agreement:
        """Against arrays at hand. `source` is the trial on which to measure rounding."""
        found, wanted = ([array.shape for array in side] for side in (outputs, expected))
        if found != wanted:
            raise ModuleError(f"{title} have the shapes {wanted}, not {found}. Is the file whole?")
        yardstick = self._yardstick(source.wanting(Want.OUTPUTS))
        return comparison.compare(outputs, expected, title, yardstick, self._tolerance, faults_only)

    def cannot_match(self, outputs: Sequence[Any], baseline: Trial) -> bool:
        """Whether that is plain without measuring rounding."""
        if self._tolerance is not None:
            return bool(self.judge(outputs, baseline).differing)
        epsilon = self._yardstick(baseline.wanting(Want.OUTPUTS)).epsilon()
        return comparison.cannot_match(outputs, self.expected(baseline).outputs, epsilon)

    def check(self, outputs: Sequence[Any], trial: Trial, against: str = UNOPTIMIZED) -> Agreement:
        """Against the trial with optimizations off, or on the named platform or interpreter."""
        return self.judge(outputs, *self.reference(trial, against))

    def reference(self, trial: Trial, against: str = UNOPTIMIZED) -> tuple[Trial, str]:
        """The trial that `check` holds outputs against, and what it is called."""
        plain = replace(trial.program, options=DebugOptions(), isolated=True, build=0)
        if (key := (plain, against)) not in self._references:
            self._references[key] = self._reference(plain, against)
        reference, title = self._references[key]
        return replace(reference, variations=trial.variations), title

    def allowances(self, reference: Trial) -> list[Any]:
        """For each element of its outputs, the error from which on it surely differs."""
        yardstick = self._yardstick(reference.wanting(Want.OUTPUTS))
        return comparison.allowances(self.expected(reference).outputs, yardstick, self._tolerance)

    def _reference(self, plain: Trial, against: str) -> tuple[Trial, str]:
        if os.sep in against:
            return replace(plain, place=plain.place._replace(python=against)), against
        module, platform = plain.module, required(self._lab.run(plain)).platform
        if against != UNOPTIMIZED:
            place, coarser = plain.place._replace(platform=against), platform != "cpu"
            elsewhere = replace(plain, place=place, rounds_like=platform if coarser else None)
            return elsewhere, f"the platform {against}"
        if isinstance(module, Module) and module.optimized_for == platform:
            raise ModuleError(
                f"{module.name} is already optimized. Check its before_optimizations dump instead."
            )
        # XLA needs some of its passes to compile some modules at all, so try the plainest first.
        *plainer, last = data("curated")["reference"]["attempts"]
        for flags in plainer:
            widened = replace(plain, options=available(flags), rounding="precise")
            # Where long sums cannot be widened, adding them in a tree is the next best.
            in_a_tree = available([flag.replace(",tree_reduction_rewriter", "") for flag in flags])
            for attempt in (widened, plain.under(in_a_tree)):
                if found := self._slow_attempt(attempt.wanting(Want.OUTPUTS)):
                    self._expected[attempt.wanting(Want.OUTPUTS)] = found
                    return attempt, "the unoptimized reference"
        if self._patience <= 0:
            raise RunError("there was no time to run the unoptimized reference", "hang")
        return plain.under(available(last)), "the reference without code optimization"

    def _new_yardstick(self, source: Trial) -> Yardstick:
        """From `source` on nudged inputs; and where that is not enough, with every op shaken too."""
        shaken = with_every_op_shaken(source)

        def timeout() -> float:
            usual = self.expected(source)
            return 30 + 20 * (usual.compile_seconds + usual.first_run_seconds)

        def rough(seed: int) -> list[Any]:
            found = self._attempt(source.varied("nudged", seed), timeout())
            return (found or self.expected(source)).outputs

        def thorough(seed: int) -> list[Any]:
            found = self._slow_attempt(shaken.varied("nudged", seed), timeout())
            return found.outputs if found else rough(seed)

        setting = required(self._lab.run(source.program))
        is_spread, platform = setting.hosts > 1, source.rounds_like or setting.platform
        yardstick = Yardstick(
            rough,
            thorough if self._shakes else None,
            lambda: required(self._lab.run(source.wanting(Want.INPUTS))).inputs,
            lambda: rounding.coarsest_epsilon(source.module.index, platform),
            seconds=math.inf if is_spread else min(max(self._patience / 2, 1), 10.0),
        )
        if is_spread:  # Hosts see different shards, and must still run the same trials.
            _ = list(yardstick), yardstick.unit
        return yardstick

    def _slow_attempt(self, trial: Trial, timeout: float = math.inf) -> Measurement | None:
        """Unoptimized code can be a hundred times slower, so it draws on the referee's patience."""
        if (seconds := min(timeout, self._patience)) <= 0:
            return None
        start = time.monotonic()
        found = self._attempt(trial, seconds if seconds < math.inf else None)
        self._patience -= time.monotonic() - start
        return found

    def _attempt(self, trial: Trial, timeout: float | None = None) -> Measurement | None:
        """A small change may trip the program's own checks. Anything worse is not tried again."""
        if trial.program in self._fruitless:
            return None
        try:
            outcome = self._lab.run(trial, timeout)
        except ModuleError:  # The module does not lend itself to that rewrite.
            outcome = None
        if isinstance(outcome, Measurement):
            return outcome
        if outcome is None or outcome.kind != "run error":
            self._fruitless.add(trial.program)
        return None


def with_every_op_shaken(trial: Trial) -> Trial:
    options = available(data("curated")["reference"]["shaken"])
    return replace(trial, options=options, isolated=True, rounding="shaken")


def available(flags: Sequence[str]) -> DebugOptions:
    known = [flag for flag in flags if flag[2:].split("=")[0] in installed().flags]
    return parse(known, origin="reference")
