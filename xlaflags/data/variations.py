"""Variations on an input. Each is a function of an array and a seed, and leaves integers alone."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from xlaflags import floats
from xlaflags.floats import Array

Seed = tuple[int, ...]
Variation = Callable[[Array, Seed], Array]


def nudged(array: Array, seed: Seed) -> Array:
    """Each element moved as one op's rounding might move it. Whole numbers may be counts, and stay."""
    if not floats.is_float(array.dtype):
        return array
    slack = floats.slack(array.dtype)
    with np.errstate(all="ignore"):
        exact = array if array.itemsize >= 4 else array.astype(np.float32)
        noise = np.random.default_rng(seed).random(array.shape, np.float32)
        moved = np.asarray(exact + exact * ((noise - 0.5) * (2 * slack))).astype(array.dtype)
        is_count = (exact == np.round(exact)) & (abs(exact) < slack**-0.5)
        return np.where(is_count | ~np.isfinite(moved), array, moved)


def with_nan(array: Array, seed: Seed) -> Array:
    return _sprinkled(array, seed, lambda largest: [math.nan])


def with_infinities(array: Array, seed: Seed) -> Array:
    return _sprinkled(array, seed, lambda largest: [math.inf, -math.inf])


def with_large_values(array: Array, seed: Seed) -> Array:
    """The first is just short of where `exp` overflows. Products of the others still fit."""

    def values(largest: float) -> list[float]:
        sizes = [math.log(largest) - 0.2, largest**0.125, largest**0.25]
        return [sign * size for size in sizes for sign in (1, -1)]

    return _sprinkled(array, seed, values)


def _sprinkled(array: Array, seed: Seed, values: Callable[[float], list[float]]) -> Array:
    """Few elements change, so that most results still say something."""
    if not floats.is_float(array.dtype):
        return array
    chosen = values(float(ml_dtypes.finfo(array.dtype).max))[: array.size]
    changed = array.copy()
    places = np.random.default_rng(seed).choice(array.size, len(chosen), replace=False)
    changed.flat[places] = np.array(chosen).astype(array.dtype)
    return changed


EXTREMES: frozendict[str, Variation] = frozendict(
    {"NaN": with_nan, "infinities": with_infinities, "large values": with_large_values}
)


def named(kind: str, has_loop: bool) -> Variation:
    """In a module with a loop, a scalar may be its bound or its step, and is never made extreme."""
    if kind == "nudged":
        return nudged
    return lambda array, seed: array if has_loop and array.size < 2 else EXTREMES[kind](array, seed)
