"""Compares two sets of outputs, within tolerances that suit their types."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from xlaflags.hlo.index import Index
from xlaflags.hlo.literals import Array
from xlaflags.hlo.shapes import type_names
from xlaflags.runner import arrays
from xlaflags.runner.results import Agreement, Element

_WORST_SHOWN = 5
_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}
_CHUNK = 1 << 20


def precision_floor(index: Index) -> float:
    """A result is no more exact than the least exact float type that it passed through."""
    used = {type_names()[op.shape.element_type] for op in index if op.opcode != "constant"}
    coarse = {"bf16": "bfloat16", "f16": "float16", "f32": "float32", "c64": "float32"}
    if any(name.startswith(("f8", "f6", "f4")) for name in used):
        return _TOLERANCES["bfloat16"]
    return max((_TOLERANCES[coarse[name]] for name in used if name in coarse), default=0.0)


def compare(
    outputs: Sequence[Any],
    expected: Sequence[Any],
    against: str,
    floor: float = 0.0,
    tolerance: float | None = None,
) -> Agreement:
    """An element may be off by `tolerance` times its size plus the size of a large element."""
    elements = differing = both_nan = 0
    worst: list[tuple[float, Element]] = []
    identical, largest = True, 0.0
    for position, pair in enumerate(zip(outputs, expected, strict=True)):
        actual, wanted = map(arrays.on_host, pair)
        allowed = _tolerance(wanted.dtype, floor) if tolerance is None else tolerance
        flat_actual, flat_wanted = actual.reshape(-1), wanted.reshape(-1)
        typical = _large_magnitude(flat_wanted) if allowed else 0.0
        elements += wanted.size
        for start in range(0, wanted.size, _CHUNK):
            a, b = flat_actual[start : start + _CHUNK], flat_wanted[start : start + _CHUNK]
            unequal = np.flatnonzero(a != b)
            with np.errstate(all="ignore"):
                a, b = _wide(a[unequal]), _wide(b[unequal])
                nan = np.isnan(a) & np.isnan(b)
                error = np.where(nan, 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))
                excess = np.nan_to_num(
                    error / (allowed * (abs(b) + typical)), nan=np.inf, posinf=np.inf
                )
            excess[nan] = 0
            both_nan += int(nan.sum())
            identical &= bool(nan.all())
            largest = max(largest, float(error.max(initial=0)))
            bad = np.flatnonzero(excess > 1)
            differing += bad.size
            for i in bad[np.argsort(-excess[bad])[:_WORST_SHOWN]]:
                at = start + unequal[i]
                index = tuple(map(int, np.unravel_index(at, wanted.shape)))
                worst.append(
                    (
                        excess[i],
                        Element(position, index, str(flat_actual[at]), str(flat_wanted[at])),
                    )
                )
    worst.sort(key=lambda entry: -entry[0])
    shown = [element for _, element in worst[:_WORST_SHOWN]]
    return Agreement(against, elements, differing, both_nan, identical, largest, shown)


def is_finite(value: Any) -> bool:
    array = arrays.on_host(value)
    return not _is_float(array.dtype) or bool(np.isfinite(array).all())


def has_nan(value: Any) -> bool:
    array = arrays.on_host(value)
    return _is_float(array.dtype) and bool(np.isnan(array).any())


def _is_float(dtype: Any) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _tolerance(dtype: Any, floor: float) -> float:
    if not _is_float(dtype):
        return 0.0
    info = ml_dtypes.finfo(dtype)
    return max(_TOLERANCES.get(info.dtype.name, float(info.eps)), floor)


def _large_magnitude(flat: Array) -> float:
    """A high percentile, so that one huge mask value does not excuse every error."""
    sample = abs(_wide(flat[:: flat.size // 10_007 + 1]))
    sample = np.sort(sample[np.isfinite(sample)])
    return float(sample[int(0.75 * sample.size)]) if sample.size else 0.0
