"""Compiles a loaded module, and moves arrays to and from its devices."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from xlaflags.boundary import execution, runtime
from xlaflags.boundary.executable import sharding_on
from xlaflags.data import fake, generator
from xlaflags.data.generator import Request
from xlaflags.data.inputs import Inputs
from xlaflags.data.needs import Analysis
from xlaflags.errors import ModuleError, RunError
from xlaflags.hlo import literals, topology
from xlaflags.hlo.index import Index, is_annotation, shape_of
from xlaflags.hlo.module import Module
from xlaflags.hlo.replayable import donated_parameters, replayable
from xlaflags.hlo.shapes import Shape
from xlaflags.options import DebugOptions
from xlaflags.protos import Message
from xlaflags.runner import callbacks, devices, optimized
from xlaflags.runner.program import Program, failing_as
from xlaflags.scopes.public import current, override
from xlaflags.sources import platforms
from xlaflags.sources.gpus import Gpu
lazy from xlaflags.hlo.rounding import Rewrite


class Replay:
    """A replay is what stays the same however often, and under whichever flags, a module is compiled."""

    def __init__(
        self,
        module: Module,
        platform: str | Gpu | None,
        seed: int,
        answers: Mapping[int, Any] = frozendict(),
    ) -> None:
        self.module, self.seed = module, seed
        self.devices = devices.for_module(module.replicas, module.partitions, platform)
        self.platform = platforms.family(self.devices.flat[0].platform)
        self.as_is = optimized.runs_as_is(module, self.platform)
        self._runnable = runnable = module if self.as_is else replayable(module)
        self.index, self.notes, unknown = (
            runnable.index,
            [*runnable.notes],
            runnable.unknown_constants,
        )
        self.devices = self.devices.reshape(runnable.replicas, runnable.partitions)
        if module.optimized_for and not self.as_is:
            self.notes.append(
                f"It had been optimized for {module.optimized_for}, and was optimized again."
            )
        self._is_described = isinstance(platform, Gpu)
        self.notes += [platform.note] if isinstance(platform, Gpu) else []
        self.callbacks = callbacks.stand_ins(self.index, answers)
        self.notes += [callbacks.NOTE] if self.callbacks else []
        self.parameters = [shape_of(parameter) for parameter in self.index.entry_parameters()]
        self.output_shapes = shape_of(self.index.root(self.index.entry)).leaves
        kept = [op for op in self.index if op.name in unknown] if unknown else []
        self._unknown = [op for op in kept if op.opcode == "constant"]
        if any(op.name in module.unknown_constants for op in kept):
            self.notes.append(
                "Constants shortened to {...} were replaced by fake data, so outputs mean nothing."
            )

    @functools.cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.index)

    @functools.cached_property
    def filled_in(self) -> Module:
        """The module to compile, with fake data for its unknown constants."""

        def literal(op: Any) -> Any:
            shape = shape_of(op)
            need = self.analysis.of(op)
            parts = iter(enumerate(shape.leaves))

            def nested(part: Shape) -> Any:
                if part.is_tuple:
                    return literals.tuple_of([nested(inner) for inner in part.tuple_shapes])
                request = Request(part, need, f"{self.seed}/{op.name}/{next(parts)[0]}")
                return literals.from_array(generator.on_host(request), part)

            return nested(shape)

        def fill(module: Message) -> None:
            ops = Index(module).by_id
            for op in self._unknown:
                ops[op.id].literal.CopyFrom(literal(op))

        return self._runnable.edited(fill) if self._unknown else self._runnable

    def advice(self, message: str) -> str:
        """The next step after XLA failed to compile with this message."""
        targets = dict.fromkeys(op.custom_call_target for op in self.index if not is_annotation(op))
        named = [target for target in targets if target and target in message]
        listed = ", ".join((named or [target for target in targets if target])[:8])
        if listed and re.search("custom.call|ffi handler", message, re.IGNORECASE):
            return f"\nThe module calls {listed}. Replay it on a platform, or in a process, that has that code."
        if current(self.module, platform=self.platform).xla_disable_hlo_passes:
            return "\nIt may need a pass that --xla_disable_hlo_passes switches off."
        if "ptxas too old" in message:
            return (
                "\nThat ptxas does not know this GPU. For a V100 or older, install jax-cuda12-plugin "
                "and nvidia-cuda-nvcc-cu12 in place of the CUDA 13 ones."
            )
        if self._is_described and "not supported by" not in message:
            return "\n`xlaflags bisect --passes`, with the same --compile-for, looks for a pass to blame."
        return (
            "\nReplay it on the platform that it was made for."
            if "not supported by" in message
            else ""
        )

    def compile(self, use_recorded: bool, rewrite: Rewrite | None = None) -> ModuleProgram:
        in_effect = current(self.module, platform=self.platform)
        recorded = self.module.recorded_options if use_recorded else DebugOptions()
        if self.as_is:
            optimized.refuse_flags(self.module, in_effect)
        module = rewrite(self.filled_in, self.platform) if rewrite else self.filled_in
        if not module or (rewrite and self.as_is):
            raise ModuleError(f"{self.module.name} cannot be rewritten in that way.")
        with override((recorded | in_effect).only(lambda flag: flag.name in recorded)):
            return ModuleProgram(self, module)


class ModuleProgram(Program):
    """This is a loaded module, or a rewriting of it that takes and gives the same."""

    def __init__(self, replay: Replay, module: Module) -> None:
        self.replay, self.name = replay, replay.module.name
        shardy = topology.uses_shardy(replay.index)
        stablehlo = (optimized.stub(module) if replay.as_is else module).stablehlo
        swap = (
            runtime.replacing_stub(module.index.module)
            if replay.as_is
            else contextlib.nullcontext()
        )
        with swap, self.compiling(replay.advice):
            self.executable = runtime.compile_module(
                stablehlo, replay.devices, shardy, replay.callbacks, replay.module
            )
        if not self.executable.is_loaded:
            return
        self._donated = donated_parameters(replay.index.module)
        self._all_devices = sharding_on(list(replay.devices.flat))
        # Every replica gets the same data, so that their loops agree. One is this process's own.
        local = set(self.executable.devices)
        self._own_replica = next((list(row) for row in replay.devices if local & set(row)), None)
        if self._own_replica is None:
            raise RunError(
                f"{self.name} needs {replay.devices.size} devices, none of them here. Use fewer processes."
            )
        self.parameter_shardings, self._output_shardings = self.executable.shardings(
            self._own_replica, len(replay.parameters), len(replay.output_shapes)
        )
        self.placement = str(self.parameter_shardings)

    def place(self, given: Sequence[Any], inputs: Inputs) -> list[jax.Array]:
        """Device arguments: those given, and fake data for each that is None or missing."""
        replay, shardings = self.replay, self.parameter_shardings
        arrays = [*given, *[None] * (len(shardings) - len(given))]
        missing = [position for position, array in enumerate(arrays) if array is None]
        if missing or inputs.ranges:
            requests = fake.requests_for(replay.index, replay.analysis, replay.seed, inputs.ranges)
            missing = [
                i for i, request in enumerate(requests) if request.exact or arrays[i] is None
            ]
            made = generator.make(
                [requests[i]._replace(sharding=shardings[i]) for i in missing],
                inputs.generator_options,
            )
            for position, array in zip(missing, made, strict=True):
                arrays[position] = array
        with generator.generating(inputs.generator_options):
            placed = [
                generator.put(a, sharding) for a, sharding in zip(arrays, shardings, strict=True)
            ]
            return list(jax.block_until_ready([self._on_every_replica(array) for array in placed]))

    def place_shards(self, by_device: Sequence[Sequence[Any]]) -> list[jax.Array]:
        """Device arguments from each device's own."""
        by_id = dict(zip(self.replay.devices.flat, by_device, strict=True))
        with jax.enable_x64(True):
            return [
                self._gathered(
                    [
                        jax.device_put(by_id[device][position], device)
                        for device in self.executable.devices
                    ]
                )
                for position in range(len(self.replay.parameters))
            ]

    def shard_shapes(self) -> list[Shape]:
        pairs = zip(self.replay.parameters, self.parameter_shardings, strict=True)
        return [
            Shape(shape.element_type, sharding.shard_shape(shape.dimensions))
            for shape, sharding in pairs
        ]

    def _on_every_replica(self, array: jax.Array) -> jax.Array:
        if len(self.replay.devices) == 1:
            return array
        assert self._own_replica
        shards = {
            self._own_replica.index(shard.device): shard.data for shard in array.addressable_shards
        }
        column = {device: i for row in self.replay.devices for i, device in enumerate(row)}
        return self._gathered(
            [jax.device_put(shards[column[device]], device) for device in self.executable.devices]
        )

    def _gathered(self, shards: Sequence[jax.Array]) -> jax.Array:
        """An executable looks only at the shard on each device, so call them replicas."""
        return jax.make_array_from_single_device_arrays(
            shards[0].shape, self._all_devices, list(shards)
        )

    def expendable(self, arguments: Sequence[Any]) -> list[Any]:
        fresh = list(arguments)
        if self._donated:
            with jax.enable_x64(True):
                for position in self._donated:
                    shards = fresh[position].addressable_shards
                    fresh[position] = self._gathered(
                        [jax.device_put(s.data, may_alias=False) for s in shards]
                    )
            jax.block_until_ready(fresh)
        return fresh

    def execute(self, arguments: Sequence[Any]) -> Any:
        return self.executable.execute(arguments)

    def outputs(self, arguments: Sequence[Any]) -> list[jax.Array]:
        fresh = self.expendable(arguments)

        def execute() -> list[jax.Array]:
            results = self.executable.shards_of(self.execute(fresh))
            parts = zip(results, self.replay.output_shapes, self._output_shardings, strict=True)
            return [self._whole(shards, shape, sharding) for shards, shape, sharding in parts]

        with failing_as("run error"), jax.enable_x64(True):
            return self.executable.watched(execution.Call(lambda: list(arguments), execute))

    def _whole(
        self, shards: list[jax.Array], shape: Shape, sharding: jax.sharding.Sharding
    ) -> jax.Array:
        if not shape.is_array:  # NumPy cannot read XLA's own tokens.
            return generator.put(np.zeros(0, bool), None)
        own = [shard for shard in shards if shard.device in sharding.device_set]
        if len(sharding.device_set) == 1:
            return own[0]
        return jax.make_array_from_single_device_arrays(shape.shape, sharding, own)
