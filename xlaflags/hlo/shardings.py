"""Changes the shardings of a rewritten module where jaxlib could not run it as it is."""

from xlaflags.hlo.index import Index
from xlaflags.registry.protos import Message


def keep_from_partitioner(index: Index) -> None:
    """For code that is already each device's own. XLA always partitions, but not manual ops."""
    _clear_summaries(index.module)
    pending, seen = [index.entry], set()
    while pending:
        for op in pending.pop().instructions:
            op.ClearField("sharding")
            op.sharding.type = "MANUAL"
            if op.opcode in ("call", "conditional", "while"):
                pending += [called for called in index.called(op) if called.id not in seen]
                seen.update(op.called_computation_ids)


def replicate_at_the_edges(index: Index, *, every_one: bool) -> bool:
    """Parameters and results that JAX cannot hold as shards, such as uneven ones. Were there any?"""
    found = False
    for op in (*index.entry_parameters(), index.root(index.entry)):
        shardings, shapes = op.sharding.tuple_shardings, op.shape.tuple_shapes
        for sharding, shape in zip(shardings or [op.sharding], shapes or [op.shape], strict=False):
            tiles = zip(shape.dimensions, sharding.tile_assignment_dimensions, strict=False)
            if any(count > 1 and (every_one or size % count) for size, count in tiles):
                sharding.Clear()
                found = True
    if found:
        _clear_summaries(index.module)
    return found


def _clear_summaries(module: Message) -> None:
    module.ClearField("spmd_parameters_shardings")
    module.ClearField("spmd_output_sharding")
