"""A digest of a module's code and shapes that is the same in whichever form the module is met.

Text, protos and StableHLO differ in names, order, unused tuple elements and how shardings are
spelt. So each op is digested from what it computes and from its operands' digests.
"""

import functools
import hashlib
import math
from typing import Any

from xlaflags.hlo.index import Index, is_annotation
from xlaflags.protos import Message, xla
lazy from xlaflags.boundary import hlo
lazy from xlaflags.hlo import fingerprint_cache, literals

_SMALL_CONSTANT = 10
"""Elements. A text dump shortens any larger constant to `{...}`."""
_SMALLEST_NORMAL = 2.0**-126
_PLUMBING = ("get-tuple-element", "tuple", "constant")
_ATTRIBUTES = frozenset({
    "parameter_number", "tuple_index", "dimensions", "window", "convolution_dimension_numbers",
    "slice_dimensions", "dynamic_slice_sizes", "padding_config", "custom_call_target",
    "dot_dimension_numbers", "ragged_dot_dimension_numbers", "fft_type", "fft_length",
    "comparison_direction", "gather_dimension_numbers", "gather_slice_sizes",
    "scatter_dimension_numbers", "indices_are_sorted", "unique_indices", "exponent_bits",
    "mantissa_bits", "triangular_solve_options", "cholesky_options", "k", "largest", "is_stable",
})  # fmt: skip


class Lowering:
    """This is StableHLO on its way to XLA, whose fingerprint is worked out only if a rule asks."""

    def __init__(self, stablehlo: Any, made_from: Any = None) -> None:
        """A replay goes by the name and the fingerprint of the module that it was made from."""
        self._stablehlo, self._made_from = stablehlo, made_from
        self.name: str = made_from.name if made_from else hlo.name_of(stablehlo)

    def makes_at_most(self, elements: int) -> bool:
        return hlo.makes_at_most(self._stablehlo, elements)

    @functools.cached_property
    def fingerprint(self) -> str:
        if self._made_from:
            return str(self._made_from.fingerprint)
        if not (found := fingerprint_cache.recall(key := fingerprint_cache.key(self._stablehlo))):
            fingerprint_cache.keep(key, found := of_stablehlo(self._stablehlo))
        return found


def of_stablehlo(module: Any) -> str:
    return of(Index(xla.HloModuleProto.FromString(hlo.from_stablehlo(module))))


def of(index: Index) -> str:
    computations: dict[int, bytes] = {}
    for computation in index.module.computations:  # Callees come first, and so do operands.
        ops: dict[int, bytes] = {}
        work = set()  # An op that the result does not need may still have effects.
        for op in computation.instructions:
            operands = [ops[operand] for operand in op.operand_ids]
            if is_annotation(op) and len(operands) == 1:
                ops[op.id] = operands[0]
                continue
            called = [computations[callee] for callee in op.called_computation_ids]
            ops[op.id] = _digest(_described(op).encode(), *operands, *called)
            if op.opcode not in _PLUMBING:
                work.add(ops[op.id])
        computations[computation.id] = _digest(ops[computation.root_id], *sorted(work))
    return computations[index.entry.id].hex()[:12]


def _described(op: Message) -> str:
    parts = [op.opcode, _sizes(op.shape)]
    parts += [
        f"{field.name}={text}"
        for field, value in op.ListFields()
        if field.name in _ATTRIBUTES and (text := str(value))
    ]
    if op.opcode in ("dot", "convolution"):
        precision = op.precision_config
        parts += [max(precision.operand_precision, default=0), precision.algorithm]
    elif op.opcode == "constant" and _is_printed(op):
        # A text dump loses the payload of a NaN, as `str` does, and may flush a subnormal number.
        values = literals.to_arrays(op.literal)[0].ravel().tolist()
        parts += [0 if abs(value) < _SMALLEST_NORMAL else value for value in values]
    return str(parts)


def _is_printed(constant: Message) -> bool:
    is_small = math.prod(constant.shape.dimensions) <= _SMALL_CONSTANT
    return is_small and constant.HasField("literal") and not constant.shape.tuple_shapes


def _sizes(shape: Message) -> list[Any]:
    return [shape.element_type, *shape.dimensions, *map(_sizes, shape.tuple_shapes)]


def _digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()
