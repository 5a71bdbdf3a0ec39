"""Parses and verifies one module. XLA may abort on bad input, so this runs in a worker."""

import io
import os
import re
from typing import Any

lazy from google.protobuf import proto, text_format
lazy from google.protobuf.message import DecodeError

from xlaflags.errors import ModuleError
from xlaflags.hlo.inputs import Source
from xlaflags.hlo.module import Module, wrapped
from xlaflags.hlo.shapes import MAX_NESTING, Shape
from xlaflags.protos import MAX_MESSAGE_BYTES, Message, xla
from xlaflags.registry import installed
lazy from xlaflags.boundary import hlo
lazy from xlaflags.hlo import capture, literals, topology
lazy from xlaflags.hlo.replayable import replayable

_CONTAINERS = ("HloProto", "HloUnoptimizedSnapshot", "HloSnapshot", "HloModuleProto")
_CONSTANT = re.compile(r'\bconstant\((?:[^()"]++|\([^()"]*+\))*+\)')
_SHORTENED = re.compile(r"= (\w+\[[\d,]*\])\S* constant\(\{\.\.\.\}\)")
_FLOAT_CONSTANT = re.compile(r"= \(*(?:b?f|c)\d[^=\n]*? " + _CONSTANT.pattern)
_MINUS_ZERO = re.compile(r"-0(?<=[({,\s]-0)(?=[,)}\s])")
_SHORTENED_MARK = "xlaflags_shortened"
_FROM_OTHER_XLA = re.compile(
    r"unexpected attribute|Unknown opcode|\w#\d|sharding=\{+(mesh|single_device)\["
)
_MADE_FOR_GPU = re.compile(
    rb"kInput|operation_queue_id|fingerprint_before_lhs|__cublas|__cudnn|__triton"
)


def parse(source: Source, verify: bool = True) -> Module:
    try:
        module = _parse(source)
        # StableHLO lacks some optimized collectives. Such modules are never replayed as they are.
        if verify and not (module.optimized_for and module.devices > 1):
            require_valid(module)
    except (ModuleError, DecodeError, RecursionError) as problem:
        raise ModuleError(_placed(str(problem), source)) from None
    return module


def require_valid(module: Module) -> None:
    hlo.parse_mlir(replayable(module).stablehlo)


def from_lowered(lowered: Any) -> Module:
    options = capture.as_options(hlo.compiler_options(lowered), "compiler_options")
    return from_mlir(hlo.stablehlo_of(lowered), "lowered function").with_facts(
        recorded_options=options
    )


def from_mlir(mlir: Any, label: str) -> Module:
    serialized = wrapped(hlo.from_stablehlo(mlir))
    module = _module(serialized, Source(label, "mlir", ""), *hlo.device_counts(mlir))
    return module.with_stablehlo(hlo.bytecode_if_plain(mlir))


def _parse(source: Source) -> Module:
    content = source.content
    if source.format == "unreadable":
        raise ModuleError(content)
    if source.format == "mlir":
        module = from_mlir(hlo.with_main(hlo.parse_mlir(content)), source.label)
    elif source.format == "hlo":
        module = _from_text(str(content), source)
    else:
        module = _from_proto(source)
    if source.dump and (path := source.dump.path("debug_options")):
        module = module.with_facts(recorded_options=capture.read_debug_options(path))
    return module


def _from_text(text: str, source: Source) -> Module:
    if f"= {'(' * (MAX_NESTING + 2)}" in text:  # Far deeper, XLA's parser overflows its stack.
        raise ModuleError(f"tuples are nested more than {MAX_NESTING} deep.")
    shortened = _SHORTENED.findall(text) if "..." in text else ()
    if sum(Shape.parse(shape).nbytes for shape in shortened) > MAX_MESSAGE_BYTES:
        raise ModuleError(
            "its constants come to more than the 2 GiB that a module can hold. "
            "Pass the large arrays to the function as arguments, and dump it again."
        )
    if _MINUS_ZERO.search(text):  # XLA prints this, and reads it back as an integer with no sign.
        text = _FLOAT_CONSTANT.sub(lambda found: _MINUS_ZERO.sub("-0.0", found[0]), text)
    # XLA's parser invents values for `{...}`. Mark those constants, since it may rename them.
    marked = _CONSTANT.sub(_mark_if_shortened, text) if "..." in text else text
    serialized, unknown = wrapped(hlo.parse_text(marked)), frozenset[str]()
    if marked != text:
        serialized, unknown = _unmarked(serialized)
    header = re.search(r"^[ \t]*HloModule.*", text, re.MULTILINE)
    declared = dict(
        re.findall(r"\b(replica_count|num_partitions)=(\d+)", header[0] if header else "")
    )
    replicas, partitions = (
        int(declared.get(key, 1)) for key in ("replica_count", "num_partitions")
    )
    from_compiler = bool(header and "allow_spmd_sharding_propagation" in header[0])
    module = _module(serialized, source, replicas, partitions, from_compiler)
    return module.with_facts(unknown_constants=unknown)


def _mark_if_shortened(constant: re.Match[str]) -> str:
    # No attribute may be given twice, and dumps do not use this one.
    mark = f", statistics={{visualizing_index=0,{_SHORTENED_MARK}=1}}"
    return constant[0] + mark if "..." in constant[0] else constant[0]


def _unmarked(serialized: bytes) -> tuple[bytes, frozenset[str]]:
    """The HloProto without those marks, and the names of the constants that had one."""
    container, names = xla.HloProto.FromString(serialized), set()
    for computation in container.hlo_module.computations:
        for instruction in computation.instructions:
            if any(s.stat_name == _SHORTENED_MARK for s in instruction.statistics_viz.statistics):
                instruction.ClearField("statistics_viz")
                names.add(instruction.name)
    return container.SerializeToString(), frozenset(names)


def _from_proto(source: Source) -> Module:
    message, after = _container(source)
    kind = message.DESCRIPTOR.name
    container = xla.HloProto()
    container.hlo_module.CopyFrom(_module_in(message))
    if (whole := message.hlo if kind == "HloSnapshot" else message).DESCRIPTOR.name == "HloProto":
        container.CopyFrom(whole)
    recorded = capture.detach(container.hlo_module, source.label) or _recorded_beside(source)
    container.hlo_module.ParseFromString(hlo.reload(container.hlo_module.SerializeToString()))
    container.hlo_module.id = _module_in(message).id  # XLA counts up, so equal files would differ.
    from_compiler = kind == "HloSnapshot" or container.HasField("buffer_assignment")
    module = _module(
        container.SerializeToString(), source, recorded.replicas, recorded.partitions, from_compiler
    )

    arguments, outputs = None, None
    if kind == "HloSnapshot":
        arguments = [
            [array for literal in message.arguments for array in literals.to_arrays(literal)]
        ]
        outputs = literals.to_arrays(message.result) if message.HasField("result") else None
    elif kind == "HloUnoptimizedSnapshot":
        arguments = [_device_arguments(inputs, after) for inputs in message.partitions]
    return module.with_facts(
        recorded_options=recorded.options,
        recorded_arguments=arguments,
        recorded_outputs=outputs,
    ).with_stablehlo(recorded.stablehlo)


def _device_arguments(inputs: Message, after: io.BytesIO) -> list[literals.Array]:
    sizes = (entry.argument_size_bytes for entry in inputs.arguments_descriptors)
    parts = [
        *map(literals.to_arrays, inputs.arguments),
        *(literals.read_serialized(after.read(n)) for n in sizes),
    ]
    return [array for part in parts for array in part]


def _container(source: Source) -> tuple[Message, io.BytesIO]:
    """The message, and the bytes after it."""
    content, after = source.content, io.BytesIO()
    if isinstance(content, str):
        top = set(
            re.findall(
                r"^[ \t]*(hlo|hlo_module|partitions)[ \t]*:?[ \t]*[{<]", content, re.MULTILINE
            )
        )
        kinds = {
            "hlo": "HloSnapshot",
            "partitions": "HloUnoptimizedSnapshot",
            "hlo_module": "HloProto",
        }
        kind = next((kind for key, kind in kinds.items() if key in top), "HloModuleProto")
        message = getattr(xla, kind)()
        try:
            # As in binary protos, fields that XLA has since dropped are passed over.
            return text_format.Merge(content, message, allow_unknown_field=True), after
        except text_format.ParseError as problem:
            raise ModuleError(f"not a valid text proto: {str(problem)[:300]}") from None
    readings = []
    for kind in _CONTAINERS:
        try:
            message = getattr(xla, kind).FromString(content)
        except DecodeError:
            continue
        if _has_module(message):
            readings.append(message)
    # An HloProto and an unoptimized snapshot share their first field; the second tells which.
    for message in readings:
        if message.DESCRIPTOR.name == "HloUnoptimizedSnapshot" and message.partitions:
            return message, after
    if readings:
        return readings[0], after
    try:
        after = io.BytesIO(content)
        if _has_module(message := proto.parse_length_prefixed(xla.HloUnoptimizedSnapshot, after)):
            return message, after
    except DecodeError, ValueError, OverflowError, MemoryError:
        pass
    raise ModuleError(
        "this is neither HLO text, StableHLO, nor one of XLA's module protos. Is it the right file, and whole?"
    )


def _module_in(message: Message) -> Message:
    return getattr(getattr(message, "hlo", message), "hlo_module", message)


def _has_module(message: Message | None) -> bool:
    return message is not None and any(c.instructions for c in _module_in(message).computations)


def _recorded_beside(source: Source) -> capture.Recorded:
    """A proto has no device counts, but XLA dumps the compile options next to it."""
    stem = re.sub(r"\.(before_optimizations|execution_\d+)\.[^/]*$", "", source.label)
    try:
        with open(os.path.join(stem, "compile_options.pb"), "rb") as file:
            build = xla.CompileOptionsProto.FromString(file.read()).executable_build_options
    except OSError, DecodeError:
        return capture.Recorded()
    return capture.Recorded(replicas=build.num_replicas or 1, partitions=build.num_partitions or 1)


def _module(
    serialized: bytes, source: Source, replicas: int, partitions: int, from_compiler: bool = False
) -> Module:
    module, optimized_for = Module(serialized, source.label), None
    index = module.index
    # Hand-written modules may have a schedule too, but lack the copies that make one safe to run.
    if index.module.HasField("schedule") and (
        from_compiler or "after_optimizations" in source.label
    ):
        tiled = any(parameter.shape.layout.tiles for parameter in index.entry_parameters())
        for_gpu = "gpu_after_optimizations" in source.label or _MADE_FOR_GPU.search(serialized)
        optimized_for = "tpu" if tiled else "gpu" if for_gpu else "cpu"
    replicas, partitions = topology.device_counts(index, replicas, partitions)
    return module.with_facts(replicas=replicas, partitions=partitions, optimized_for=optimized_for)


def _placed(message: str, source: Source) -> str:
    """The message with its file and line, and a next step for a module from another XLA."""
    if source.format == "unreadable":
        return message
    line = None
    if found := re.search(r'was parsing (\d+):\d+: error: |error: "-":(\d+):\d+: ', message):
        line = int(found[1] or found[2])
        message = message[: found.start()] + message[found.end() :]
    elif source.format == "hlo" and (named := re.search(r'verify: (?:error: )?"(.+?)": ', message)):
        # XLA may have added a number to the op's name.
        names = (re.escape(name) for name in (named[1], re.sub(r"\.\d+$", "", named[1])))
        text = str(source.content)
        places = (re.search(rf"(?<![\w.-]){name} *=", text) for name in names)
        if place := next(filter(None, places), None):
            line = text.count("\n", 0, place.start()) + 1
    message = re.sub("error: (unknown: )?", "", message, count=1)
    if _FROM_OTHER_XLA.search(message):
        message += (
            f"\nA release other than jaxlib {installed().version} may have written it. Use that "
            "release, or replay the module.mlir that was dumped beside it."
        )
    elif "Only dense elements" in message:
        message += ". Were large constants elided? Print the module again with them whole."
    elif "unregistered dialect" in message:
        message += ". Remove the ops and attributes that are not StableHLO."
    return f"{source.label}{f':{line + source.first_line - 1}' if line else ''}: {message}"
