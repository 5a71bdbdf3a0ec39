"""Compares chaotic outputs, whose elements say nothing one by one, by a few averages of each."""

import math
from collections.abc import Sequence

import numpy as np

from xlaflags import floats
from xlaflags.floats import Array

_DEVIATIONS = 6
_DISTANCE = -1


class Summaries:
    """These are the averages of several runs that differ from the expected one only by rounding."""

    def __init__(self, expected: Sequence[Array], epsilon: float) -> None:
        self._expected = expected
        self._scales = [floats.typical(array) or 1.0 for array in expected]
        # An average that no run moves may still be off by an error that is too small to see.
        self._slack = np.array([[math.sqrt(epsilon) * floats.is_float(a.dtype)] for a in expected])
        self._runs: list[Array] = []

    def __len__(self) -> int:
        return len(self._runs)

    def add(self, outputs: Sequence[Array]) -> None:
        self._runs.append(self._of(outputs))

    def admit(self, outputs: Sequence[Array]) -> bool:
        """Whether these could be of one more such run."""
        off = self._of(outputs) - np.mean(self._runs, axis=0)
        off[:, _DISTANCE] = off[:, _DISTANCE].clip(min=0)  # To be nearer is no fault.
        allowed = _DEVIATIONS * np.std(self._runs, axis=0, ddof=1) + self._slack
        return bool((abs(off) <= allowed + 1e-12).all())

    def _of(self, outputs: Sequence[Array]) -> Array:
        rows = []
        for output, expected, scale in zip(outputs, self._expected, self._scales, strict=True):
            values, usual = _tamed(output, scale), _tamed(expected, scale)
            parts = values, abs(values), ~np.isfinite(floats.wide(output)), abs(values - usual)
            rows.append([part.sum() / max(output.size, 1) for part in parts])
        return np.array(rows)


def _tamed(array: Array, scale: float) -> Array:
    """So that one huge value, as from a step that diverged, does not outweigh the rest."""
    wide = floats.wide(array)
    with np.errstate(all="ignore"):
        tamed: Array = np.nan_to_num(
            np.arcsinh((wide.real + wide.imag) / scale), posinf=0, neginf=0
        )
    return tamed
