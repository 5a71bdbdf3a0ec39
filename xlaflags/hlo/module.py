"""A loaded module, with what its file recorded beside it."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

lazy from google.protobuf.wrappers_pb2 import BytesValue

from xlaflags.errors import ModuleError
from xlaflags.hlo import dump_folder
from xlaflags.options import DebugOptions
from xlaflags.worker import Resident
lazy from xlaflags.boundary import hlo
lazy from xlaflags.hlo import fingerprint
lazy from xlaflags.hlo.index import Index, shape_of
lazy from xlaflags.hlo.literals import Array
lazy from xlaflags.hlo.shapes import Shape
lazy from xlaflags.protos import Message, xla


@dataclass(frozen=True, eq=False, repr=False)
class Module(Resident):
    """A verified, immutable HLO module. `xlaflags.load_module` makes one."""

    serialized: bytes
    """The HloProto. The text, the StableHLO and the fingerprint all follow from it."""
    source: str = "module"
    replicas: int = 1
    partitions: int = 1
    optimized_for: str | None = None
    """The platform whose compiler produced it, if one did."""
    unknown_constants: frozenset[str] = frozenset()
    """The names of constants that the text had shortened to `{...}`."""
    recorded_options: DebugOptions = field(default_factory=DebugOptions)
    recorded_arguments: "list[list[Array]] | None" = None
    """One list of whole arrays, or one list of shards for each device."""
    recorded_outputs: "list[Array] | None" = None
    made_from: tuple[bytes, bytes] | None = None
    """The StableHLO that was turned into an HloProto, and that proto. It counts for no other."""
    notes: tuple[str, ...] = ()
    """How it differs from the module that it stands in for."""

    def to_proto(self) -> Message:
        """A copy of the xla.HloProto, with the buffer assignment if the source had one."""
        return xla.HloProto.FromString(self.serialized)

    def to_text(self) -> str:
        text = hlo.to_text(_unwrapped(self.serialized))
        return with_device_counts(text, self.replicas, self.partitions)

    def edited(self, edit: Callable[[Message], object]) -> Module:
        """A new module. `edit` changes a copy of the xla.HloModuleProto in place."""
        container = xla.HloProto.FromString(wrapped(_unwrapped(self.serialized)))
        edit(container.hlo_module)
        return replace(self, serialized=container.SerializeToString(), recorded_outputs=None)

    def with_facts(self, **facts: Any) -> Module:
        """The same code with other facts beside it. Its index, which is slow to make, is shared."""
        module = replace(self, **facts)
        if "index" in vars(self):
            vars(module)["index"] = self.index
        return module

    def without_recorded(self, names: Iterable[str]) -> Module:
        """Less these of its recorded flags, which are on trial."""
        return replace(self, recorded_options=self.recorded_options.without(*names))

    def compiles_like(self, other: Module) -> bool:
        """As the recorded executions of one module do."""
        apart = {"source", "recorded_arguments", "recorded_outputs"}
        names = self.__dataclass_fields__.keys() - apart
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def refuse_unknown_constants(self, purpose: str) -> None:
        if self.unknown_constants:
            raise ModuleError(
                f"{self.name} has constants that its dump shortened to {{...}}, so {purpose} would "
                "be wrong. Dump it again with --xla_dump_large_constants, or with --xla_dump_hlo_as_proto."
            )

    def with_stablehlo(self, source: bytes | None) -> Module:
        return self.with_facts(made_from=(source, self.serialized) if source else None)

    @property
    def original_stablehlo(self) -> bytes | None:
        source, serialized = self.made_from or (None, None)
        return source if serialized == self.serialized else None

    @functools.cached_property
    def stablehlo(self) -> bytes:
        """The original if there is one, since each trip by way of HLO can change rounding."""
        return self.original_stablehlo or hlo.to_stablehlo(_unwrapped(self.serialized))

    @functools.cached_property
    def index(self) -> Index:
        """For reading only."""
        return Index(self.to_proto().hlo_module)

    @functools.cached_property
    def name(self) -> str:
        return str(
            (self.index.module if "index" in vars(self) else self.to_proto().hlo_module).name
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """Twelve hex digits that stand for its code and shapes, by which a rule can name it."""
        return fingerprint.of(self.index)

    def makes_at_most(self, elements: int) -> bool:
        """Whether a rule's `max_elements` takes it."""
        return not self.optimized_for and hlo.makes_at_most(
            hlo.parse_mlir(self.stablehlo), elements
        )

    @property
    def dumped_in(self) -> str | None:
        """The dump folder that it was read from."""
        return dump_folder.holding(self.source)

    @property
    def devices(self) -> int:
        return self.replicas * self.partitions

    @functools.cached_property
    def parameter_shapes(self) -> tuple[Shape, ...]:
        return tuple(map(shape_of, self.index.entry_parameters()))

    @functools.cached_property
    def output_shape(self) -> Shape:
        return shape_of(self.index.root(self.index.entry))

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return kept | {"name": self.name}  # So that a command need not load protobuf to learn it.

    def __repr__(self) -> str:
        parameters = Shape("tuple", (), self.parameter_shapes)
        return f"<Module {self.name}{parameters} -> {self.output_shape}>"


def wrapped(module: bytes) -> bytes:
    """An HloModuleProto as an HloProto, whose first field it is. Neither need be parsed for that."""
    return BytesValue(value=module).SerializeToString()


def _unwrapped(container: bytes) -> bytes:
    return BytesValue.FromString(container).value


def with_device_counts(text: str, replicas: int, partitions: int) -> str:
    """A proto does not hold these counts, so text printed from one lacks them."""
    header, _, body = text.partition("\n")
    counts = {"replica_count": replicas, "num_partitions": partitions}
    return header + "".join(f", {key}={n}" for key, n in counts.items() if n > 1) + f"\n{body}"
