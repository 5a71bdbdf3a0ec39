"""Works out how many devices a module needs when its file does not say."""

import math
import re

from xlaflags.hlo.index import Index
from xlaflags.registry.protos import Message

COLLECTIVES = ("all-", "collective-", "reduce-scatter", "ragged-all-")
_ACROSS_REPLICAS = ("all-gather", "all-reduce", "reduce-scatter")


def device_counts(index: Index, replicas: int, partitions: int) -> tuple[int, int]:
    """The replicas and partitions: at least those declared, and enough for every op."""
    meshes = index.module.frontend_attributes.map.get("xla.sdy.meshes", "")
    for axes in re.findall(r"#sdy\.mesh<\[(.*?)\]", meshes):
        partitions = max(partitions, math.prod(map(int, re.findall(r'"=(\d+)', axes))))
    total, reachable = 1, index.reachable()
    for instruction in index:
        if index.parent[instruction.id] not in reachable:
            continue
        if instruction.HasField("sharding"):
            partitions = max(partitions, _tiles(instruction.sharding))
        if instruction.opcode.startswith(COLLECTIVES):
            count = _participants(instruction, index)
            if instruction.use_global_device_ids:
                total = max(total, count)
            elif instruction.channel_id and not instruction.opcode.startswith(_ACROSS_REPLICAS):
                partitions = max(partitions, count)
            else:
                replicas = max(replicas, count)
    return max(replicas, -(-total // partitions)), partitions


def _tiles(sharding: Message) -> int:
    if "named_sharding" in sharding.DESCRIPTOR.fields_by_name and sharding.HasField(
        "named_sharding"
    ):
        return int(math.prod(axis.size for axis in sharding.named_sharding.mesh.axes))
    own = math.prod(sharding.tile_assignment_dimensions)
    return int(max([own, *map(_tiles, sharding.tuple_shardings)]))


def _participants(instruction: Message, index: Index) -> int:
    groups = [*instruction.replica_groups, *instruction.collective_device_list.replica_groups]
    ids = [device for group in groups for device in group.replica_ids]
    ids += [end for pair in instruction.source_target_pairs for end in (pair.source, pair.target)]
    iota = instruction.iota_collective_device_list
    mesh = instruction.mesh_axes_replica_group_list.mesh
    named = max(
        max(ids, default=0) + 1,
        iota.num_replica_groups * iota.num_devices_per_group,
        math.prod(axis.size for axis in mesh.axes),
    )
    if named > 1 or instruction.opcode not in ("all-gather", "reduce-scatter"):
        return int(named)
    # With no groups, all devices take part, and the shapes tell how many that is.
    result = (*instruction.shape.tuple_shapes, instruction.shape)[0]
    small, large = sorted(
        math.prod(s.dimensions) for s in (result, index.operands(instruction)[0].shape)
    )
    return int(large // small) if small else 1


def uses_shardy(module: Message) -> bool:
    """Shardy crashes on GSPMD's annotations, and GSPMD does not know Shardy's."""
    return "xla.sdy.meshes" in module.frontend_attributes.map
