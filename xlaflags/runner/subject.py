"""What is run: a module or a function, with its arguments."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from xlaflags import floats
from xlaflags.boundary import hlo, runtime
from xlaflags.data import arrays, fake, generator, npz, variations
from xlaflags.data.inputs import Inputs
from xlaflags.errors import ModuleError
from xlaflags.hlo import loading, parsing
from xlaflags.hlo.fingerprint import Lowering
from xlaflags.hlo.index import Index
from xlaflags.hlo.module import Module
from xlaflags.hlo.replayable import PYTHON_CALLBACK, replayable
from xlaflags.hlo.shapes import Shape
from xlaflags.options import DebugOptions
from xlaflags.runner import devices, functions, passes
from xlaflags.runner.program import FunctionProgram, Program
from xlaflags.runner.replay import ModuleProgram, Replay
from xlaflags.scopes.public import isolated
from xlaflags.sources.config import Identified
from xlaflags.sources.gpus import Gpu
lazy from xlaflags.hlo.rounding import Rewrite

_TRIVIAL = b"""module @trivial { func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %y = stablehlo.negate %x : tensor<4xf32>
    return %y : tensor<4xf32> } }"""


class Subject(ABC):
    """A subject is a module or a function, with its arguments and its devices."""

    name: str
    identity: Identified
    device_grid: Any
    """Replicas x partitions."""
    recorded_options = DebugOptions()
    recorded_outputs = None
    notes: Sequence[str] = ()
    """How running it differs from running the original."""
    parameter_shapes: Sequence[Shape] = ()
    output_shapes: Sequence[Shape] = ()

    @property
    @abstractmethod
    def index(self) -> Index: ...

    @abstractmethod
    def compile(self, recorded: bool = True, rewrite: Rewrite | None = None) -> Program:
        """Under the flags in effect and, beneath them, any that a dump recorded."""

    @abstractmethod
    def arguments(self, program: Any) -> list[Any]:
        """On the program's devices. The same values for every program."""

    @abstractmethod
    def as_module(self) -> ModuleSubject:
        """Raises ModuleError if no module gives the same outputs."""

    def varied(
        self, program: Any, arguments: list[Any], changes: Sequence[tuple[str, int]]
    ) -> list[Any]:
        """Its `arguments` after each kind of variation in turn, with that one's seed."""
        for kind, seed in changes:
            if kind == "other":
                arguments = self.as_module().other_arguments(program)
            else:
                variation = variations.named(kind, self.index.has_loop)
                arguments = arrays.varied(arguments, variation, seed)
        return arguments

    def on_host(self, array: Any) -> floats.Array:
        return arrays.on_host(array)

    def compile_trivial(self, options: DebugOptions | None = None) -> None:
        """A module of one op, for the same devices."""
        with isolated(options):
            runtime.compile_module(_TRIVIAL, self.device_grid, shardy=True)

    def known_passes(self) -> list[passes.PassRun]:
        return passes.run_by(self.compile_trivial, all_of_them=True)


class ModuleSubject(Subject):
    """This is a loaded module with its inputs, which may be real, recorded or fake."""

    def __init__(self, module: Module, inputs: Inputs, platform: str | Gpu | None) -> None:
        self.replay = replay = Replay(module, platform, inputs.seed, inputs.answers)
        self.name, self.identity, self.device_grid = module.name, module, replay.devices
        self.recorded_options, self.notes = module.recorded_options, replay.notes
        self.parameter_shapes, self.output_shapes = replay.parameters, replay.output_shapes
        self._inputs, self._shards = inputs, None
        given = npz.load(inputs.arrays) if isinstance(inputs.arrays, str) else inputs.arrays
        if given is None and (recorded := module.recorded_arguments):
            given, self._shards = (recorded[0], None) if len(recorded) == 1 else (None, recorded)
        own = [leaf for shape in module.parameter_shapes for leaf in shape.leaves]
        self._arrays = [] if given is None else arrays.matched(given, own)
        if self._shards or any(array is not None for array in self._arrays):
            module.refuse_unknown_constants("outputs for real inputs")

    @property
    def index(self) -> Index:
        return self.replay.module.index

    def compile(self, recorded: bool = True, rewrite: Rewrite | None = None) -> Program:
        return self.replay.compile(recorded, rewrite)

    def arguments(self, program: ModuleProgram) -> list[Any]:
        if not self._shards:
            return program.place(self._arrays, self._inputs)
        if self._inputs.ranges or len(self._shards) != self.device_grid.size:
            raise ModuleError(
                f"the snapshot holds arguments for {len(self._shards)} devices, which cannot be changed "
                f"or spread over {self.device_grid.size}. Replay the module's own dump instead."
            )
        return program.place_shards(
            [arrays.matched(own, program.shard_shapes()) for own in self._shards]
        )

    def as_module(self) -> ModuleSubject:
        return self

    def host_arguments(self) -> list[Any]:
        """The values of `arguments`, had without compiling."""
        if self._shards:
            raise ModuleError(
                f"the snapshot holds each device's own arguments for {self.name}, which only a "
                "replay can use. Give the module's own dump, with --inputs."
            )
        replay = self.replay
        requests = fake.requests_for(
            replay.index, replay.analysis, replay.seed, self._inputs.ranges
        )
        return [
            generator.on_host(request) if own is None or request.exact else arrays.on_host(own)
            for request, own in itertools.zip_longest(requests, self._arrays)
        ]

    def other_arguments(self, program: Any) -> list[Any]:
        """Fake data from another seed. Real integers stay, since they may index or count."""
        if self._shards:
            return self.arguments(program)
        replay = self.replay
        requests = fake.requests_for(
            replay.index, replay.analysis, replay.seed + 1, self._inputs.ranges
        )
        given = [
            generator.on_host(request) if own is None or floats.is_float(own.dtype) else own
            for request, own in itertools.zip_longest(requests, self._arrays)
        ]
        return list(program.place(given, replace(self._inputs, ranges={})))


class FunctionSubject(Subject):
    """This is a function that JAX itself lowers and calls, so that callbacks work."""

    def __init__(self, function: Any, given: Sequence[Any], platform: str | None) -> None:
        self._function, self._platform = function, platform
        self.device_grid = devices.for_module(1, 1, platform)
        self._device = (
            self.device_grid.flat[0] if platform else jax.config.values["jax_default_device"]
        )

        def moved(leaf: Any) -> Any:
            elsewhere = isinstance(leaf, jax.Array) and leaf.devices().isdisjoint(
                devices.of_platform(platform)
            )
            return jax.device_put(leaf, self._device) if elsewhere else leaf

        self._given = jax.tree.map(moved, list(given)) if platform else list(given)
        with jax.default_device(self._device):
            self._lowered, self._taken = functions.lower(function, self._given)
        self.identity = Lowering(self._lowered.compiler_ir())
        self.name = self.identity.name
        self.has_refs = hlo.has_refs(self._lowered)

    def compile(self, recorded: bool = True, rewrite: Rewrite | None = None) -> Program:
        if rewrite:
            return self.as_module().compile(recorded, rewrite)
        with jax.default_device(self._device):
            return FunctionProgram(self._lowered)

    def arguments(self, program: Program) -> list[Any]:
        if isinstance(program, ModuleProgram):
            return self.as_module().arguments(program)

        def on_device(leaf: Any) -> Any:
            return (
                jax.device_put(leaf)
                if hasattr(leaf, "__array__") and not isinstance(leaf, jax.Array)
                else leaf
            )

        with jax.default_device(self._device):
            return list(jax.tree.map(on_device, self._taken))

    def on(self, platform: str | None) -> Subject:
        if platform == self._platform:
            return self
        return FunctionSubject(self._function, self._given, platform)

    def as_module(self) -> ModuleSubject:
        module, given = as_module(self._lowered, self._taken)
        # Callbacks that only print are left out of a module, but ordered ones leave their tokens.
        if not all(shape.is_array for shape in module.parameter_shapes) or any(
            PYTHON_CALLBACK.search(op.custom_call_target) for op in replayable(module).index
        ):
            raise ModuleError(f"{self.name} calls back into Python.")
        with jax.default_device(self._device):
            return ModuleSubject(module, Inputs(given), self._platform)

    @functools.cached_property
    def index(self) -> Index:
        return parsing.from_lowered(self._lowered).index


def as_sequence(arguments: Any) -> list[Any]:
    if arguments is not None and not isinstance(arguments, list | tuple):
        raise ModuleError(
            f"arguments must be a list or a tuple, not a {type(arguments).__name__}. Write [x]."
        )
    return list(arguments or ())


def as_module(
    target: Any, arguments: Any, for_gpu: bool = False
) -> tuple[Module, list[Any] | None]:
    """Any target as a module, and its arguments as that module takes them."""
    given = as_sequence(arguments)
    if functions.is_function(target):
        target, given = functions.lower(target, given, for_gpu)
    module, leaves = loading.load_module(target), jax.tree.leaves(given)
    if not isinstance(target, jax.stages.Lowered):
        return module, None if arguments is None else leaves
    infos = jax.tree.leaves(target.args_info)
    if arguments is None:  # What the function closes over is real, and the rest is to be fake.
        whole = hlo.module_arguments(target, [None] * len(infos))
        return module, whole if any(leaf is not None for leaf in whole) else None
    if len(leaves) == len(infos):
        return module, hlo.module_arguments(
            target, list(map(_as_jax_takes, leaves, infos, strict=False))
        )
    if len(leaves) != len(module.parameter_shapes):
        raise ModuleError(
            f"the lowered function takes {len(infos)} arrays, and {len(leaves)} were given. "
            "Give the arguments that it was lowered with, less the static ones."
        )
    return module, leaves


def _as_jax_takes(leaf: Any, info: Any) -> Any:
    """JAX narrows NumPy's 64-bit arrays unless x64 is on."""
    narrows = hasattr(leaf, "astype") and not isinstance(leaf, jax.Array)
    return (
        leaf.astype(info.dtype)
        if narrows and jax.dtypes.canonicalize_dtype(leaf.dtype) == info.dtype
        else leaf
    )
