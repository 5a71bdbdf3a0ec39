"""compare and tune, for Python callers."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from xlaflags.experiments import comparing
from xlaflags.experiments.comparing import Comparison
from xlaflags.experiments.trials import Trials
from xlaflags.experiments.tuning import Objective, Plan, Search, Tuning
from xlaflags.options import DebugOptions
from xlaflags.runner import arrays
from xlaflags.runner.fake import Wishes
from xlaflags.runner.job import DEFAULT_TIMEOUT, Job
from xlaflags.runner.subject import as_module
from xlaflags.sources import environment
from xlaflags.wiring import Options, as_options, current
from xlaflags.worker import Worker


def compare(
    target: Any,
    arguments: Any = None,
    *,
    candidates: Sequence[Options] | Mapping[str, Options],
    repeats: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    platform: str | None = None,
    parameters: Wishes | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Comparison:
    """Time, memory, outputs and code of a module or a function under each set of flags.

    Each set goes on top of the flags in effect, and is compared with the first.

    >>> both = compare(jax.numpy.sin, [jax.numpy.ones(8)], candidates=["", "--xla_gpu_autotune_level=0"])
    >>> both[1].same_code
    True
    """
    if isinstance(candidates, str | DebugOptions) or not candidates:
        raise ValueError("candidates must be a list of flag sets, or a dict of them by label.")
    named = (
        candidates.items() if isinstance(candidates, Mapping) else [(None, c) for c in candidates]
    )
    sets = [(label, as_options(options)) for label, options in named]
    with _trials(target, arguments, platform, seed, parameters, timeout) as trials:
        return comparing.compare(trials, sets, repeats, tolerance)


def tune(
    target: Any,
    arguments: Any = None,
    *,
    budget: float = 60.0,
    objective: Objective = "run",
    inexact: bool = False,
    tolerance: float | None = None,
    candidates: Sequence[Options] = (),
    space: str | None = None,
    seed: int = 0,
    platform: str | None = None,
    parameters: Wishes | None = None,
) -> Tuning:
    """Search for up to `budget` seconds for flags that make a module or a function cheaper.

    The result's `options` go straight into `override`; they are empty if nothing wins.
    `candidates` are flag sets to try first, and `inexact` also tries fast math.
    """
    if objective not in ("run", "compile", "memory") or not budget > 0:
        raise ValueError('objective must be "run", "compile" or "memory", and budget above zero.')
    plan = Plan(budget, objective, inexact, tolerance, [as_options(c) for c in candidates], space)
    with _trials(target, arguments, platform, seed, parameters, DEFAULT_TIMEOUT) as trials:
        return Search(trials, plan).run()


@contextlib.contextmanager
def _trials(
    target: Any,
    arguments: Any,
    platform: str | None,
    seed: int,
    parameters: Wishes | None,
    timeout: float,
) -> Iterator[Trials]:
    current()  # First, so that a bad XLA_FLAGS is an exception.
    module, given = as_module(target, arguments)
    given = given and [
        arrays.on_host(leaf) if isinstance(leaf, jax.Array) else leaf for leaf in given
    ]
    in_effect = current(module.name).only(lambda flag: not flag.is_diagnostic)
    # This process may hold most of a GPU's memory already.
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | environment.for_child(in_effect)
    with Worker(variables) as worker:
        yield Trials(Job(module, given, platform, seed, parameters or {}), worker, timeout)
