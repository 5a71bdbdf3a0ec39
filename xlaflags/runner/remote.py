"""The worker's side of the commands."""

import jax

from xlaflags.diagnostics import graph
from xlaflags.diagnostics.profiling import optimized_index
from xlaflags.hlo import parsing
from xlaflags.hlo.inputs import Source
from xlaflags.hlo.module import Module
from xlaflags.runner import arrays, devices, running
from xlaflags.runner.job import Job, Measures
from xlaflags.runner.results import Result
from xlaflags.runner.subject import ModuleSubject
from xlaflags.scopes import stack
from xlaflags.wiring import verify_hosts
from xlaflags.worker import NeedsFreshWorker

_loaded: tuple[Source, Module] | None = None


def load(source: Source | Module) -> Module:
    global _loaded
    stack.activate()
    if isinstance(source, Module):
        return source
    if _loaded is None or _loaded[0] != source:
        _loaded = source, parsing.parse(source)
    return _loaded[1]


def name_of(source: Source | Module) -> str:
    return load(source).name


def subject_of(job: Job) -> ModuleSubject:
    if job.cluster and not jax.distributed.is_initialized():
        # With every argument given, JAX does not look for a cluster by itself.
        jax.distributed.initialize(*job.cluster, cluster_detection_method="deactivate")
    module = load(job.source)
    try:
        if devices.has_spare_devices(module.devices):
            raise NeedsFreshWorker("spare devices would change the timing")
        return ModuleSubject(
            module,
            arrays.load(job.arguments) if isinstance(job.arguments, str) else job.arguments,
            platform=job.platform,
            seed=job.seed,
            parameters=job.parameters,
            generator_options=job.generator_options,
        )
    except NeedsFreshWorker:
        jax.distributed.shutdown()
        raise


def run(job: Job, measures: Measures) -> tuple[Result, str | None]:
    """The result, less its arrays; and the graph as DOT, if asked for."""
    subject = subject_of(job)
    if measures.save_outputs:
        subject.replay.refuse_unknown_constants("saved outputs")
    if job.cluster:
        verify_hosts()
    result, program = running.measure(subject, *measures[:5])
    if measures.save_outputs:
        arrays.save(measures.save_outputs, result.outputs)
    result.outputs = []
    if not measures.draw:
        return result, None
    return result, graph.to_dot(optimized_index(program.executable), profile=result.profile)


def finish() -> None:
    """What a process would do as it exits, which a worker never does."""
    stack.finish_job()
    jax.distributed.shutdown()
