"""XLA's and MLIR's parsers, printers and converters. Needs jaxlib but not jax.

On bad input these may abort the process, so users' text reaches them only in a worker.
"""

import contextlib
import functools
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from jaxlib import _hlo  # type: ignore[attr-defined,unused-ignore]
lazy from jax._src.interpreters import mlir
lazy from jaxlib import _jax
lazy from jaxlib._jax import JaxRuntimeError as XlaError  # type: ignore[import-not-found]
lazy from jaxlib.mlir import ir
lazy from jaxlib.mlir._mlir_libs import _jax_mlir_ext
lazy from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

from xlaflags.errors import ModuleError

_OLDEST_STABLEHLO = "1.17.0"
_PREAMBLE = re.compile(
    r"^[A-Z_]{7,}: |<unknown>:0: |Syntax error when.*\n|Unable to parse module assembly:\n"
    r"|\. If this is intended.*|Bad StatusOr access: "
    r'|(?<=")\((?:callsite\(|").*?\)(?=: )'  # An op's call stack, between its name and the fault.
)
_TRAILER = re.compile(
    r"\n(?:.*note: .*(?:see current|in bytecode version)|=== Source Location|.*Stack trace"
    r"|Suspected Python|was parsing|[ \t]+@ )"
)
_UNUSUAL = re.compile(
    r'tuple<|!quant|layout_mode = "(?!default")|memory_kind = "(?!device")|_layouts? =|xla_shape'
)


def plain_message(error: Exception) -> str:
    """XLA's message, less its status code, stack trace and dump of the whole module."""
    text = _TRAILER.split(_PREAMBLE.sub("", str(error)))[0]
    return "\n".join(line[:300] for line in text.strip().splitlines()[:6])


@contextlib.contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ir.MLIRError, ValueError) as error:
        raise ModuleError(f"{what}: {plain_message(error)}") from None


def parse_text(text: str) -> bytes:
    """HLO text to a serialized HloModuleProto."""
    with _failing_as("not valid HLO"):
        return _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def reload(module: bytes) -> bytes:
    """The module as this XLA would write it, which also checks that it is well formed."""
    with _failing_as("not a valid HLO module"):
        return _hlo.HloModule.from_serialized_hlo_module_proto(
            module
        ).as_serialized_hlo_module_proto()


def to_text(module: bytes) -> str:
    """HLO text with every constant in full."""
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return _hlo.HloModule.from_serialized_hlo_module_proto(module).to_string(options)


@functools.cache
def _dialects() -> Any:
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    return registry


def parse_mlir(source: str | bytes) -> Any:
    """A verified MLIR module, from text or bytecode."""
    context = ir.Context()
    context.enable_multithreading(False)
    context.append_dialect_registry(_dialects())
    for register in (sdy, chlo, stablehlo):
        register.register_dialect(context)
    mhlo.register_mhlo_dialect(context)
    with _failing_as("the module does not verify"):
        if "vhlo" in source if isinstance(source, str) else b"vhlo" in source[:200]:
            data = source.encode() if isinstance(source, str) else source
            return _jax.mlir.deserialize_portable_artifact(data, context)
        return ir.Module.parse(source, context)


def to_stablehlo(module: bytes) -> bytes:
    """A serialized HloModuleProto to StableHLO bytecode."""
    with _failing_as("the module does not verify"):
        return _jax.mlir.hlo_to_stablehlo(module)


def from_stablehlo(module: Any) -> bytes:
    """An MLIR module, or its bytecode, to a serialized HloModuleProto."""
    source = module if isinstance(module, bytes) else bytecode(module)
    with _failing_as("XLA cannot take this StableHLO"):
        computation = _jax.mlir.mlir_module_to_xla_computation(source, False, False)
    return computation.as_serialized_hlo_module_proto()


def bytecode(module: Any) -> bytes:
    written = io.BytesIO()
    module.operation.write_bytecode(written)
    return written.getvalue()


def bare_text(module: Any, longest_constant: int | None = None) -> bytes:
    """With no source locations, so that it outlasts edits elsewhere in a script."""
    return module.operation.get_asm(
        binary=True, enable_debug_info=False, large_elements_limit=longest_constant
    )


def to_portable(source: bytes) -> bytes:
    """StableHLO as jaxlib 0.10.2 can read it; or, if it has newer ops, as this release can."""
    try:
        return _jax.mlir.serialize_portable_artifact(parse_mlir(source), _OLDEST_STABLEHLO, True)
    except XlaError:
        return source


def bytecode_if_plain(module: Any) -> bytes | None:
    """None unless the module has a name, and takes and gives only arrays held in the usual way."""
    main = next((f.attributes for f in _functions(module) if name_of(f) == "main"), None)
    if main is None or "sym_name" not in module.operation.attributes:
        return None
    parts = (
        str(main[name]) for name in ("function_type", "arg_attrs", "res_attrs") if name in main
    )
    return None if any(map(_UNUSUAL.search, parts)) else bytecode(module)


def _functions(module: Any) -> list[Any]:
    return [op for op in module.body.operations if op.operation.name == "func.func"]


def with_main(module: Any) -> Any:
    """XLA runs the function named main. A module's only function becomes that."""
    if not _functions(module) and len(inner := list(module.body.operations)) > 1:
        raise ModuleError(f"it holds {len(inner)} nested modules. Take them out of the outer one.")
    if len(functions := _functions(module)) == 1:
        functions[0].attributes["sym_name"] = ir.StringAttr.get("main", module.context)
    return module


def name_of(module: Any) -> str:
    return str(module.operation.attributes["sym_name"].value)


def makes_at_most(module: Any, elements: int) -> bool:
    """Whether it has no loop, and its ops' largest arrays hold at most this many elements in all."""
    left: float = elements

    def count(op: Any) -> Any:
        nonlocal left
        arrays = (value.type for value in (*op.operands, *op.results))
        sizes = [math.prod(a.shape) for a in arrays if isinstance(a, ir.RankedTensorType)]
        left -= math.inf if op.name == "stablehlo.while" else max(sizes, default=0)
        return ir.WalkResult.INTERRUPT if left < 0 else ir.WalkResult.ADVANCE

    module.operation.walk(count, ir.WalkOrder.PRE_ORDER)
    return left >= 0


def device_counts(module: Any) -> tuple[int, int]:
    """The replicas and partitions that an MLIR module declares."""
    attributes = module.operation.attributes
    names = ("mhlo.num_replicas", "mhlo.num_partitions")
    replicas, partitions = (attributes[name].value if name in attributes else 1 for name in names)
    return replicas, partitions


def compiler_options(lowered: Any) -> dict[str, Any]:
    """Those given to `jax.jit`."""
    return dict(lowered._lowering._compiler_options_kvs)


def stablehlo_of(lowered: Any) -> Any:
    """As JAX would compile it: a call of an exported function may still have symbolic shapes."""
    module, symbolic = lowered.compiler_ir(), lowered._lowering.compile_args["shape_poly_state"]
    return mlir.refine_polymorphic_shapes(module) if symbolic and symbolic.uses_dim_vars else module


def module_arguments(lowered: Any, leaves: Sequence[Any]) -> list[Any]:
    """What its module takes, from a lowered function's flattened arguments.

    JAX puts large closed-over arrays first and closed-over refs last, and drops what is unused.
    """
    lowering = lowered._lowering
    every = [*lowering.const_args, *leaves]
    kept = [leaf for i, leaf in enumerate(every) if i in lowering.compile_args["kept_var_idx"]]
    refs = lowering.compile_args["mut"].in_mut if has_refs(lowered) else ()
    return [leaf._refs._buf if hasattr(leaf, "_refs") else leaf for leaf in (*kept, *refs)]


def has_refs(lowered: Any) -> bool:
    return bool(lowered._lowering.compile_args["mut"])
