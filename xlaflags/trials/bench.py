"""Carries out trials in this process, which is a worker's unless the caller chose otherwise."""

import functools
import hashlib
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
lazy from statistics import median

lazy import jax

from xlaflags.errors import ModuleError, RunError
from xlaflags.hlo.inputs import Source
from xlaflags.hlo.module import Module
from xlaflags.hlo.shapes import Shape
from xlaflags.options import DebugOptions
from xlaflags.runner import passes
from xlaflags.sources import platforms
from xlaflags.trials import portable, sharing
from xlaflags.trials.outcome import Code, Failure, Measurement, Outcome, Output
from xlaflags.trials.portable import StandaloneTrial
from xlaflags.trials.trial import Cluster, Objective, Trial, Want
from xlaflags.worker import NeedsFreshWorker, Resident, is_serving
lazy from xlaflags import floats
lazy from xlaflags.boundary import hosts
lazy from xlaflags.boundary.executable import Executable
lazy from xlaflags.boundary.execution import plain
lazy from xlaflags.data import arrays
lazy from xlaflags.hlo import launches, parsing, rounding
lazy from xlaflags.hlo.index import Index
lazy from xlaflags.profiles import compilation, profiling
lazy from xlaflags.profiles.profile import Profile
lazy from xlaflags.runner import assignment, devices
lazy from xlaflags.runner.abridged import AbridgedSubject
lazy from xlaflags.runner.program import Program
lazy from xlaflags.runner.subject import ModuleSubject, Subject
lazy from xlaflags.scopes import policy, stack
lazy from xlaflags.scopes.public import current, isolated, override, verify_hosts
lazy from xlaflags.services import hooks
lazy from xlaflags.trials.interpreters import Interpreters
lazy from xlaflags.trials.stepping import Steps
lazy from xlaflags.views import graph

_EXECUTING = (
    Want.EXECUTION | Want.INPUTS | Want.OUTPUTS | Want.DEVICE_OUTPUTS | Want.TIMES | Want.PROFILE
)
_USUAL_REPEATS, _USUAL_SECONDS, _PROFILED_RUNS, _PROGRAMS_KEPT = 10, 2.0, 5, 8
_SAMPLE_SECONDS = 0.004
"""A short program runs this long for one sample of its cost."""
_SOURCE_DETAILS = re.compile(r', metadata=\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\}|^\d+ .*', re.MULTILINE)


def load(source: Source) -> Module:
    stack.activate()
    return parsing.parse(source)


def finish() -> None:
    """What a process would do as it exits, which a worker never does."""
    stack.finish_job()
    jax.distributed.shutdown()


class Bench(Resident):
    """A bench keeps the programs and arguments of the module that it last had."""

    def __init__(self) -> None:
        self._held: Trial | None = None
        self._programs: dict[Trial, Program] = {}
        self._is_warm = False

    def run(self, trial: Trial, timeout: float | None = None) -> Outcome:
        try:
            return self.carry_out(trial)
        except RunError as error:
            return Failure(error.kind, str(error))

    def carry_out(self, trial: Trial) -> Measurement:
        subject, wants = self._subject(trial), trial.wants
        found = _setting(subject, trial)
        if trial.stepping:
            if subject not in self._steps:
                self._steps[subject] = Steps(subject.as_module(), Interpreters(Bench().portable))
            self._steps[subject].fill_in(trial, found)
            return found
        if wants & Want.PASSES:
            found.passes += passes.run_by(lambda dumping: self._compile(trial.under(dumping)))
        if wants & Want.EVERY_PASS:
            found.passes += subject.known_passes()
        if wants & Want.BUFFERS:
            compiled, found.buffers = assignment.buffers_at_peak(
                lambda dumps: self._compile(trial.under(dumps)), found.platform
            )
            found.compile_seconds, found.memory = (
                compiled.compile_seconds,
                compiled.executable.memory,
            )
        if wants & Want.COMPILE_STEPS:
            subject.compile_trivial()  # XLA sets itself up as it first compiles.
            traced, events = compilation.measure(lambda: self._compile(trial))
            found.compile_seconds, found.memory = traced.compile_seconds, traced.executable.memory
            found.compile_steps = compilation.steps(
                events, traced.compile_seconds, lambda: trial.module.index
            )
        if not wants & (_EXECUTING | Want.COMPILATION | Want.CODE | Want.LAUNCHES | Want.GRAPH):
            return found

        if wants & Want.CODE and not self._is_warm:  # XLA sets itself up as it first compiles.
            self._is_warm = True
            subject.compile_trivial()
        is_profiled = wants & Want.PROFILE or (wants & Want.TIMES and found.options.xla_hlo_profile)
        if is_profiled:  # Warm runs are traced here, and not by the service.
            own = policy.while_profiling().only(lambda f: found.platform == "gpu" or f.service)
            trial = trial.under(own)
        program = self._program(trial)
        for oldest in list(self._programs)[:-_PROGRAMS_KEPT]:  # Never while several are timed.
            if oldest.options or oldest.build:  # The baseline is wanted again and again.
                del self._programs[oldest]
        found.compile_seconds, found.memory = program.compile_seconds, program.executable.memory
        found.compile_cpu_seconds = program.compile_cpu_seconds
        found.devices = max(found.devices, len(program.executable.devices))
        if wants & Want.CODE:
            found.code = _code(program.executable)
        if wants & Want.LAUNCHES:
            found.launches = launches.of(Index(program.executable.optimized_module()))
        if wants & _EXECUTING and (found.code, found.memory["total"]) not in trial.known_builds:
            arguments = self._arguments(trial, program)
            start = time.perf_counter()
            results = program.outputs(arguments)
            found.first_run_seconds = time.perf_counter() - start
            if wants & Want.TIMES or is_profiled:
                found.run_seconds = [program.time(arguments) for _ in _rounds(trial.repeats)]
            if is_profiled:
                found.profile = _profile(program, arguments, found)
            # Last, since large temporaries would leave the allocator warmer than a script's.
            _describe(subject, results, arguments, wants, found)
        if wants & Want.GRAPH:
            optimized = Index(program.executable.optimized_module())
            found.graph = graph.to_dot(optimized, profile=found.profile)
        return found

    def cost(self, trial: Trial, objective: Objective) -> float:
        """One sample of the time to compile, or else to run."""
        if objective == "compile":
            return self._compile(trial).compile_seconds
        program = self._program(trial)
        arguments = self._arguments(trial, program)
        # By the wall clock, since copying donated arguments may take far longer than a run.
        end, seconds = time.perf_counter() + _SAMPLE_SECONDS, [program.time(arguments)]
        while time.perf_counter() < end:
            seconds.append(program.time(arguments))
        return median(seconds[1:] or seconds)  # The first finds the caches full of another's data.

    def portable(self, trial: Trial, with_inputs: bool = True) -> StandaloneTrial:
        subject = self._subject(trial)
        with (isolated if trial.isolated else override)(trial.options):
            options = current(
                subject.identity, platform=platforms.family(subject.device_grid.flat[0].platform)
            )
        recorded = DebugOptions() if trial.isolated else subject.recorded_options
        return portable.of(subject.as_module(), trial, recorded | options, with_inputs)

    def _subject(self, trial: Trial) -> Subject:
        module, platform = trial.module, trial.place.platform
        if (held := self._held) is None or (held.module, held.inputs) != (module, trial.inputs):
            self._held = trial
            self._programs = {
                replace(key, module=module, inputs=trial.inputs): program
                for key, program in self._programs.items()
                if _compile_alike(key, trial)
            }
            self._subjects: dict[str | None, Subject] = {}
            self._placed: dict[object, list[Any]] = {}
            self._steps: dict[Subject, Steps] = {}
        if platform not in self._subjects and isinstance(module, Module):
            self._subjects[platform] = _on_devices(module, trial, trial.place.cluster)
        elif platform not in self._subjects and not isinstance(module, Module):
            self._subjects[platform] = module.on(platform)
        return self._subjects[platform]

    def _compile(self, trial: Trial) -> Program:
        subject = self._subject(trial)
        rewrite = rounding.rewrite(trial.rounding, trial.rounds_like) if trial.rounding else None
        with (isolated if trial.isolated else override)(trial.options):
            return subject.compile(not trial.isolated, rewrite)

    def _program(self, trial: Trial) -> Program:
        self._subject(trial)
        program = self._programs.pop(trial.program, None) or self._compile(trial)
        self._programs[trial.program] = program
        return program

    def _arguments(self, trial: Trial, program: Program) -> list[Any]:
        """Programs share their arguments, unless a flag changed how those are sharded."""
        if gpu := trial.place.compile_for:
            raise ModuleError(
                f"nothing is executed when compiling for {gpu.name}, so there are no times or "
                "outputs. Ask for memory or compile time instead, or run it on a real device."
            )
        subject = self._subject(trial)
        if (key := (subject, program.placement)) not in self._placed:
            program.require_memory()
            self._placed[key] = subject.arguments(program)
        return subject.varied(program, self._placed[key], trial.variations)


def _compile_alike(one: Trial, other: Trial) -> bool:
    """A program holds its callbacks, and the seed makes the constants that a dump left out."""
    if not (isinstance(one.module, Module) and isinstance(other.module, Module)):
        return False
    if one.inputs.answers or other.inputs.answers:
        return False
    return one.inputs.seed == other.inputs.seed and one.module.compiles_like(other.module)


def _on_devices(module: Module, trial: Trial, cluster: Cluster | None) -> ModuleSubject:
    sharing.adopt(trial.place.jax_config)
    if cluster and not jax.distributed.is_initialized():
        # With every argument given, JAX does not look for a cluster by itself.
        jax.distributed.initialize(*cluster, cluster_detection_method="deactivate")
    try:
        if is_serving() and devices.has_spare_devices(module.devices):
            raise NeedsFreshWorker("spare devices would change the timing")
        if module.devices == 1 and (device := sharing.default_device(trial.place.jax_config)):
            jax.config.update("jax_default_device", device)
        kind = AbridgedSubject if trial.inputs.are_samples else ModuleSubject
        subject = kind(module, trial.inputs, trial.place.compile_for or trial.place.platform)
    except NeedsFreshWorker:
        if cluster:
            jax.distributed.shutdown()
        raise
    if cluster:
        verify_hosts()
    return subject


def _setting(subject: Subject, trial: Trial) -> Measurement:
    device = subject.device_grid.flat[0]
    platform = platforms.family(device.platform)
    with override(trial.options):
        options = subject.recorded_options | current(subject.identity, platform=platform)
    return Measurement(
        platform,
        platforms.device_name(device.device_kind),
        subject.device_grid.size,
        hosts.position()[1],
        options,
        list(subject.notes),
        list(map(str, subject.parameter_shapes)),
        [Output(str(shape), None) for shape in subject.output_shapes],
    )


def _describe(
    subject: Subject, results: list[Any], arguments: list[Any], wants: Want, found: Measurement
) -> None:
    outputs = list(map(subject.on_host, results))
    shapes = [output.shape for output in found.output_summary] or [
        str(Shape.of(array.shape, array.dtype)) for array in map(plain, results)
    ]
    found.output_summary = list(map(Output, shapes, map(floats.is_finite, outputs), strict=True))
    if wants & Want.OUTPUTS:
        found.outputs = outputs
    if wants & Want.DEVICE_OUTPUTS:
        found.device_outputs = results
    if wants & Want.INPUTS:
        found.inputs = list(map(subject.on_host, arrays.floats_in(arguments)))


def _rounds(repeats: int | None, most: int = _USUAL_REPEATS) -> Iterator[int]:
    # Hosts must agree on the count, so they cannot each decide by their own clock.
    may_stop_early = repeats is None and hosts.position()[1] == 1
    deadline = time.monotonic() + _USUAL_SECONDS
    for number in range(repeats or most):
        yield number
        if may_stop_early and time.monotonic() > deadline:
            return


def _profile(program: Program, arguments: list[Any], found: Measurement) -> Profile:
    sampler = profiling.Sampler.of(program.executable, program.name)
    for _ in _rounds(None, min(len(found.run_seconds), _PROFILED_RUNS)):
        sampler.sample(functools.partial(program.execute, program.expendable(arguments)))
    if sampler.was_refused:
        raise RunError(f"{program.name} cannot be profiled: {profiling.BUSY}")
    profile = sampler.profile(median(found.run_seconds))
    hooks.save_profile(profile, found.options)
    return profile


def _code(executable: Executable) -> Code:
    def digest(*parts: bytes) -> str:
        return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:16]

    text, objects = _SOURCE_DETAILS.sub("", executable.optimized_text()), executable.machine_code()
    return Code(digest(text.encode()), None if objects is None else digest(*objects))
