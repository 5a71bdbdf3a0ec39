"""Look-ups in an HloModuleProto."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator

from xlaflags.hlo.shapes import Shape
from xlaflags.protos import Message


class Index:
    """An index finds a module's ops and computations, and what refers to each."""

    def __init__(self, module: Message) -> None:
        self.module = module
        self.computations: dict[int, Message] = {c.id: c for c in module.computations}
        self.entry = self.computations[module.entry_computation_id]
        self.by_id: dict[int, Message] = {}
        self.parent: dict[int, int] = {}
        self.by_opcode: dict[str, list[Message]] = defaultdict(list)
        self.callers: dict[int, list[Message]] = defaultdict(list)
        # Each walk of a large module takes half as long as parsing it, so others build on this one.
        for computation_id, computation in self.computations.items():
            for instruction in computation.instructions:
                self.by_id[number := instruction.id] = instruction
                self.parent[number] = computation_id
                self.by_opcode[instruction.opcode].append(instruction)
                if calls := instruction.called_computation_ids:
                    for called in calls:
                        self.callers[called].append(instruction)
        self.parameters: dict[int, dict[int, Message]] = defaultdict(dict)
        """By computation, then by number."""
        for parameter in self.by_opcode.get("parameter", ()):
            self.parameters[self.parent[parameter.id]][parameter.parameter_number] = parameter

    @property
    def has_loop(self) -> bool:
        return bool(self.by_opcode.get("while"))

    def __iter__(self) -> Iterator[Message]:
        return iter(self.by_id.values())

    @functools.cached_property
    def by_name(self) -> dict[str, Message]:
        return {instruction.name: instruction for instruction in self}

    @functools.cached_property
    def sharded(self) -> list[Message]:
        return [instruction for instruction in self if instruction.HasField("sharding")]

    def with_opcodes(self, *prefixes: str) -> list[Message]:
        groups = (ops for opcode, ops in self.by_opcode.items() if opcode.startswith(prefixes))
        return [op for ops in groups for op in ops]

    def operands(self, instruction: Message) -> list[Message]:
        return [self.by_id[operand] for operand in instruction.operand_ids]

    def called(self, instruction: Message) -> list[Message]:
        return [self.computations[called] for called in instruction.called_computation_ids]

    def root(self, computation: Message) -> Message:
        return self.by_id[computation.root_id]

    def entry_parameters(self) -> list[Message]:
        return [parameter for _, parameter in sorted(self.parameters[self.entry.id].items())]

    def reachable(self, but_for: str | None = None) -> set[int]:
        """The entry, and the computations that it calls by way of any opcode `but_for` this one."""
        calls = defaultdict(set)
        for called, callers in self.callers.items():
            for caller in callers:
                if caller.opcode != but_for:
                    calls[self.parent[caller.id]].add(called)
        found, pending = {self.entry.id}, [self.entry.id]
        while pending:
            pending += (new := calls[pending.pop()] - found)
            found |= new
        return found

    def contracted_size(self, op: Message) -> int:
        """How many products a dot or a convolution sums into each element of its result."""
        sizes = self.operands(op)[1].shape.dimensions
        if op.opcode == "dot":
            return int(
                math.prod(sizes[i] for i in op.dot_dimension_numbers.rhs_contracting_dimensions)
            )
        features = op.convolution_dimension_numbers.kernel_output_feature_dimension
        return int(math.prod(sizes) // max(sizes[features], 1))

    def source_line(self, instruction: Message) -> str | None:
        """The innermost line of the user's own code that made it, or else of a library's."""
        lines = list(self._call_stack(instruction.metadata))
        return next(
            (line for line in lines if "-packages/" not in line), lines[0] if lines else None
        )

    def _call_stack(self, metadata: Message) -> Iterator[str]:
        frames, number = self.module.stack_frame_index, metadata.stack_frame_id
        above = len(frames.stack_frames) + 1
        while 0 < number < above:  # Callers come first, so this ends even in a damaged file.
            frame = frames.stack_frames[number - 1]
            location = frames.file_locations[frame.file_location_id - 1]
            yield f"{frames.file_names[location.file_name_id - 1]}:{location.line}"
            number, above = frame.parent_frame_id, number
        if metadata.source_file:
            yield f"{metadata.source_file}:{metadata.source_line}"


def shape_of(instruction: Message) -> Shape:
    return Shape.from_proto(instruction.shape)


def is_annotation(instruction: Message) -> bool:
    """A custom call that only tells the partitioner something."""
    return bool(instruction.custom_call_target.startswith(("Sharding", "SPMD", "xla.sdy.")))
