"""Measures how far rounding moves each element of a program's outputs."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from xlaflags import floats
from xlaflags.floats import Array

Sampler = Callable[[int], Sequence[Array]]
"""Gives the outputs of a run whose rounding errors are drawn anew for each seed."""
Spreads = list[Array]
"""For each output, flat: each element's standard deviation between such runs."""
_ROUGH_RUNS, _THOROUGH_RUNS, _FEWEST_GAPS = 12, 24, 5
_GAP_TO_DEVIATION = 0.886  # For a normal distribution. Squares could overflow.


class Yardstick:
    """A yardstick runs nothing until it is asked, and keeps what it measured.

    `rough` is cheap and may miss some rounding, so it can only show a match. `thorough` decides
    the rest. They stop early after `seconds`, and `rough` sooner if `thorough` follows.
    `epsilon` is that of the program's coarsest type.
    """

    def __init__(
        self,
        rough: Sampler,
        thorough: Sampler | None,
        inputs: Callable[[], Sequence[Array]],
        epsilon: Callable[[], float],
        seconds: float = 10.0,
    ) -> None:
        self._inputs, self.epsilon = inputs, functools.cache(epsilon)
        self._stages = [_Stage(rough, _ROUGH_RUNS, seconds / 4 if thorough else seconds)]
        if thorough:
            self._stages.append(_Stage(thorough, _THOROUGH_RUNS, seconds))

    def __iter__(self) -> Iterator[Spreads]:
        """Each is better than the last, and costs more."""
        for stage in self._stages:
            yield from stage

    @functools.cached_property
    def unit(self) -> float:
        """The size of the inputs, up to 1. An output that cancels to noise has none of its own."""
        sizes = [floats.typical(a) for a in self._inputs() if floats.is_float(a.dtype)]
        return min(floats.typical(np.array(sizes)) or 1.0, 1.0)


class _Stage:
    """A stage gives spreads after a few runs, which settle a clear case, and again after all."""

    def __init__(self, sample: Sampler, runs: int, seconds: float) -> None:
        self._sample, self._most_gaps, self._seconds_left = sample, runs - 1, seconds
        self._gaps = 0
        self._last: list[Array] = []
        self._totals: list[Array] = []

    def __iter__(self) -> Iterator[Spreads]:
        while self._gaps < _FEWEST_GAPS:
            self._add_a_gap()
        if self._goes_on:
            yield self._spreads()
        while self._goes_on:
            self._add_a_gap()
        self._last = []
        yield self._spreads()

    @property
    def _goes_on(self) -> bool:
        return self._gaps < self._most_gaps and self._seconds_left > 0

    def _add_a_gap(self) -> None:
        if not self._gaps:
            self._last = [output.reshape(-1) for output in self._sample(0)]
            self._totals = [np.zeros(output.size) for output in self._last]
        start = time.monotonic()
        outputs = [output.reshape(-1) for output in self._sample(self._gaps + 1)]
        with np.errstate(over="ignore"):
            for total, before, after in zip(self._totals, self._last, outputs, strict=True):
                total += floats.distance(before, after)
        self._last, self._gaps = outputs, self._gaps + 1
        self._seconds_left -= time.monotonic() - start

    def _spreads(self) -> Spreads:
        return [total * (_GAP_TO_DEVIATION / self._gaps) for total in self._totals]
