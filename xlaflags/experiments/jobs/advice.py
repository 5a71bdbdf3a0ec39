"""What is left of a job's time once flags have done what they can, and what to do about it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xlaflags import cleanup, units
from xlaflags.experiments.jobs.result import TunedModule
from xlaflags.experiments.jobs.timing import Timer
from xlaflags.profiles.profile import Op
from xlaflags.trials import Failure, Pool, Trial, Want
from xlaflags.trials.jobs import Job, JobOutcome, WatchedModule

_CACHE_VARIABLES = {
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
}
NOTABLE = 0.15
"""A share of the job's time that is worth a word."""


def on_the_costliest_op(pool: Pool, trial: Trial, module: TunedModule, timeout: float) -> str:
    found = pool.run(
        replace(trial.under(module.options), wants=Want.PROFILE | Want.TIMES, repeats=1), timeout
    )
    ops = [] if isinstance(found, Failure) or not found.profile else found.profile.ops
    return on_ops(module, ops)


def on_dispatch(module: TunedModule) -> str:
    return (
        f"{module.name} ran for {units.seconds(module.run_seconds)}, but works for only "
        f"{units.seconds(module.working_seconds)} of that. The rest goes into making its "
        f"{module.calls} calls: do more in each, as with jax.lax.scan over several steps."
    )


def on_ops(module: TunedModule, ops: list[Op]) -> str:
    said = f"{module.name} ran for {units.seconds(module.run_seconds)}, and "
    if module.candidates:
        said += f"{units.plural(module.candidates, 'set')} of flags did little for it"
    else:
        said += "its flags were not searched, which a larger --budget may allow"
    if not (op := max(ops, key=lambda op: op.seconds, default=None)):
        return f"{said}. `xlaflags profile` on the job names its costliest ops."
    place = f", at {op.source}" if op.source else ""
    step = "Write that another way, or give it less to do."
    if op.share < NOTABLE:
        step = f"No one of its {len(ops)} ops holds the time, so look for fewer and larger ones."
    return f"{said}: its costliest op is {op.name} ({op.share:.0%}){place}. {step}"


def on_a_refused_recording(module: WatchedModule) -> str:
    return (
        f"{module.name} was not tried: its inputs and results take "
        f"{units.size(module.refused_bytes)}, and there was no room even for samples of them. "
        "Raise --max-recording-mb."
    )


def on_python(watched: JobOutcome) -> list[str]:
    first = watched.reports[0]
    starting, tracing = first.started_at - watched.started_at, first.trace_seconds
    if starting + tracing < 2 * NOTABLE * watched.wall_seconds:
        return []
    return [
        f"No XLA flag acts on start-up ({units.seconds(starting)}) or tracing "
        f"({units.seconds(tracing)}). Import less, and jit a loop's body rather than unroll it."
    ]


def seconds_with_a_warm_cache(timer: Timer, job: Job, timeout: float) -> float:
    """One run fills a cache that is then thrown away, and the next is timed. Raises RunError."""
    with cleanup.scratch_folder() as folder:
        cached = replace(job, variables=_CACHE_VARIABLES | {"JAX_COMPILATION_CACHE_DIR": folder})
        for doing in ("filling JAX's persistent cache", "timing JAX's persistent cache"):
            outcome = timer.run(cached, doing, cache="as it is", timeout=timeout)
    return outcome.wall_seconds


def on_the_cache(gain: str) -> str:
    variables = " ".join(f"{name}={value}" for name, value in _CACHE_VARIABLES.items())
    return (
        f"Apart from the config, JAX's persistent cache makes later runs {gain}:\n"
        f"  JAX_COMPILATION_CACHE_DIR=~/.cache/jax {variables}"
    )


def on_chaos(modules: Sequence[TunedModule]) -> list[str]:
    if not (names := _names_with_flags(m for m in modules if m.is_chaotic)):
        return []
    return [
        f"{names} will give other digits, since rounding grows in its loop, as in a "
        "sampler or an adaptive solver. The loop's beginning matches, and the whole call shows "
        "no fault. With --tolerance, it must match to the end."
    ]


def on_unsteady_code(modules: Sequence[TunedModule]) -> list[str]:
    if not (names := _names_with_flags(m for m in modules if m.is_unsteady)):
        return []
    return [
        f"The code of {names} differs from run to run, so the config goes by the name "
        "alone, and keeps those flags after an edit. Tune again then."
    ]


def on_samples(modules: Sequence[TunedModule]) -> list[str]:
    if not (names := _names_with_flags(m for m in modules if m.on_samples)):
        return []
    return [
        f"{names} did not fit in the recording. Each large input was filled from a "
        "sample of its real values, and a sample of each large result was checked. "
        "--max-recording-mb makes room for up to 2 GiB a module."
    ]


def _names_with_flags(modules: Iterable[TunedModule]) -> str:
    return ", ".join(sorted({module.name for module in modules if module.options}))
