"""What kind of work an op does, and how much."""

import math

from xlaflags.hlo.index import Index, shape_of
from xlaflags.hlo.topology import COLLECTIVES
from xlaflags.registry.protos import Message

CONTAINERS = ("while", "call", "conditional")
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_PARTIAL_READS = {"slice", "dynamic-slice", "dynamic-update-slice", "gather", "scatter"}
# A fusion belongs to the first category that any of its members does.
_CATEGORIES = {
    "matmul": {"dot", "ragged-dot"},
    "convolution": {"convolution"},
    "sort": {"sort", "topk"},
    "reduction": {"reduce", "reduce-window", "select-and-scatter"},
    "gather/scatter": {"gather", "scatter"},
    "library call": {"custom-call", "fft", "cholesky", "triangular-solve"},
    "control flow": set(CONTAINERS),
    "random": {"rng", "rng-bit-generator", "rng-get-and-update-state"},
}
_MOVES = {
    "broadcast",
    "concatenate",
    "convert",
    "copy",
    "iota",
    "pad",
    "reshape",
    "reverse",
    "transpose",
}


def members(op: Message, index: Index) -> list[Message]:
    if op.opcode != "fusion":
        return []
    inner = (member for member in index.called(op)[0].instructions if member.opcode not in FREE)
    return [leaf for member in inner for leaf in members(member, index) or [member]]


def category(op: Message, index: Index) -> str:
    opcodes = {member.opcode for member in members(op, index) or [op]}
    if op.opcode.startswith(COLLECTIVES):
        return "collective"
    for name, known in _CATEGORIES.items():
        if opcodes & known:
            return name
    return "data movement" if opcodes <= _MOVES | _PARTIAL_READS | FREE else "elementwise"


def flops(op: Message, index: Index) -> int | None:
    """Arithmetic operations in one call, where the shapes tell."""
    if op.opcode == "fusion":
        counts = [flops(member, index) for member in members(op, index)]
        return None if None in counts else sum(filter(None, counts))
    size = sum(leaf.size for leaf in shape_of(op).leaves)
    if op.opcode in ("dot", "convolution"):
        return 2 * size * index.contracted_size(op)
    if op.opcode == "reduce":
        return shape_of(index.operands(op)[0]).size
    if op.opcode == "reduce-window":
        return int(size * math.prod(dimension.size for dimension in op.window.dimensions))
    return {"elementwise": size, "data movement": 0}.get(
        category(op, index), 0 if op.opcode == "gather" else None
    )


def bytes_moved(op: Message, index: Index) -> int | None:
    """Bytes read and written in one call, unless it touches only part of an operand."""
    opcodes = {member.opcode for member in members(op, index) or [op]}
    if opcodes & (_PARTIAL_READS | set(CONTAINERS)):
        return None
    return sum(shape_of(value).nbytes for value in (op, *index.operands(op)))


def source_line(op: Message, index: Index) -> str | None:
    """For a fusion, that of the member with the most arithmetic."""
    parts = sorted(members(op, index), key=lambda member: -(flops(member, index) or 0))
    return next(filter(None, map(index.source_line, [*parts, op])), None)
